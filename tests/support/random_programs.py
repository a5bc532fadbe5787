"""Writes seeded random torch functions, as source text that a failing test can print.

A step is exact if our bits are eager's. The others are wrapped in `rough`, through which a test
adds noise to learn how far their rounding can move a result. No step that jumps, as a comparison
does, reads what a rough one made.
"""

import math
import random
import re
from typing import NamedTuple

import torch

FLOATS = (torch.float32, torch.float16, torch.bfloat16)
SIZES = (5, 0, 1, 3)
"""Those of the dynamic dimension. The first is the example, and no fixed size equals it."""

# In a step, a and b are any tensors, x and y floats of one dtype, m a mask, i an integer tensor
# and w a weight. S is a scalar, D a dimension and T a float dtype. (p|q) is one of its parts.
VIEWS = (
    "a.transpose(D, D)",
    "a.(flatten|contiguous|clone|detach)()",
    "a.flatten(0, 1)",
    "a.unsqueeze(D)",
    "a.unflatten(-1, (2, 4))",
    "a[(1:|::2|:2|-3:|None|..., 1::2|..., :4|..., 4:|..., 0|:, -1|:, 1:3|2)]",
    "a[..., :8].(chunk|split)(2, -1)[(0|1)]",
    "a.expand_as(b)",
    "F.dropout(x, training=False)",
    "a.diagonal(0, -1, -2)",
)
MOVES = (
    "torch.(cat|stack)([a, b], D)",
    "a.(flip(D)|roll(1, D)|tril()|triu(1)|repeat_interleave(2, -1))",
    "F.pad(a, (1, 3))",
    "a.index_select(-1, torch.tensor([3, 0, 1, 1]))",
    "a.gather(-1, i.long() % 4)",
    "torch.where(m, a, (b|S))",
    "a.masked_fill(m, (0|1|S))",
    # Whether a sum of larger numbers overflows would depend on its order.
    "x.masked_fill(m, (-inf|nan|max(-1e30, torch.finfo(x.dtype).min)))",
    "torch.(zeros|ones)_like(a)",
)
ARITHMETIC = (
    "a (+|-|*|/) (b|b|S)",
    "x (+|-|*|/) y",
    "S (+|-|*) a",
    "(-a|a.abs()|a * a|a.to(T)|a.type_as(x)|x.nan_to_num(0.5, 9, -9))",
    "a (+|*) b.shape[0]",
    "m (&|^) m",
    "(~m|m.any(D, True)|m.all(D)|m.sum(D)|i.cumsum(D)|i // 3|i % -3)",
)
JUMPS = (
    "a (<|<=|==|!=|>) (b|S)",
    "a.(isnan|isinf|isfinite|bool|sign|floor|round)()",
    "x.nan_to_num().clamp(0, 9).to(torch.(int64|int32|uint8))",
    "a.arg(max|min)(-1, True)",
)
ROUGH = (
    "a.(exp|tanh|sigmoid|sqrt|rsqrt|log|sin|relu|reciprocal)()",
    "F.(gelu|silu|hardswish|leaky_relu|softplus|elu)(x)",
    "torch.(minimum|maximum)(a, b)",
    "a.(clamp(-1, 2)|pow(2)|pow(3)|add(b, alpha=2))",
    "x.(sum|mean|amax|amin|logsumexp)(D, keepdim=(True|False))",
    "x.(cumsum|softmax)(D)",
    # In 16 bits, eager's own rounds its sum.
    "x.float().log_softmax(D).to(x.dtype)",
    "F.(layer|rms)_norm(x, (8,), w[0], eps=1e-5)",
    "x @ (w|w.T|y.mT)",
)
# What the fusions match.
PATTERNS = (
    "F.linear(x, w, w[1]).(relu|tanh|sigmoid)() (*|+) (y|S)",
    "F.silu(x @ w.clone()) * (x @ w.flip(0))",
    "(x.float() * (x.float().pow(2).mean(-1, True) + 1e-6).rsqrt()).to(x.dtype) * w[0]",
    "x * y + torch.cat([-x[..., 4:], x[..., :4]], -1) * w[2]",
    "(x @ y.mT (/ 3|* 2|+ w[:4, :4])).softmax(-1) @ y",
    "((x @ y.mT).masked_fill(m[..., :1].mT, (-inf|-1e4)) + x[..., :1]).softmax(-1) @ y",
    "(x @ w.T / 2 + y).masked_fill(m, -inf).float().softmax(-1).to(x.dtype) @ w",
    "(x @ w.T + torch.where(m, 0, (-inf|-1e4)).to(x.dtype)).softmax(-1) @ w",
    "F.batch_norm(F.conv2d(x[:, :, None], w[:4, :4, None, None].clone()), w[4, :4], "
    "w[5, :4].abs() + 1, w[6, :4], w[7, :4]).relu()[:, :, 0]",
)
# The first tensor is written. It is rough if the second is.
WRITES = (
    "a.(add_|sub_|mul_|copy_)(b)",
    "a.(add_|mul_|fill_)(S)",
    "a.(zero_|neg_|abs_)()",
    "a.masked_fill_(m, (1|S))",
    "a[(..., 1|:2|1:, ::2|..., 4:)] (=|+=) (S|b)",
    "a[m] = (0|2)",
    "a[..., torch.tensor([2, 0])] = b[..., :2]",
)
KINDS = {VIEWS: 4, MOVES: 2, ARITHMETIC: 5, JUMPS: 1, ROUGH: 2, PATTERNS: 3, WRITES: 4}
SCALARS = ("0", "1", "2", "-3", "0.5", "-1.25", "-0.0", "True", "4096.0", "inf")


