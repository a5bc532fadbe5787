"""Collection, skips, `cases` functions and the variant report."""

import json
import re

import pytest

TEMPLATE = """
    {% import "lib/sl.glsl" as sl %}
    {{ sl.header(dtype) }}
    layout(local_size_x = 16) in;
    layout(push_constant) uniform Arguments { uint n; };
    {{ sl.input("x", dtype, storage) }}
    {{ sl.output("out", dtype, storage) }}
    void main() {
        uint i = gl_GlobalInvocationID.x;
        if (i * 4 < n) out_store4(i, x_load4(i));
    }
"""
VARIANTS = """
    copy:
      template: copy.glsl
      axes:
        dtype: [float32, int32, int64, bool]
        storage: [buffer, texture]
      constants:
        logical_dtype: {held_by: dtype}
      test:
        cases: cases.py:by_name

    own:
      template: copy.glsl
      defaults: &plain {dtype: float32, storage: buffer}
      axes:
        way:
          right: {}
          empty: {test: {options: {sizes: []}}}
          overrun: {test: {options: {extra: 8}, checked: false}}
          missed: {test: {options: {extra: -8}}}
          other_variant: {test: {options: {kernel: own_right}}}
          complaint: {test: {options: {complaint: VUID-made-up}}}
          late_damage: {test: {cases: "cases.py:late_damage"}}
      test:
        cases: cases:with_run

    untested:
      template: copy.glsl
      defaults: *plain

    demanding:
      template: copy.glsl
      defaults: *plain
      requires: [madeUpFeature]
      test: {cases: "cases.py:by_name"}

    unbuilt:
      template: future.glsl
      optional: true
      test: {cases: "cases.py:by_name"}
"""
CASES = """
    from pathlib import Path

    from shaderloom.build import build_project
    from shaderloom.core.specs import dense_spec
    from shaderloom.runtime import validation_messages
    from shaderloom.testing import Case

    def by_name(trial):
        for shape in (*trial.sizes(64), (3, 2, 8), (), 0):
            x = trial.values(shape)
            yield Case({"x": x}, x, ulp=0)

    def with_run(trial):
        kernel = trial.kernel
        if "kernel" in trial.options:
            kernel = build_project(Path(__file__).parent).registry.lookup(trial.options["kernel"])
        for size in trial.options.get("sizes", [20]):
            x = trial.values(size)

            def run():
                spec = dense_spec(x.shape, trial.dtype, trial.storage, trial.device.capabilities)
                out, n = trial.allocate(spec), size + trial.options.get("extra", 0)
                trial.device.dispatch(kernel, groups=1, x=trial.tensor(x), out=out, n=n)
                if "complaint" in trial.options:
                    validation_messages.append(trial.options["complaint"])
                return (out,)

            yield Case({"x": x}, (x,), run=run, label=f"{size} elements")

    def late_damage(trial):
        first, second = trial.values(8, special=False), trial.values(8, special=False)
        shared = trial.tensor(first)
        yield Case({"x": shared}, first)

        def run():
            trial.device.dispatch(trial.kernel, groups=1, x=trial.tensor(second), out=shared, n=8)
            return shared

        yield Case({}, second, run=run)
"""
FILES = {
    "shader_templates/copy.glsl": TEMPLATE,
    "shader_templates/future.glsl": """
        #version 450
        #extension GL_EXT_not_yet_invented : require
        void main() {}
    """,
    "variants/nested/copy.yaml": VARIANTS,
    "cases.py": CASES,
}


@pytest.fixture(scope="module")
def run(write_project, run_pytest):
    return run_pytest(write_project(FILES), "--variant-report", "reports/one.json")


def test_cases_are_dispatched_by_name(run, device):
    copies = [name for name in run.outcomes if name.startswith("copy")]
    assert len(copies) == 16, run.output
    is_narrow = "shaderInt64" not in device.capabilities.features
    for name in (*copies, "own_right"):
        if not (is_narrow and name.startswith("copy_int64")):
            assert run.outcomes[name] == "passed", run.messages[name]


@pytest.mark.parametrize(
    ("name", "outcome", "pattern"),
    [
        ("own_other_variant", "failure", "did not launch own_other_variant. It launched own_right"),
        ("own_empty", "failure", "No case launched this variant"),
        ("own_overrun", "failure", r"(?s)case 1 \(20 elements\).*wrote past the end"),
        ("own_missed", "failure", r"(?s)8 of 20 .*never written"),
        ("own_complaint", "failure", "validation layer says: VUID-made-up"),
        ("own_late_damage", "failure", "modified the input"),
        ("untested", "skipped", "untested has no `test` block"),
        ("demanding", "skipped", "lacks madeUpFeature"),
        ("unbuilt", "skipped", "not built: .*GL_EXT_not_yet_invented"),
    ],
)
def test_the_outcome_says_why(run, name, outcome, pattern):
    assert run.outcomes[name] == outcome, run.messages[name]
    assert re.search(pattern, run.messages[name]), run.messages[name]


def test_the_report_has_the_device_and_every_outcome(run, device):
    report = json.loads((run.root / "reports/one.json").read_text())
    assert (report["version"], report["device"]["name"]) == (1, device.name)
    outcomes = {name: entry["outcome"] for name, entry in report["variants"].items()}
    assert outcomes == {k: v.replace("failure", "failed") for k, v in run.outcomes.items()}
    assert "madeUpFeature" in report["variants"]["demanding"]["reason"]


def test_xdist_workers_share_one_report_that_lists_the_deselected(run, run_pytest):
    options = ["-p", "xdist", "-n", "2", "--variant", "own", "--variant-report", "two.json"]
    assert run_pytest(run.root, *options).status == 1
    one = json.loads((run.root / "reports/one.json").read_text())
    for entry in one["variants"].values():
        if entry["family"] != "own":
            entry["outcome"] = "not run"
            entry.pop("reason", None)
    assert json.loads((run.root / "two.json").read_text()) == one


def test_a_build_failure_is_reported_once(write_project, run_pytest):
    broken = TEMPLATE.replace("x_load4", "x_lead4")
    run = run_pytest(write_project({**FILES, "shader_templates/copy.glsl": broken}))
    failures = [run.messages[name] for name, kind in run.outcomes.items() if kind != "skipped"]
    assert (run.status, len(failures)) == (1, 1)
    assert re.search(r"(?s)did not build.*copy.glsl:9: .*x_lead4", failures[0])


def test_a_missing_device_fails_once(run, run_pytest):
    result = run_pytest(run.root, "--variant", "copy", SHADERLOOM_DEVICE="no such device")
    failures = [
        result.messages[name] for name, kind in result.outcomes.items() if kind != "skipped"
    ]
    assert (result.status, len(failures)) == (1, 1)
    assert "no such device" in failures[0]


def test_a_misspelt_key_stops_collection(write_project, run_pytest):
    variants = VARIANTS.replace("cases: cases:with_run", "casse: cases:with_run")
    run = run_pytest(write_project({**FILES, "variants/nested/copy.yaml": variants}))
    assert run.status == 2
    assert "copy.yaml:24: 'casse' is not a key of `test`. Did you mean 'cases'?" in run.output


def test_it_is_inert_in_other_projects(write_project, run_pytest):
    check = """
        import sys

        def test_nothing_heavy_is_loaded():
            assert not {"numpy", "yaml", "jinja2", "vulkan", "rich"} & set(sys.modules)
    """
    run = run_pytest(write_project({"variants/colours.yaml": "red: [", "test_other.py": check}))
    assert run.outcomes == {"test_nothing_heavy_is_loaded": "passed"}, run.output
