"""`shaderloom coverage`."""

import re

import pytest

from shaderloom.cli import main
from shaderloom.testing.report import write_report


@pytest.fixture
def report(tmp_path):
    def write(device, **outcomes):
        path = tmp_path / f"{len(list(tmp_path.iterdir()))}.json"
        variants = {
            name: {"family": name.partition("_")[0], "outcome": outcome, "reason": "lacks halves"}
            for name, outcome in outcomes.items()
        }
        write_report(path, {"name": device}, 0, variants)
        return str(path)

    return write


def test_devices_make_up_for_each_other(report, capsys):
    narrow = report("narrow [x]", add_half="skipped", add_single="passed")
    wide = report("wide", add_half="passed", add_single="not run")
    assert main(["coverage", narrow, wide]) == 0
    output = capsys.readouterr().out
    assert re.search(r"family +variants +narrow \[x\] +wide", output)
    assert re.search(r"add +2 +1 passed, 1 skipped +1 passed, 1 not run +0", output)


def test_a_variant_that_ran_nowhere_fails(report, capsys):
    assert main(["coverage", report("narrow", add_half="skipped", add_single="passed")]) == 1
    assert "1 variant ran on no device:\n  add_half: lacks halves" in capsys.readouterr().out


def test_a_missing_feature_can_be_excused(report, capsys):
    narrow = report("narrow", add_half="skipped", add_single="passed")
    assert main(["coverage", narrow, "--excuse", "halves"]) == 0
    assert "and are excused:\n  add_half: lacks halves" in capsys.readouterr().out
    assert main(["coverage", narrow, "--excuse", "half"]) == 1


def test_a_pass_does_not_hide_a_failure(report, capsys):
    assert main(["coverage", report("one", add_a="failed"), report("one", add_a="passed")]) == 1
    assert "1 variant failed:\n  add_a" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "cannot be read"),
        ("{", "is not JSON"),
        pytest.param("[" * 100_000, "is not JSON", id="nested"),
        ("[]", "is not a variant report"),
        ('{"format": "shaderloom-variant-report", "version": 2}', "has version 2"),
        ('{"format": "shaderloom-variant-report", "version": 1, "variants": {"a": 1}}', "damaged"),
        ('{"format": "shaderloom-variant-report", "version": 1, "variants": {}}', "no variants"),
    ],
)
def test_a_bad_report_is_refused(tmp_path, capsys, content, message):
    path = tmp_path / "report.json"
    if content is not None:
        path.write_text(content)
    assert main(["coverage", str(path)]) == 1
    assert message in capsys.readouterr().err
