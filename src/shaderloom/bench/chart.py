"""A chart of the ratios: a bar for each case and peer, from parity, on a logarithmic axis."""

import io
import math
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from shaderloom.bench.results import PeerResult, Report
from shaderloom.core.errors import ArgumentError, UnsupportedError

_KINDS = {
    True: ("target met", "#2a7fb8"),
    False: ("target missed", "#d9622b"),
    None: ("no target", "#a9b0b8"),
}
_ROWS_PER_PANEL = 50
_ROW_INCHES = 0.21

_Row = tuple[str, float, PeerResult]


def check_chart(path: Path) -> None:
    """Refuse, before anything is measured, a chart that could not be drawn."""
    if path.suffix.lower() not in (".svg", ".png"):
        raise ArgumentError(f"A chart is a .svg or a .png file, and this is {path}.")
    if find_spec("matplotlib") is None:
        raise UnsupportedError("A chart needs matplotlib. Install shaderloom[bench].")


def draw_chart(report: Report, path: Path) -> bytes:
    """Return the chart in the format that the suffix of `path` names."""
    from matplotlib import rc_context
    from matplotlib.figure import Figure
    from matplotlib.lines import Line2D
    from matplotlib.patches import Patch

    rows = [
        (f"{result.name} vs {peer.name}", peer.ratio, peer)
        for result in report.results
        for peer in result.peers
        if peer.ratio
    ]
    if not rows:
        raise ArgumentError("No benchmark has a ratio, so there is no chart to draw.")
    panels = math.ceil(len(rows) / _ROWS_PER_PANEL)
    height = math.ceil(len(rows) / panels)
    marks = [1.0, *(mark for _, ratio, peer in rows for mark in (ratio, peer.target) if mark)]
    margin = max(1.25, (max(marks) / min(marks)) ** 0.18)

    # The salt and the missing date make the same figures give the same file.
    style = {"font.size": 8, "svg.fonttype": "none", "svg.hashsalt": "shaderloom"}
    with rc_context(style | {"text.parse_math": False}):
        size = max(9, 7 * panels), 1.4 + _ROW_INCHES * height
        figure = Figure(figsize=size, layout="constrained")
        for index, axes in enumerate(figure.subplots(1, panels, squeeze=False)[0]):
            _draw_panel(axes, rows[index * height : (index + 1) * height])
            axes.set(xlim=(min(marks) / margin, max(marks) * margin), ylim=(height - 0.4, -0.6))
        figure.suptitle(f"shaderloom's speed over its peers'\n{report.title}", fontsize=9)
        shown = {peer.met for _, _, peer in rows}
        keys: list[Any] = [
            Patch(label=text, color=ink) for met, (text, ink) in _KINDS.items() if met in shown
        ]
        if shown != {None}:
            keys.append(Line2D([], [], color="black", marker="|", linestyle="", label="target"))
        figure.legend(handles=keys, loc="outside lower center", ncols=len(keys), frameon=False)
        image = io.BytesIO()
        figure.savefig(image, format=path.suffix[1:].lower(), dpi=130, metadata={"Date": None})
    return image.getvalue()


def _draw_panel(axes: Any, rows: list[_Row]) -> None:
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter(lambda ratio, _: f"{ratio:.3g}x")
    axes.set_xlabel("faster to the right")
    axes.set_yticks(range(len(rows)), [label for label, _, _ in rows])
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    axes.grid(axis="x", color="#e6e8eb")
    axes.set_axisbelow(True)
    axes.axvline(1, color="#555555", linewidth=0.8)
    for position, (_, ratio, peer) in enumerate(rows):
        axes.barh(position, ratio - 1, left=1, height=0.68, color=_KINDS[peer.met][1])
        if peer.target:
            axes.plot(peer.target, position, "k|", markersize=10)
        beside = {"xytext": (3, 0), "textcoords": "offset points", "va": "center"}
        axes.annotate(f"{ratio:.2f}", (max(1, ratio, peer.target or 1), position), **beside)
