"""`sl.benchmark` and `shaderloom bench DIR`. No test judges a speed."""

import json
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

import shaderloom as sl
from kernel_projects import edit, run_python, write_project
from manuals import assert_examples_run, blocks, read_page
from shaderloom import tuning
from shaderloom.bench import method, sides
from shaderloom.build import build_project
from shaderloom.cli import main

LAUNCHED = Path(__file__).parents[1] / "launch" / "project"
# Its buffers have no qualifiers, so the interface does not tell inputs from outputs.
PLAIN = {
    "variants/plain.yaml": """\
        plain:
          template: plain.glsl
          constants: {unused: [1, 2]}
          test: {reference: "reference.py:plain"}
        """,
    "shader_templates/plain.glsl": """\
        #version 450
        layout(local_size_x = 64) in;
        layout(constant_id = 0) const uint unused = 1;
        layout(binding = 0) buffer X { float x[]; };
        layout(binding = 1) buffer Result { float result[]; };
        layout(push_constant) uniform Arguments { uint n; };
        void main() {
            uint i = gl_GlobalInvocationID.x;
            if (i < n && unused > 0) result[i] = -x[i];
        }
        """,
    "reference.py": "def plain(x):\n    return -x\n",
}


@pytest.fixture(autouse=True)
def brief(monkeypatch):
    monkeypatch.setattr(method, "WARM_UP", 0)
    monkeypatch.setattr(method, "COLD_WARM_UP", 0)
    monkeypatch.setattr(method, "TIMINGS", 3)
    monkeypatch.setattr(sides, "launch_count", lambda *_: 2)


@pytest.fixture(scope="module")
def device():
    with sl.Device(checked=False) as device:
        yield device


@pytest.fixture(scope="module")
def starter(tmp_path_factory):
    folder = tmp_path_factory.mktemp("starter")
    main(["new", str(folder)])
    return folder


@pytest.fixture(scope="module")
def launched(tmp_path_factory):
    return sl.load(build_project(LAUNCHED, tmp_path_factory.mktemp("launched")).registry)


@pytest.fixture
def x(device):
    return device.tensor(np.random.default_rng(0).standard_normal((8, 64), np.float32))


@pytest.fixture
def bench(tmp_path):
    def run(project, options="", status=0):
        saved = tmp_path / "results.json"
        assert main(["bench", str(project), "--json", str(saved), *shlex.split(options)]) == status
        return {each["name"]: each for each in json.loads(saved.read_text())["results"]}

    return run


@pytest.mark.parametrize(
    "against",
    [lambda alpha, y, x: alpha * x + y, lambda a, b, alpha: alpha * a + b, lambda a, b: 2 * a + b],
)
def test_an_operator_is_timed_beside_torch(starter, x, against):
    axpy = sl.load(starter).axpy
    result = sl.benchmark(axpy, x, y=x + 1, alpha=2.0, storage="buffer", against=against)
    assert [kernel.family for kernel in result.kernels] == ["axpy"]
    assert result.nbytes == 3 * x.nbytes
    assert result.gb_per_second == pytest.approx(result.nbytes / result.seconds / 1e9)
    assert result.ratio == result.torch_seconds / result.seconds
    assert result.spread[0] <= result.seconds <= result.spread[1]
    assert "GB/s" in str(result)
    assert "the outputs agree" in str(result)


@pytest.mark.parametrize(
    ("against", "message"),
    [
        (torch.sub, "output is wrong.* values differ"),
        (lambda a, b: (a + b).double(), "float32.*float64"),
        (lambda a, b: (a + b, a), "number of outputs is 1"),
        (lambda a, b: None, "must return a torch tensor.* returned NoneType"),
        (lambda a, b: a.cpu().numpy() * 2, "must return a torch tensor.* returned ndarray"),
        (lambda a: a, r"failed as <lambda>\(Tensor, Tensor\)"),
        ("torch.add", "takes a function"),
    ],
)
def test_a_peer_that_disagrees_or_fails_is_an_error(x, against, message):
    with pytest.raises(sl.Error, match=message):
        sl.benchmark(sl.ops.add, x, x, against=against)


