"""Opening a saved language model, as an application does when it starts."""

import importlib
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import shaderloom as sl
from shaderloom.bench.case import Case, Runner
from shaderloom.bench.session import Session
from shaderloom.bench.suites.models import CACHE, SMALL, SMOLLM2, compiled, transformers_class

_LLAMA_1B: dict[str, Any] = {
    "vocab_size": 128256,
    "hidden_size": 2048,
    "intermediate_size": 8192,
    "num_hidden_layers": 16,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "rms_norm_eps": 1e-5,
    "tie_word_embeddings": True,
}

_LOAD = """
import sys, time
import shaderloom as sl

device, load = sl.Device(sys.argv[2]), sl.Program.load
start = time.perf_counter()
program = load(sys.argv[1], device)
device.wait()
print(time.perf_counter() - start)
"""


def cases(small: bool) -> Iterator[Case]:
    yield Case("smollm2", _Load(SMOLLM2 | SMALL if small else SMOLLM2), clock="host")
    if not small:
        yield Case("llama_1b", _Load(_LLAMA_1B), clock="host", target_seconds=2.85)


@dataclass(frozen=True, eq=False)
class _Load:
    """`Program.load` in a new process with an open device. The system has the file cached."""

    sizes: Mapping[str, Any]

    def save(self, session: Session, path: Path) -> None:
        torch, model_class = session.torch, transformers_class("LlamaForCausalLM")
        torch.manual_seed(0)
        # A CPU takes long to draw a billion weights.
        with torch.device(session.torch_device):
            model = model_class(model_class.config_class(**self.sizes))
        model = model.to(torch.bfloat16).cpu()
        generation = importlib.import_module("shaderloom.torch.generation")
        exported = generation.CachedDecoder(model, CACHE).export()
        with compiled(session, exported) as program:
            program.save(path)

    @contextmanager
    def open(self, session: Session) -> Iterator[Runner]:
        with tempfile.TemporaryDirectory() as folder:
            self.save(session, path := Path(folder, "model.safetensors"))
            command = [sys.executable, "-c", _LOAD, str(path), session.device.name]

            def time_once() -> float:
                done = subprocess.run(command, capture_output=True, text=True, check=False)
                if done.returncode:
                    raise sl.Error(done.stderr.strip().rpartition("\n")[2])
                return float(done.stdout)

            yield Runner(time_once)
