"""`Device.supports` and `shaderloom ops`."""

import json
import pkgutil

import pytest

import shaderloom as sl
from shaderloom.cli import main
from shaderloom.cli.ops import support_table
from shaderloom.core.dtypes import OPERATOR_DTYPES


@pytest.fixture(scope="module")
def table(device):
    return support_table(device)


def test_every_operator_takes_some_dtype(table):
    untried = [name for name, dtypes in table.items() if not any(dtypes.values())]
    assert not untried, "eager/support.py needs to know arguments that suit these."
    assert list(table) == dir(sl.ops)


def test_neither_storage_nor_narrow_types_decide_what_works(table, narrow_device):
    cells = {tuple(cell) for dtypes in table.values() for cell in dtypes.values()}
    assert cells == {(), ("buffer", "texture")}
    assert support_table(narrow_device) == table


@pytest.mark.parametrize("dtype", OPERATOR_DTYPES)
def test_the_answer_foretells_the_call(device, dtype):
    x = device.empty((0, 2), dtype)
    for op in (sl.ops.neg, sl.ops.gelu, sl.ops.bitwise_not, sl.ops.exp, sl.ops.mean):
        if device.supports(op, dtype):
            assert isinstance(op(x), sl.Tensor)
        else:
            with pytest.raises(sl.ArgumentError, match=dtype):
                op(x)


def test_asking_runs_nothing_and_refuses_misspellings(device):
    with device.watch_kernels() as kernels:
        assert device.supports("softmax", "float16", "texture")
        assert not device.supports("softmax", "int32")
        assert not device.supports("add", "float64")
    assert not kernels
    for question, message in [
        (("sofmax", "float32"), "softmax"),
        (("add", "flaot32"), "float32"),
        (("add", "float32", "textrue"), "texture"),
    ]:
        with pytest.raises(sl.Error, match=message):
            device.supports(*question)


def test_the_command_prints_a_row_for_each_operator(table, capsys):
    assert main(["ops"]) == 0
    lines = [line.split() for line in capsys.readouterr().out.splitlines() if line.strip()]
    rows = {words[0]: words[1:] for words in lines}
    assert rows["operator"] == list(OPERATOR_DTYPES)
    assert rows["gelu"] == ["BT" if each.is_floating_point else "-" for each in OPERATOR_DTYPES]
    assert table.keys() <= rows.keys()


def test_the_command_writes_json(device, table, capsys):
    assert main(["ops", "--json"]) == 0
    document = json.loads(capsys.readouterr().out)
    assert (document["version"], document["device"]) == (1, device.name)
    assert document["operators"] == table
    assert document["held_as"]["int64"] == device.empty(0, "int64").physical_dtype


def test_no_module_hides_an_operator():
    assert {each.name for each in pkgutil.iter_modules(sl.ops.__path__)} & set(dir(sl.ops)) == set()