def test_tolerances_can_be_given(x):
    def near(a):
        return -a * 1.001

    assert sl.benchmark(sl.ops.neg, x, against=near, rtol=2e-3).ratio
    with pytest.raises(sl.Error, match="wrong"):
        sl.benchmark(sl.ops.neg, x, against=near)
    with pytest.raises(sl.ArgumentError, match="wrap the call"):
        sl.benchmark(lambda x, rtol=0: -x, x, against=near, rtol=1)


def test_intermediates_and_broadcast_elements_are_not_traffic(device, x):
    @sl.operator("timing::twice")
    def twice(a, b):
        return (a + b) * 2

    row = device.tensor(np.ones(64, np.float32))
    result = sl.benchmark(twice, x, row.expand(8, 64), against=lambda a, b: (a + b) * 2)
    assert (len(result.kernels), result.nbytes) == (2, 2 * x.nbytes + row.nbytes)
    assert sl.benchmark(lambda: sl.ops.add(x, row)).nbytes == result.nbytes
    assert sl.benchmark(sl.ops.neg, x[:2]).nbytes == x.nbytes // 2
    assert "output not checked" in str(sl.benchmark(sl.ops.neg, x))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "int32"])
def test_torch_gets_the_dtype_and_the_layout(x, dtype):
    def neg(a):
        assert a.stride() == (1, 64)
        return -a

    assert sl.benchmark(sl.ops.neg, x.to(dtype).transpose(0, 1), against=neg).ratio


def test_every_output_is_compared(launched, x):
    def stats(x, more=0):
        return x.sum(-1), (x > 0).sum(-1, dtype=torch.int32) + more

    assert sl.benchmark(launched.row_stats, x, against=stats).ratio
    with pytest.raises(sl.Error, match=r"\(output 1\)"):
        sl.benchmark(launched.row_stats, x, against=lambda x: stats(x, 1))


def test_a_call_in_place_takes_effect_once(device, launched, x):
    total = device.tensor(np.zeros(x.shape, np.float32))
    scalars = dict.fromkeys(list(launched.accumulate.signature.parameters)[2:], 1.0)
    result = sl.benchmark(launched.accumulate, total, x, **scalars, against=lambda a, b: a.add_(b))
    np.testing.assert_array_equal(total.numpy(), x.numpy())
    assert result.nbytes == 3 * x.nbytes


def test_a_kernel_takes_the_arguments_of_dispatch(device, x, tmp_path):
    kernel = sl.load(write_project(tmp_path, PLAIN)).registry.lookup("plain")
    arguments = {"groups": 8, "result": device.empty(x.shape), "x": x, "n": x.size}
    for against in (torch.neg, lambda x, n: -x * (n == 512)):
        result = sl.benchmark(kernel, **arguments, against=against)
        assert (result.name, result.nbytes) == (kernel.name, 2 * x.nbytes)


def test_memory_that_is_given_by_address_counts_and_is_restored(device, x, tmp_path):
    if "bufferDeviceAddress" not in device.capabilities.features:
        pytest.skip("the device lacks bufferDeviceAddress")
    files = {
        "variants/add.yaml": "add: {template: add.glsl, vulkan: 1.2}",
        "shader_templates/add.glsl": """\
            #version 450
            #extension GL_EXT_buffer_reference : require
            layout(local_size_x = 64) in;
            layout(buffer_reference) readonly buffer Terms { float at[]; };
            layout(buffer_reference) buffer Sums { float at[]; };
            layout(push_constant) uniform Arguments { Terms x; Sums total; };
            void main() { total.at[gl_GlobalInvocationID.x] += x.at[gl_GlobalInvocationID.x]; }
            """,
    }
    kernel = sl.load(write_project(tmp_path, files)).registry.lookup("add")
    total = device.tensor(np.zeros(x.shape, np.float32))
    result = sl.benchmark(kernel, groups=8, x=x, total=total, against=lambda x, total: total + x)
    np.testing.assert_array_equal(total.numpy(), x.numpy())
    assert result.nbytes == 2 * x.nbytes