class Tensor(NamedTuple):
    """An input or a weight. None in its shape is the dynamic size."""

    shape: tuple[int | None, ...]
    dtype: torch.dtype

    def draw(self, size, special, generator):
        shape = [size if n is None else n for n in self.shape]
        x = torch.randn(shape, generator=generator)
        if self.dtype is torch.bool:
            return x > 0.3
        if not self.dtype.is_floating_point:
            return (x * 3).int().to(self.dtype)
        values = torch.tensor([math.nan, math.inf, -math.inf, 0.0, -0.0, 6e4])
        picked = values[torch.randint(len(values), shape, generator=generator)]
        rare = torch.rand(shape, generator=generator) < 0.06 * special
        return torch.where(rare, picked, x).to(self.dtype)


class Program:
    """`held` are a module's buffers, of which `state` may be written. `inputs` may all be."""

    def __init__(self, seed, steps=14):
        rng = self._rng = random.Random(seed)
        main, other = rng.choice((torch.float32, *FLOATS)), rng.choice(FLOATS)
        self.inputs = {
            "t0": Tensor((None, 4, 8), main),
            "t1": Tensor(rng.choice([(None, 4, 8), (None, 1, 8), (4, 8)]), main),
            "t2": Tensor(rng.choice([(), (8,), (4, 1), (None, 8)]), other),
            "t3": Tensor(rng.choice([(None, 4, 8), (4, 8), (4, 1)]), torch.bool),
            "t4": Tensor((4, 8), rng.choice([torch.int64, torch.int32, torch.int8])),
        }
        self.held = {"state": Tensor((4, 8), main), "weight": Tensor((8, 8), main)}
        self._lines, self._rough = [], set()
        self._values = self._run([], SIZES[0])
        for _ in range(steps):
            (kind,) = rng.choices(list(KINDS), KINDS.values())
            any(self._try(kind) for _ in range(30))
        made = [name for name in self._values if name not in (*self.inputs, *self.held)]
        read = set(re.findall(r"\w+", " ".join(line.partition("=")[2] for line in self._lines)))
        self.outputs = [name for name in made if name not in read or rng.random() < 0.15]

    def source(self, breaks=False):
        rng, lines = random.Random(0), []
        for line in self._lines:
            lines += [line, *["graph_break()"] * (breaks and rng.random() < 0.2)]
        lines.append(f"return [{', '.join(self.outputs)}]")
        return "\n    ".join([f"def function({', '.join([*self.held, *self.inputs])}):", *lines])

    def function(self, rough=None, breaks=False):
        scope = _scope(rough)
        exec(self.source(breaks), scope)
        return scope["function"]

    def _run(self, lines, size):
        generator, scope = torch.Generator().manual_seed(0), _scope()
        given = self.held | self.inputs
        scope |= {name: each.draw(size, False, generator) for name, each in given.items()}
        exec("\n".join(lines), scope)
        return {name: x for name, x in scope.items() if isinstance(x, torch.Tensor)}

    def _try(self, kind):
        """Add a step of this kind, if eager takes it at every size."""
        text, operands = self._filled(self._rng.choice(kind))
        if None in operands.values():
            return False
        values, names = self._values, list(dict.fromkeys(operands.values()))
        rough = any(_memory(values[name]) in self._rough_memory() for name in names)
        result = operands["a"] if kind is WRITES else f"t{len(values)}"
        if kind is WRITES and not self._may_write(operands, rough):
            return False
        # torch cannot export an assignment under a mask of no dimensions.
        if (kind is JUMPS and rough) or ("[m]" in text and not values[operands["m"]].ndim):
            return False
        line = re.sub(r"\b[abxymiw]\b", lambda letter: operands[letter[0]], text)
        if kind in (ROUGH, PATTERNS):
            line = f"rough(lambda {', '.join(names)}: {line}, {', '.join(names)})"
        lines = [*self._lines, line if kind is WRITES else f"{result} = {line}"]
        # Slices are looked at apart, since a write's result does not show them.
        slices = re.findall(r"\w+\[[^[\]]*:[^[\]]*\]", line)
        parts = [f"part{number} = {each}" for number, each in enumerate(slices)]
        try:
            runs = [self._run(lines + parts, size) for size in SIZES]
        except (RuntimeError, IndexError, TypeError, ValueError):
            return False
        if not _suitable(runs, result):
            return False
        self._lines, self._values = lines, self._run(lines, SIZES[0])
        if (rough or kind in (ROUGH, PATTERNS)) and runs[0][result].is_floating_point():
            self._rough.add(result)
        return True

    def _rough_memory(self):
        return {_memory(self._values[name]) for name in self._rough}

    def _may_write(self, operands, rough):
        """The order of eager's writes would show in an operand that overlaps the target."""
        target, *sources = (self._values[name] for name in operands.values())
        kept = [self._values["weight"], *sources, *[self._values["state"]] * rough]
        whole = all(n < 2 or step for n, step in zip(target.shape, target.stride(), strict=True))
        jumps = not target.is_floating_point() and any(x.is_floating_point() for x in sources)
        return whole and not jumps and _memory(target) not in map(_memory, kept)

    def _filled(self, text):
        """The step with its choices made, and the tensor for each of its letters."""
        rng, operands = self._rng, {}
        text = _chosen(text, rng)
        fills = {"S": SCALARS, "D": ("0", "1", "-1", "-2"), "T": [str(each) for each in FLOATS]}
        text = re.sub(r"(?<!\.)\b[SDT]\b", lambda letter: rng.choice(fills[letter[0]]), text)
        main = self.held["weight"].dtype
        floats = [main] if re.search(r"\bw\b", text) else [rng.choice((main, main, *FLOATS))]
        dtypes = {"x": floats, "y": floats, "m": [torch.bool]}
        dtypes["i"] = [torch.int64, torch.int32, torch.int8, torch.uint8]
        for letter in dict.fromkeys(re.findall(r"\b[abxymiw]\b", text)):
            names = [k for k, x in self._values.items() if x.dtype in dtypes.get(letter, [x.dtype])]
            # Recent tensors make long chains.
            name = rng.choice(names[-3:] * 3 + names) if names else None
            operands[letter] = "weight" if letter == "w" else name
        return text, operands


