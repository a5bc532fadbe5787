"""A project that only adds elementwise rows is tested, with no templates of its own."""

import re

import pytest

from kernel_projects import run_python
from shaderloom import standard

ROWS = """
    binary:
      extends: standard
      axes:
        op:
          swiglu: {float: sl_silu(a) * b, test: {reference: "reference.py:swiglu"}}
          swapped:
            {float: sl_silu(b) * a, dtype: float32, test: {reference: "reference.py:swiglu"}}
          unknown: {float: a * b, dtype: float32}
          far:
            int: abs(a - b) > reach
            scalars: {reach: 3}
            result_dtype: bool
            dtype: int16
            test: {reference: "reference.py:far", arguments: {reach: [0, 50]}}
    unary:
      extends: standard
      axes:
        op:
          softsign: {float: "sl_divide(x, 1.0 + sl_abs(x))", dtype: float16}
          scaled: &scaled
            float: gain * x
            scalars: {gain: 1.0}
            dtype: float16
            test: {reference: "reference.py:scaled"}
          unscaled: {<<: *scaled, float: x}
"""
REFERENCE = """
    import numpy as np

    def swiglu(gate, up): return gate / (1 + np.exp(-gate)) * up
    def far(a, b, reach): return abs(a.astype(int) - b) > reach
    def scaled(x, gain): return gain * x
"""
PASSING = ("binary_swiglu", "binary_far", "unary_softsign", "unary_scaled")
FAILING = {
    "binary_swapped": r"(?s)a of shape \(1,\), b of shape \(1,\).*elements are wrong",
    "binary_unknown": r"torch has no function 'unknown'.*`test: {reference: .reference.py:unknown",
    "unary_unscaled": "with gain = 1.5",
}


@pytest.fixture(scope="module")
def run(write_project, run_pytest):
    return run_pytest(write_project({"variants/rows.yaml": ROWS, "reference.py": REFERENCE}))


def runnable(run, row):
    names = [name for name in run.outcomes if name.startswith(f"{row}_")]
    names = [name for name in names if " lacks " not in run.messages[name]]
    assert names, run.output
    return names


def test_only_the_added_rows_are_collected(run):
    assert {"_".join(name.split("_")[:2]) for name in run.outcomes} == {*PASSING, *FAILING}


@pytest.mark.parametrize("row", PASSING)
def test_a_right_row_passes(run, row):
    for name in runnable(run, row):
        assert run.outcomes[name] == "passed", run.messages[name]


@pytest.mark.parametrize("row", FAILING)
def test_a_failure_says_why(run, row):
    for name in runnable(run, row):
        assert run.outcomes[name] == "failure"
        assert re.search(FAILING[row], run.messages[name]), run.messages[name]
        assert 'File "' not in run.messages[name]


def test_the_command_needs_no_templates(run):
    process = run_python("-m", "shaderloom", "test", run.root, "--variant", "*swiglu_float32_buf*")
    output = process.communicate()[0]
    assert process.returncode == 0, output
    assert "3 passed" in output


def test_rows_in_a_copy_of_the_standard_file(write_project, run_pytest):
    text = (standard.ROOT / "variants/elementwise.yaml").read_text()
    # The other rows and families would only make the build long.
    text = text[: text.index("      abs:")] + text[text.index("    dtype: *floats\n    storage") :]
    rows = """\
      softsign: {float: "sl_divide(x, 1.0 + sl_abs(x))", dtype: float32}
      doubled: {float: x + x, dtype: float32, test: {reference: "reference.py:doubled"}}
"""
    text = text[: text.index("binary:")].replace("    op:\n", f"    op:\n{rows}")
    files = {"variants/elementwise.yaml": text, "reference.py": "def doubled(x): return 2 * x"}
    run = run_pytest(write_project(files))
    assert list(run.outcomes.values()) == ["passed"] * 12, run.output
