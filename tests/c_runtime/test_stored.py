"""Every release must run the files of each earlier format. Never write a stored one again."""

from pathlib import Path

import numpy as np
import pytest

import shaderloom as sl
from c_binding import INPUT, OUTPUT, STATE
from c_peer import refused
from shaderloom.core.descriptions import VERSION

FOLDER = Path(__file__).parent


def write_fixture(device, path):
    """How each was made."""
    graph = sl.Graph(device)
    index = graph.input("index", n := graph.symbol("n", max=4), "int64")
    weight = graph.constant(np.float32([[1, 2], [3, 4], [5, 6]]), "bfloat16")
    scale = graph.state("scale", 2, "bfloat16", initial=np.float32([1, -1]))
    outputs = {"rows": weight.index_select(0, index) * scale, "count": 2 * n}
    graph.assign(scale, scale * weight[0])
    graph.compile(outputs).export(path, "vulkan-1.1")


@pytest.mark.parametrize("version", [*range(1, VERSION + 1), "fresh"])
def test_a_file_of_each_version_runs(device, c_device, tmp_path, version):
    if version == "fresh":
        write_fixture(device, path := tmp_path / "program")
    else:
        path = FOLDER / f"version-{version}.slp"
        assert path.read_bytes()[8] == version
    with c_device.load(path) as program:

        def call(*index):
            rows, count = program(np.array(index, np.int64))
            return rows.tolist(), count

        assert program.ports(INPUT) == {"index": ("int64", [0], [4])}
        assert list(program.ports(OUTPUT)) == ["rows", "count"]
        assert program.ports(STATE) == {"scale": ("bfloat16", [2], [2])}
        assert call(2, 0) == ([[5, -6], [1, -2]], 4)
        assert call() == ([], 0)
        assert call(1) == ([[3, -16]], 2)
        with refused("FAULT", "3"):
            call(3)
        program.call("reset")
        assert call(0, 0, 0, 0) == ([[1, -2]] * 4, 8)
