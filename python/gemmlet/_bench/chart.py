"""One picture of a report: gemmlet's speed as a multiple of the fastest peer's, row by row."""

from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

from .results import OURS, Report, Result
from .tables import duration, ratio

_FASTER, _SLOWER, _FAINT = "#2a7ab0", "#c8553d", "#666666"
_TICKS = (0.01, 0.03, 0.1, 0.2, 0.5, 1, 2, 5, 10, 20, 50, 100, 300, 1000)


def _panels(report: Report) -> dict[str, list[tuple[Result, str]]]:
    """By hardware, the rows marked for the chart (else all), each with its fastest peer."""
    marked = [result for result in report.results if result.charted]
    panels: dict[str, list[tuple[Result, str]]] = {}
    for result in marked or report.results:
        if peer := result.fastest():
            panels.setdefault(result.hardware, []).append((result, peer))
    return panels


def draw(report: Report, path: Path) -> None:
    panels = _panels(report)
    if not panels:
        raise SystemExit("Nothing to plot: no row was timed beside a peer.")
    heights = [len(rows) + 1 for rows in panels.values()]
    speeds = [result.speed(peer) for rows in panels.values() for result, peer in rows]
    left, right = min(*speeds, 1) / 1.15, max(*speeds, 2) * 2

    figure = Figure(figsize=(10, 0.8 + 0.3 * sum(heights)), dpi=130, layout="constrained")
    grid = figure.subplots(len(panels), sharex=True, squeeze=False, height_ratios=heights)
    for axes, (hardware, rows) in zip(grid[:, 0], panels.items(), strict=True):
        for y, (result, peer) in enumerate(rows):
            speed = result.speed(peer)
            axes.barh(y, speed - 1, left=1, height=0.7, color=_FASTER if speed >= 1 else _SLOWER)
            axes.text(max(speed, 1) * 1.04, y, ratio(peer, speed), va="center", weight="bold")
            times = f"{duration(result.seconds[OURS])}; {peer} {duration(result.seconds[peer])}"
            axes.text(
                1.01, y, times, va="center", color=_FAINT, transform=axes.get_yaxis_transform()
            )
        axes.set_title(f"gemmlet on {hardware}", loc="left", weight="bold")
        axes.set_yticks(range(len(rows)), [result.name for result, _ in rows])
        axes.set_ylim(len(rows) - 0.4, -0.6)
        axes.axvline(1, color="black", linewidth=0.8)
        axes.spines[["top", "right", "left"]].set_visible(False)
        axes.tick_params(axis="y", length=0)

    axes.set_xscale("log")
    axes.set_xticks(_TICKS, [f"{tick:g}x" for tick in _TICKS])
    axes.xaxis.set_minor_locator(NullLocator())
    axes.set_xlim(left, right)
    axes.set_xlabel("speed as a multiple of the fastest peer's")
    figure.savefig(path)
