"""Tuning a family by its `launch` block. The clock is scripted: later candidates are faster."""

import pytest

import shaderloom as sl
from kernel_projects import write_project
from shaderloom import tuning
from shaderloom.cli import main
from shaderloom.core.errors import SourceError
from shaderloom.tuning import stopwatch
from shaderloom.tuning.workloads import workload_elements

# `flaw` is wrong only beyond the sizes of the test.
GLSL = """\
#version 450
layout(local_size_x = 8, local_size_y = 8) in;
layout(constant_id = 0) const uint tile = 1;
layout(constant_id = 1) const uint flaw = 0;
layout(binding = 0) readonly buffer A { float a[]; };
layout(binding = 1) readonly buffer B { float b[]; };
layout(binding = 2) writeonly buffer C { float c[]; };
layout(push_constant) uniform Arguments { uint m; uint n; uint k; };
void main() {
    uint row = gl_GlobalInvocationID.y, first = gl_GlobalInvocationID.x * tile;
    for (uint column = first; row < m && column < min(first + tile, n); column++) {
        float sum = flaw == 1 && min(row, column) > 100 ? 0.01 : 0.0;
        for (uint i = 0; i < k; i++) sum += a[row * k + i] * b[i * n + column];
        c[row * n + column] = sum;
    }
}
"""
YAML = """\
matmul:
  template: matmul.glsl
  constants: {constants}
  launch:
    inputs: {{a: [m, k], b: [k, n]}}
    outputs: {{c: [m, n]}}
    threads: [(n + tile - 1) // tile, m]
    when: {when}
  test: {{reference: "reference.py:matmul", {test}}}
  tune: {tune}
"""


@pytest.fixture
def project(tmp_path):
    def write(constants="{tile: [1, 4]}", when="true", test="", tune=""):
        files = {
            "variants/matmul.yaml": YAML.format(
                constants=constants, when=when, test=test, tune=tune
            ),
            "shader_templates/matmul.glsl": GLSL,
            "reference.py": "def matmul(a, b):\n    return a @ b\n",
        }
        return write_project(tmp_path / "project", files)

    return write


@pytest.fixture
def timed(monkeypatch):
    """List the m, k and n of each candidate's launches."""
    found = []

    def sizes(memories):
        # Each operand is followed by a guard of 1,024 elements.
        mk, kn, mn = (each.nbytes // 4 - 1024 for each in memories)
        k = round((mk * kn / mn) ** 0.5)
        return mk // k, k, kn // k

    def seconds_of(device, launches):
        found.append([sizes(memories) for _, memories in launches])
        return 0.5 ** len(found)

    monkeypatch.setattr(stopwatch, "seconds_of", seconds_of)
    return found


def tile_taken(device, library, n):
    a, b = device.tensor([[1.0, 2.0]]), device.tensor([[1.0] * n, [10.0] * n])
    with device.watch_kernels() as launched:
        assert library.matmul(a, b).tolist() == [[21.0] * n]
    (kernel,) = launched
    return kernel.constants["tile"]


def test_operators_take_the_winner_until_it_is_forgotten(project, device, timed):
    root = project()
    library = sl.load(root)
    assert tile_taken(device, library, 3) == 1
    (contest,) = tuning.tune(root, device=device)
    assert contest.winner.constants["tile"] == 4
    # A device keeps the plans of calls that it has made, so each call has a new size.
    assert tile_taken(device, library, 4) == tile_taken(device, sl.load(root), 5) == 4
    tuning.forget(root, device=device)
    assert tile_taken(device, library, 6) == 1


def test_a_program_keeps_its_kernel_and_its_file_chooses_again(project, device, timed, tmp_path):
    root, graph = project(), sl.Graph(device)
    weights = graph.constant([[1.0], [10.0]])
    compiled = graph.compile(sl.load(root).matmul(graph.input("a", (1, 2)), weights))
    compiled.save(tmp_path / "program", kernels=False)
    tuning.tune(root, device=device)
    with device.watch_kernels() as launched:
        for program in (compiled, sl.Program.load(tmp_path / "program", device)):
            assert program([[1.0, 2.0]]).tolist() == [[21.0]]
    assert [kernel.constants["tile"] for kernel in launched] == [1, 4]


def test_the_winner_gives_way_where_its_when_does_not_hold(project, device, timed):
    root = project(when="n % tile == 0")
    tuning.tune(root, device=device)
    assert [tile_taken(device, sl.load(root), n) for n in (8, 9)] == [4, 1]


def test_every_size_grows_within_when(project, device, timed):
    tuning.tune(project("{tile: [3, 5]}", when="n % tile == 0 and k <= 40"), device=device)
    [(m, k, n)], second = timed
    assert second == [(m, k, n)]
    assert n % 15 == 0
    assert 32 <= k <= 40
    assert workload_elements(device) // 4 < m * n <= workload_elements(device)


@pytest.mark.parametrize(
    ("tune", "sizes"),
    [
        ("{sizes: {m: 12, k: 20, n: [8, 100]}}", [(12, 20, 8), (12, 20, 100)]),
        ("{sizes: [{m: 4, k: 8, n: 12}, {m: 8, k: 4, n: 4}]}", [(4, 8, 12), (8, 4, 4)]),
        ("{shapes: [{a: [4, 8], b: [8, 12]}]}", [(4, 8, 12)]),
    ],
)
def test_sizes_can_be_stated(project, device, timed, tune, sizes):
    tuning.tune(project(test="sizes: {k: 3}", tune=tune), device=device)
    assert timed == [sizes, sizes]


@pytest.mark.parametrize(
    "options",
    [
        {"tune": "{sizes: {k: 16, n: 32}}"},
        {"test": "sizes: {k: [4, 16], n: 32}"},
        {"test": "shapes: [{a: [2, 16], b: [16, 32]}]"},
    ],
)
def test_a_size_that_is_not_stated_grows(project, device, timed, options):
    tuning.tune(project(**options), device=device)
    assert timed[0] == [(workload_elements(device) // 32, 16, 32)]


def test_a_candidate_that_is_wrong_on_the_workload_is_rejected(project, device, timed):
    (contest,) = tuning.tune(project("{flaw: [0, 1]}"), device=device)
    assert contest.winner is contest.candidates[0].kernel
    assert contest.candidates[1].problem.startswith("It failed the workload.")


def test_a_candidate_that_declines_the_workload_is_not_timed(project, timed, capsys):
    root = project(when="n % tile == 0", tune="{sizes: {m: 4, k: 4, n: 6}}")
    assert main(["tune", str(root)]) == 0
    assert "not timed\n      Its `when` does not hold" in capsys.readouterr().out
    assert timed == [[(4, 4, 6)]]


def test_sizes_that_no_candidate_serves_are_an_error(project, device):
    with pytest.raises(SourceError, match=r"yaml:10: None of the stated sizes .*Under `tune`"):
        tuning.tune(project(when="n % 2 == 0", tune="{sizes: {n: 7}}"), device=device)
