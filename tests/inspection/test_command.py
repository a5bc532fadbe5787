import json
import os
import signal
import threading
import time

import pytest

from manuals import assert_examples_run
from shaderloom.build import build_project

BOTH = ("--gpu", "adreno-740", "--gpu", "apple-m1")


def assert_no_child(gpu):
    for pid in gpu.with_suffix(".pids").read_text().split():
        with pytest.raises(ProcessLookupError):
            os.kill(int(pid), 0)


def test_the_current_device_compiles_each_variant_as_calls_specialize_it(project, inspect):
    status, lines, _ = inspect(project, "--variant", "rows", "--variant", "pl*", "--json")
    (device,) = json.loads("".join(lines))["devices"]
    assert (status, device["gpu"], bool(device["driver"])) == (0, None, True)
    results = [each for each in device["results"] if not each["repeats"]]
    assert all(each["status"] == "compiled" and each["seconds"] > 0 for each in results)
    assert [(each["variant"], *each["constants"].values()) for each in results] == [
        ("rows", 5, True, False),
        ("rows", 64, True, False),
        ("rows", 64, True, True),
        ("rows", 64, False, False),
        ("plain", 2, False, False),
    ]
    if not results[0]["statistics"]:
        assert [each["shared_bytes"] for each in results] == [20, 256, 256, 256, 8]
        assert {each["spills"] for each in results} == {None}


def test_one_device_has_a_column_for_each_figure(project, fake_gpu, inspect, tmp_path):
    fake_gpu("adreno-740")
    built = build_project(project, tmp_path / "out").out
    status, lines, _ = inspect(built, "--gpu", "adreno-740", "--fail-on-spill")
    assert status == 0
    assert "9 0 ? 8 ? 0.25 s plain default constants" in lines
    assert "9 0 ? 20 ? 0.25 s rows x: 7x5, bias: 5" in lines
    assert "wide on adreno-740: The device lacks shaderInt64." in lines
    assert any("spills are not timings" in line for line in lines)


def test_several_gpus_share_a_table_and_a_spill_fails(project, fake_gpu, inspect):
    fake_gpu("adreno-740", plain={"Registers used": 48, "STP Count": 337})
    fake_gpu("apple-m1", "shaderInt64", wide={"GPRs": 20, "Spills": 0, "Scratch": 64})
    status, lines, errors = inspect(project, *BOTH)
    assert (status, errors) == (0, "")
    assert "adreno-740 apple-m1 variant call" in lines
    assert "48/337!/0.2s 9/0/0.2s plain default constants" in lines

    status, lines, errors = inspect(project, *BOTH, "--variant", "[pw]*", "--fail-on-spill")
    assert status == 1
    assert "plain [default constants] on adreno-740: 337 spills." in errors

    status, lines, errors = inspect(project, *BOTH, "--variant", "wide", "--fail-on-spill")
    assert "unsupported 20/64B!/0.2s wide default constants" in lines
    assert status == 1
    assert errors == "error: wide [default constants] on apple-m1: 64 bytes of scratch.\n"


def test_a_driver_that_reports_no_spills_cannot_pass(project, fake_gpu, inspect):
    fake_gpu("apple-m1", default={"Number of GPRs": 12})
    status, lines, errors = inspect(project, "--gpu", "apple-m1", "--fail-on-spill")
    assert "12 ? ? 8 ? 0.25 s plain default constants" in lines
    assert status == 1
    assert "reports neither spills nor scratch" in errors


@pytest.mark.parametrize(
    ("answer", "cell", "reason"),
    [
        ("crash", "crashed", "status 134. It said: Assertion `ra' failed."),
        ("hang", "timed out", "had not finished after 1 s"),
    ],
)
def test_a_crash_or_a_hang_costs_one_cell(project, fake_gpu, inspect, answer, cell, reason):
    gpu = fake_gpu("adreno-740", rows=answer)
    fake_gpu("apple-m1")
    timeout = 1 if answer == "hang" else 60
    calls = ("--call", "7x5", "--call", "default")
    status, lines, errors = inspect(project, *BOTH, *calls, "--timeout", timeout)
    assert status == 1
    assert any(line.startswith(cell) and line.endswith("rows x: 7x5, bias: 5") for line in lines)
    assert "9/0/0.2s 9/0/0.2s plain default constants" in lines
    assert reason in errors
    assert_no_child(gpu)


def test_a_gpu_that_does_not_open_costs_its_column(project, fake_gpu, inspect):
    fake_gpu("adreno-740", opens=False)
    fake_gpu("apple-m1")
    status, lines, errors = inspect(project, *BOTH, "--variant", "plain")
    assert status == 1
    assert "no device 9/0/0.2s plain default constants" in lines
    assert "adreno-740 did not open." in errors
    assert "No such driver." in errors


def test_a_call_beyond_the_shared_memory_fails(project, fake_gpu, inspect):
    fake_gpu("apple-m1", shared=128)
    status, _, errors = inspect(project, "--gpu", "apple-m1", "--variant", "rows")
    assert status == 1
    assert "It takes 256 bytes of shared memory, of 128 at most." in errors


def test_ctrl_c_leaves_no_child(project, fake_gpu, inspect):
    gpu = fake_gpu("adreno-740", plain="hang")

    def interrupt():
        deadline = time.monotonic() + 30
        while time.monotonic() < deadline:
            if gpu.with_suffix(".hangs").exists():
                signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
                return
            time.sleep(0.01)

    # A test run in the background inherits an ignored SIGINT.
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        threading.Thread(target=interrupt, daemon=True).start()
        assert inspect(project, "--gpu", "adreno-740", "--variant", "plain")[0] == 130
    finally:
        signal.signal(signal.SIGINT, inherited)
    assert_no_child(gpu)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("--gpu", "adreno740"), "Did you mean 'adreno-740'?"),
        (("--variant", "row"), "No family or variant matches 'row'. Did you mean 'rows'?"),
        (("--gpu", "apple-m1", "--call", "9x9"), "No call of the chosen variants contains '9x9'"),
        (("--timeout", "0"), "--timeout takes seconds"),
    ],
)
def test_bad_arguments_are_named(project, fake_gpu, inspect, arguments, message):
    fake_gpu("apple-m1")
    status, _, errors = inspect(project, *arguments)
    assert status == 1
    assert message in errors


def test_the_manual(capsys):
    assert_examples_run("inspect.md", capsys)
