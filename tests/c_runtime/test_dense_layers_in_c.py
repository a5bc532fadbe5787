"""Distances, col2im, antialiasing, volumes and bit views export at dynamic sizes."""

import numpy as np
import pytest

import shaderloom as sl
from c_peer import normal

ops = sl.ops
pytestmark = pytest.mark.exhaustive


@pytest.mark.parametrize("narrow", [False, True])
def test_every_size_gives_python_s_bits(request, export_pair, narrow):
    device = request.getfixturevalue("narrow_device" if narrow else "device")
    on = request.getfixturevalue("narrow_c_device" if narrow else "c_device")
    with sl.Graph(device) as graph:
        rows = graph.symbol("rows", min=2, max=2100)
        x = graph.input("x", (1, 2, rows, 4))
        whole, filters = (x * 100).to("int32"), graph.constant(normal(1, 2, 2, 3, 2))
        results = (
            ops.interpolate(x, (3, 5), mode="bicubic", antialias=True),
            ops.interpolate(x, scale_factor=0.6, mode="bilinear", antialias=True),
            ops.avg_pool3d(x, 2),
            ops.adaptive_max_pool3d(x, (1, 3, 2)),
            ops.conv_transpose3d(x, filters, stride=2),
            ops.fold(x[0].transpose(1, 2), (2, rows + 1), 2),
            ops.cdist(x, x[:, :, :2]),
            ops.pdist(x[0, 0, :40], 1),
            whole.transpose(2, 3) @ whole,
            x.view("bfloat16"),
        )
        pair = export_pair(graph.compile(results), on=on)
    for size in (2, 3, 33, 2100):
        array = normal(1, 2, size, 4)
        assert np.array_equal(pair.agree(array)[-1].view(np.float32), array)
