"""`debugPrintfEXT` prints on a checked device, and is harmless on any other."""

import pytest

from shaderloom.instrumentation.printing import formatted
from shaderloom.testing.validation import open_device

BODIES = {
    "types": r"""
        void main() {
            y[I] = x[I];
            if (I != 3) return;
            debugPrintfEXT("start");
            debugPrintfEXT("%u: %d %.2f 100%% %x %d\n", I, k, x[I] / 2.0, 255u, I == 3);
            debugPrintfEXT("%1.1v3f and %v2i", vec3(x[1], 2.5, -1.0), ivec2(k, 7));
        }
    """,
    "flood": 'void main() { for (int n = 0; n < k; n++) debugPrintfEXT("%d", n); }',
}
PRINTED = "start\n3: -4 1.50 100% ff 1\n1.0, 2.5, -1.0 and -4, 7\n"


@pytest.fixture(scope="module")
def kernels(build_kernels):
    return build_kernels(BODIES)


def test_it_prints_once(checked, kernels, capsys):
    kernels.run(checked, "types", -4)
    checked.wait()
    assert capsys.readouterr().out == PRINTED


def test_a_plain_device_runs_it_silently(device, kernels, capsys):
    assert kernels.run(device, "types")[3] == 3
    assert not capsys.readouterr().out


def test_closing_prints_the_rest(kernels, capsys):
    with open_device(checked=True) as device:
        x, y = device.tensor([0.0, 1.0, 2.0, 3.0] * 16), device.empty(64)
        device.dispatch(kernels.registry.lookup("types"), 1, x=x, y=y, k=-4)
    assert capsys.readouterr().out == PRINTED


def test_a_full_log_says_so_and_recovers(checked, kernels, capsys):
    kernels.run(checked, "flood", 2000)
    *lines, last = capsys.readouterr().out.splitlines()
    assert "dropped" in last
    assert len(lines) == (2**18 - 1) // 3
    kernels.run(checked, "flood", 1)
    assert capsys.readouterr().out == "0\n" * 64


def test_formats_that_do_not_match_their_arguments():
    one_and_a_half = 0x3FC00000
    assert formatted("%d %f %s %u", ["<f", "<i"], [one_and_a_half, 2]) == "1.5 2.000000 %s %u"
    assert formatted("%.0flops", ["<f"], [one_and_a_half]) == "2lops"
    assert formatted("%lu %ul %d", ["<Q", "<Q", "<I"], [0, 1, 5, 0, 2**32 - 1]) == f"{2**32} 5 -1"