def _chosen(text, rng):
    """Replace each (p|q) with one of its parts, which may hold parentheses of their own."""
    groups = [[""]]
    for character in text:
        if character == "(":
            groups.append([""])
        elif character == "|":
            groups[-1].append("")
        elif character == ")":
            parts = groups.pop()
            groups[-1][-1] += rng.choice(parts) if len(parts) > 1 else f"({parts[0]})"
        else:
            groups[-1][-1] += character
    return groups[0][0]


def _suitable(runs, name):
    """Small, and the same at every size but for its shape: an export can record only one way."""
    x = runs[0][name]
    for each in runs[0]:
        for sizes in zip(*(run[each].shape for run in runs), strict=False):
            at = dict(zip(SIZES, sizes, strict=True))
            # A slice that stops short at some sizes would bound them.
            if at[0] > at[1] or any(at[n] != at[0] + (at[1] - at[0]) * n for n in SIZES):
                return False
    sharing = {
        tuple(_memory(other) == _memory(run[name]) for other in run.values())
        for run in runs
        if run[name].numel()
    }
    return 0 < x.numel() <= 2048 and x.ndim <= 4 and len(sharing) == 1


def _memory(x):
    return x.untyped_storage()


def _scope(rough=None):
    scope = {"torch": torch, "F": torch.nn.functional, "inf": math.inf, "nan": math.nan}
    return scope | {"rough": rough or _plainly, "graph_break": torch._dynamo.graph_break}


def _plainly(function, *args):
    return function(*args)
