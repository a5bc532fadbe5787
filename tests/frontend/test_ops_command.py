"""`shaderloom ops MODEL.pt2`."""

import json
import subprocess
import sys

import pytest
import torch
import transformers

from shaderloom.cli import main
from torch_models import compile_function, export_function


def saved(folder, function):
    torch.export.save(export_function(function, torch.eye(3)), folder / "model.pt2")
    return str(folder / "model.pt2")


def test_it_lists_what_compiling_would_refuse(tmp_path, capsys):
    model = saved(tmp_path, lambda x: (x.inverse().topk(2).values, x.double().sin()))
    assert main(["ops", model, "--json"]) == 1
    refused = {x["operator"]: x for x in json.loads(capsys.readouterr().out)["refused"]}
    assert refused.keys() == {"aten.inverse.default", "aten.to.dtype"}
    assert "compute it before exporting" in refused["aten.inverse.default"]["reason"]
    assert "float64_as_float32=True" in refused["aten.to.dtype"]["reason"]


def test_it_says_when_nothing_is_refused(tmp_path, capsys):
    assert main(["ops", saved(tmp_path, lambda x: x[x > 0].sort().values)]) == 0
    assert "Nothing is refused" in capsys.readouterr().out


@pytest.mark.parametrize(("data", "cause"), [(None, "No such file"), (b"text", "not a zip file")])
def test_a_file_that_is_no_export(tmp_path, capsys, data, cause):
    if data:
        (tmp_path / "model.pt2").write_bytes(data)
    assert main(["ops", str(tmp_path / "model.pt2")]) == 1
    assert cause in capsys.readouterr().err


@pytest.mark.exhaustive
def test_a_model_of_transformers_opens_in_a_new_process(tmp_path):
    sizes = {"vocab_size": 9, "hidden_size": 32, "intermediate_size": 8, "num_hidden_layers": 1}
    model = transformers.MixtralModel(
        transformers.MixtralConfig(**sizes, head_dim=4, use_cache=False)
    )
    ids = torch.zeros(1, 3, dtype=torch.int64)
    torch.export.save(torch.export.export(model.eval(), (ids,)), tmp_path / "model.pt2")
    command = [sys.executable, "-m", "shaderloom", "ops", tmp_path / "model.pt2"]
    assert "Nothing is refused" in subprocess.check_output(command, text=True)


def test_a_float64_table_of_no_input_is_a_weight(device):
    def function(x):
        return x + (torch.arange(3, dtype=torch.float64) * 1e9 + 0.25).sin().float()

    program = compile_function(function, device, torch.ones(3))
    assert torch.equal(program(torch.ones(3)), function(torch.ones(3)))
    assert not program.fallbacks
