from kernel_projects import write_project
from shaderloom import Registry
from shaderloom.core.dtypes import float16
from shaderloom.inspection.results import Job
from shaderloom.inspection.subjects import AllVariants, DefaultVariants
from shaderloom.ops.families.channels_last import has_matrices

MAX_PIPELINES = 290
"""CI compiles them all for each GPU."""


def test_the_default_calls_reach_every_standard_family(any_device):
    registry = Registry.standard()
    jobs = list(DefaultVariants(registry).plan(any_device.capabilities))
    assert [each for each in jobs if not isinstance(each, Job)] == []
    # Only a device with matrix hardware has this family.
    lacking = set() if has_matrices(any_device.new_plan(registry), float16) else {"convolution"}
    assert {each.kernel.family for each in jobs} == set(registry.families) - lacking
    assert len({each.pipeline for each in jobs}) <= MAX_PIPELINES


def test_a_users_row_is_specialized_by_its_operator(device, tmp_path):
    row = "unary: {extends: standard, axes: {op: {twice: {float: x + x, dtype: float32}}}}"
    project = write_project(tmp_path, {"variants/rows.yaml": row})
    subject = AllVariants.of_project(project, ["*_buffer_*"], [])
    jobs = list(subject.plan(device.capabilities))
    assert len({each.kernel.name for each in jobs}) == 3
    assert {each.constants["vec4s_per_thread"] for each in jobs} == {1, 2}


def test_calls_take_the_sizes_of_the_test_block(device, project, tmp_path):
    files = {path.relative_to(project): path.read_text() for path in project.glob("*/*")}
    test = '  test: {reference: "absent.py:f", sizes: {count: 2, columns: [3, 9]}}\n  launch:'
    files = {name: text.replace("  launch:", test) for name, text in files.items()}
    subject = AllVariants.of_project(write_project(tmp_path, files), ["rows"], [])
    assert {each.constants["held"] for each in subject.plan(device.capabilities)} == {3, 9}
