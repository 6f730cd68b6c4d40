"""Results as text for a terminal, and as Markdown tables."""

import math
from collections.abc import Iterator, Sequence
from statistics import median

from .results import LIMITS, OURS, Report, Result


def _figure(value: float) -> str:
    return f"{value:.0f}" if value >= 99.95 else f"{value:#.3g}"


def duration(seconds: float) -> str:
    if seconds < 0.01:
        return f"{_figure(seconds * 1e6)} µs"
    return f"{_figure(seconds * 1e3)} ms"


def ratio(contender: str, speed: float) -> str:
    return f"{speed:.0%}" if contender in LIMITS else f"{_figure(speed)}x"


def _rate(result: Result) -> str:
    amount, unit = (result.flops, "FLOP/s") if result.flops else (result.nbytes, "B/s")
    if not amount:
        return ""
    rate = amount / result.seconds[OURS]
    return f"{_figure(rate / 1e12)} T{unit}" if rate >= 1e12 else f"{_figure(rate / 1e9)} G{unit}"


def _comparisons(result: Result) -> str:
    comparisons = "; ".join(
        f"{ratio(name, result.speed(name))} of {name}"
        if name in LIMITS
        else f"{ratio(name, result.speed(name))} {name} ({duration(seconds)})"
        for name, seconds in result.seconds.items()
        if name != OURS
    )
    return comparisons + ("; unreliable: the machine was busy" if result.busy else "")


def _bars(result: Result) -> str:
    return ", ".join(
        f"{bar:.0%} of {name}" if name in LIMITS else f"{bar:.3g}x {name or 'the fastest'}"
        for name, bar in result.bars.items()
    )


def line(result: Result) -> str:
    text = f"{result.name:42} {result.kernel:9} "
    if result.failure:
        return f"{text}FAILED: {result.failure}"
    text += f"{duration(result.seconds[OURS]):>8} {_rate(result):>12}  {_comparisons(result)}"
    if result.verdict in ("MISSED", "unjudged"):
        text += f"  {result.verdict}: {_bars(result)}"
    return "\n    ".join([text.rstrip(), *result.notes])


def sweep_summary(results: Sequence[Result]) -> Iterator[str]:
    """For each contender, gemmlet's median and worst speed beside it."""
    for name in dict.fromkeys(name for r in results for name in r.seconds if name != OURS):
        speeds = {r.name: r.speed(name) for r in results if name in r.seconds}
        worst = min(speeds, key=speeds.__getitem__)
        yield (
            f"Against {name}, over {len(speeds)} shapes: median "
            f"{ratio(name, median(speeds.values()))}, worst {ratio(name, speeds[worst])} ({worst})."
        )


def worst(results: Sequence[Result], count: int = 20) -> list[str]:
    """The rows that failed or missed a bar, from the slowest beside its fastest peer."""

    def speed(result: Result) -> float:
        peer = result.fastest()
        return 0 if result.failure else result.speed(peer) if peer else math.inf

    missed = [result for result in results if result.verdict in ("MISSED", "FAILED")]
    return [line(result) for result in sorted(missed, key=speed)[:count]]


def tally(results: Sequence[Result]) -> str:
    verdicts = [result.verdict for result in results]
    counts = {
        "met their bars": verdicts.count("met"),
        "missed": verdicts.count("MISSED"),
        "lacked the peer that a bar names": verdicts.count("unjudged"),
        "FAILED": verdicts.count("FAILED"),
    }
    right = f"{len(results) - counts['FAILED']} of {len(results)} results are right"
    return ", ".join([right, *(f"{count} {what}" for what, count in counts.items() if count)]) + "."


def _markdown_table(results: Sequence[Result]) -> Iterator[str]:
    yield "| Work | Kernel | Time | Rate | Speed beside others (their time) | Bar | |"
    yield "|---|---|--:|--:|---|---|---|"
    for r in results:
        measured = ["", "", r.failure]
        if not r.failure:
            measured = [duration(r.seconds[OURS]), _rate(r), _comparisons(r)]
        yield f"| {' | '.join([r.name, r.kernel, *measured, _bars(r), r.verdict.lower()])} |"
    yield ""


def markdown(report: Report) -> str:
    versions = ", ".join(f"{name} {version}" for name, version in report.versions.items())
    lines = [f"Measured with {versions}.", ""]
    for title, results in report.sections().items():
        lines += [f"### {title}", ""]
        if results[0].swept:
            lines += [f"- {sentence}" for sentence in (*sweep_summary(results), tally(results))]
            lines += [""]
            results = [result for result in results if result.verdict in ("MISSED", "FAILED")]
        if results:
            lines += _markdown_table(results)
    return "\n".join(lines)