def test_an_image_is_compared_and_restored(device, tmp_path):
    files = {
        "variants/invert.yaml": "invert: {template: invert.glsl}",
        "shader_templates/invert.glsl": """\
            #version 450
            layout(local_size_x = 8, local_size_y = 8) in;
            layout(binding = 0, rgba8) uniform image2D picture;
            void main() {
                ivec2 at = ivec2(gl_GlobalInvocationID.xy);
                imageStore(picture, at, 1 - imageLoad(picture, at));
            }
            """,
    }
    kernel = sl.load(write_project(tmp_path, files)).registry.lookup("invert")
    texels = np.random.default_rng(0).integers(0, 256, (256, 512, 4), np.uint8)
    picture = device.image(texels)
    result = sl.benchmark(kernel, groups=(64, 32), picture=picture, against=torch.bitwise_not)
    np.testing.assert_array_equal(picture.numpy(), 255 - texels)
    assert result.nbytes == texels.nbytes


def test_what_cannot_be_timed_is_refused(device, x):
    graph = sl.Graph(device)
    program = graph.compile(-graph.input("x", (8, 64), "float32"))
    for arguments, message in [
        ((sl.ops.transpose, x, 0, 1), "launched nothing"),
        ((program, x.numpy()), "profile"),
        ((x,), "takes an operator or a kernel"),
    ]:
        with pytest.raises(sl.ArgumentError, match=message):
            sl.benchmark(*arguments)


def test_a_checked_device_is_never_timed(bench, tmp_path, monkeypatch):
    project = write_project(tmp_path / "plain", PLAIN)
    monkeypatch.setenv("SHADERLOOM_CHECKED", "1")
    with sl.Device() as checked:
        with pytest.raises(sl.ArgumentError, match="checked=False"):
            sl.benchmark(sl.ops.neg, checked.tensor([1.0]))
        with pytest.raises(sl.ArgumentError, match="checked=False"):
            tuning.tune(project, device=checked)

    seen, timed = set(), sl.Device.timed
    monkeypatch.setattr(sl.Device, "timed", lambda self: seen.add(self.checked) or timed(self))
    bench(project, "--shape 64")
    assert main(["bench", "core/add/float32", "--small"]) == 0
    assert seen == {False}


def test_the_command_takes_shapes_and_arguments(bench, starter, capsys):
    variant = "axpy_float32_buffer_logical_float32"
    options = f"--only {variant} --shape 4x8 --shape 100 --argument alpha=1,2.5"
    results = bench(starter, f"{options} --against reference.py:axpy")
    assert {name: each["nbytes"] for name, each in results.items()} == {
        f"{variant}/{shape},alpha={alpha}": 12 * size
        for shape, size in (("4x8", 32), ("100", 100))
        for alpha in (1, 2.5)
    }
    assert all(each["checked"] and each["peers"][0]["ratio"] for each in results.values())
    assert "GB/s" in capsys.readouterr().out

    # torch.add scales its second operand, and axpy its first.
    results = bench(starter, f"{options} --against torch.add", status=1).values()
    assert sorted((each["status"], bool(each["seconds"])) for each in results) == [
        *[("ok", True)] * 2,
        *[("wrong", False)] * 2,
    ]


def test_the_tuning_workload_is_the_default_and_is_checked(bench, tmp_path):
    project = write_project(tmp_path / "plain", PLAIN)
    edit(project / "variants/plain.yaml", "  test:", "  tune: {shapes: [9000]}\n  test:")
    edit(project / "shader_templates/plain.glsl", "-x[i]", "i * unused > 9000 ? 0 : -x[i]")
    right, wrong = bench(project, "--against torch.neg", status=1).values()
    assert (right["name"], right["nbytes"], right["status"]) == ("plain_unused1/9000", 72000, "ok")
    assert (wrong["status"], wrong["seconds"]) == ("wrong", None)


def test_the_reference_can_be_skipped(bench, starter, tmp_path):
    project = shutil.copytree(starter, tmp_path / "axpy")
    edit(project / "reference.py", "x + y", "x - y")
    options = "--only *32_buffer*32 --shape 8"
    assert [each["status"] for each in bench(project, options, 1).values()] == ["wrong"]
    (result,) = bench(project, f"{options} --no-reference").values()
    assert (result["status"], result["checked"]) == ("ok", False)


