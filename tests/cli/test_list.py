import json

from kernel_projects import FILL, write_project
from shaderloom.build import build_project
from shaderloom.cli import main


def test_list_prints_a_table_or_json(tmp_path, capsys):
    result = build_project(write_project(tmp_path, FILL))
    assert main(["list", str(tmp_path)]) == 0
    lines = capsys.readouterr().out.splitlines()
    assert lines[0] == "fill: 4 variants, 2 modules"
    assert lines[1].split() == ["variant", "value", "unroll", "features"]
    assert lines[3].split() == ["fill_value1_unroll4", "1", "4"]

    assert main(["list", str(result.out), "--json"]) == 0
    listed = json.loads(capsys.readouterr().out)
    assert [item["name"] for item in listed] == [kernel.name for kernel in result.registry]
    assert (listed[1]["axes"], listed[1]["constants"]) == ({"value": 1}, {"unroll": 4})


def test_listing_what_was_not_built_says_how_to_build_it(tmp_path, capsys):
    assert main(["list", str(tmp_path)]) == 1
    assert "shaderloom build" in capsys.readouterr().err