def test_cases_that_launch_by_themselves_get_their_bytes_and_distinct_names(bench, tmp_path):
    cases = """\
        from shaderloom.testing import Case

        def cases(trial):
            values = trial.values(100, special=False)
            def run():
                x = trial.tensor(values)
                result = trial.allocate(x.spec)
                trial.device.dispatch(trial.kernel, groups=2, x=x, result=result, n=100)
                return result
            return [Case({}, -values, run=run)] * 2
        """
    project = write_project(tmp_path / "plain", PLAIN | {"cases.py": cases})
    edit(
        project / "variants/plain.yaml",
        'reference: "reference.py:plain"',
        'cases: "cases.py:cases"',
    )
    results = bench(project, "--only *1")
    assert {name: each["nbytes"] for name, each in results.items()} == {
        "plain_unused1/100#1": 800,
        "plain_unused1/100#2": 800,
    }
    assert "has `cases`" in bench(project, "--only *1 --shape 8", 1)["plain_unused1"]["note"]


def test_a_launch_block_is_enough(bench, capsys):
    sizes = "--only matmul --size m=2,3 --size k=5 --size n=7"
    results = bench(LAUNCHED, sizes)
    assert list(results) == ["matmul/2x5,5x7", "matmul/3x5,5x7"]
    assert capsys.readouterr().out.count("output not checked") == 2
    results = bench(LAUNCHED, "--only matmul --shape a=2x5 --shape b=5x7 --against torch.mm")
    assert results["matmul/2x5,5x7"]["checked"]

    assert list(bench(LAUNCHED, "--only which --size n=7")) == ["which_general/7"]
    assert "Skipped which_fours: its `when`" in capsys.readouterr().out
    assert "sl.benchmark" in bench(LAUNCHED, "--only undeclared", 1)["undeclared"]["note"]


def test_neither_way_needs_torch_or_a_peer(starter):
    program = (
        "import sys; sys.modules.update(dict.fromkeys("
        "['torch', 'matplotlib', 'ncnn', 'wgpu', 'transformers', 'pytest']))\n"
        "import shaderloom as sl; from shaderloom.cli import main\n"
        "from shaderloom.bench import method\n"
        "method.COLD_WARM_UP = method.WARM_UP = 0\n"
        "with sl.Device(checked=False) as d: print(sl.benchmark(sl.ops.neg, d.tensor([1.0])))\n"
        "words = ['bench', sys.argv[1], '--shape=8', '--only=*32_buffer*32']\n"
        "print(main(words), main([*words, '--against=torch.add']))"
    )
    output = run_python("-c", program, starter).communicate()[0]
    assert output.count("GB/s") == 2, output
    assert "0 1" in output.splitlines()
    assert "torch" in next(line for line in output.splitlines() if line.startswith("error"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("./absent", "not a kernel project"),
        ("core --shape 8", "--shape needs a kernel project"),
        (". core", "one kernel project"),
        (". --small", "do not go with"),
        (". --rtol 0.1", "need --against"),
        (". --only axy", "Did you mean 'axpy'?"),
        (". --shape 8 --size n=8", "either"),
        (". --shape 8 --shape y=8", "each input once"),
        (". --against reference.py", "takes file.py:function"),
        (". --against reference.py:axy", "Did you mean 'axpy'?"),
        (". --against absent.py:f", "neither here nor in"),
        (". --against torch.ad_d", "cannot be loaded"),
    ],
)
def test_bad_arguments_are_refused(starter, monkeypatch, capsys, arguments, message):
    monkeypatch.chdir(starter)
    capsys.readouterr()
    assert main(["bench", *arguments.split()]) == 1
    printed = capsys.readouterr()
    assert (message in printed.err, printed.out) == (True, "")


@pytest.mark.parametrize("option", ["--shape=4x", "--shape=0", "--size=n=1,024", "--size=64"])
def test_malformed_sizes_are_refused(capsys, option):
    with pytest.raises(SystemExit):
        main(["bench", ".", option])
    assert option.partition("=")[2] in capsys.readouterr().err


def test_the_manual(starter, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(shutil.copytree(starter, tmp_path / "axpy"))
    assert_examples_run("performance.md", capsys)
    command = blocks(read_page("performance.md"), "sh")[1].splitlines()[-1]
    assert main(shlex.split(command)[1:]) == 0
