"""The options and the loop that `python -m gemmlet bench` and benchmarks/run.py share."""

import argparse
import math
import re
import time
from collections.abc import Sequence
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

import gemmlet as gl

from . import tables
from .peers import optional
from .results import Report
from .runner import DeviceLost, Section, library_versions, run

_SAVE_SECONDS = 2


def _output(text: str) -> Path:
    path = Path(text)
    if path.is_dir() or not path.parent.is_dir():
        raise argparse.ArgumentTypeError(f"'{text}' is not a file in a folder that exists")
    return path


def _picture(text: str) -> Path:
    if not find_spec("matplotlib"):
        raise argparse.ArgumentTypeError('needs Matplotlib: pip install "gemmlet[plot]"')
    if not text.lower().endswith((".png", ".svg", ".pdf")):
        raise argparse.ArgumentTypeError(f"'{text}' must end in .png, .svg or .pdf")
    return _output(text)


def _saved(text: str) -> Path:
    try:
        Report.load([Path(text)])
    except (OSError, ValueError, LookupError, TypeError) as error:
        raise argparse.ArgumentTypeError(f"'{text}' is not a saved report: {error}") from error
    return Path(text)


def _pattern(text: str) -> re.Pattern[str]:
    try:
        return re.compile(text)
    except re.error as error:
        raise argparse.ArgumentTypeError(
            f"'{text}' is not a regular expression: {error}"
        ) from error


def _factor(text: str) -> float:
    if not 0 < float(text) < math.inf:
        raise argparse.ArgumentTypeError(f"'{text}' is not a positive number")
    return float(text)


def add_options(parser: argparse.ArgumentParser) -> None:
    option = parser.add_argument
    option("--plot", type=_picture, metavar="FILE", help="draw a chart (.png, .svg or .pdf)")
    option("--json", type=_output, metavar="FILE", help="save the results")
    option("--markdown", type=_output, metavar="FILE", help="write the results as tables")
    option("--only", type=_pattern, default="", metavar="REGEX", help="rows whose name matches")
    option("--effort", type=_factor, default=1.0, metavar="X", help="time each row X times as long")
    option("--seconds", type=_factor, default=math.inf, help="start no row after so long")
    option("--resume", action="store_true", help="skip the rows that the --json file already has")
    option(
        "--load",
        type=_saved,
        nargs="+",
        metavar="FILE",
        help="measure nothing: present saved results, later files replacing rows of earlier ones",
    )


def measure(
    sections: Sequence[Section],
    report: Report,
    effort: float = 1.0,
    path: Path | None = None,
    seconds: float = math.inf,
) -> None:
    """Add results to `report`, printing them as they come and keeping `path` up to date."""
    tqdm = optional("tqdm")
    total = sum(len(section.rows) for section in sections)
    progress = tqdm and tqdm.tqdm(total=total, unit="row", leave=False, disable=None)

    def show(text: str) -> None:
        if tqdm:
            progress.clear()
        print(text, flush=True)

    def save() -> None:
        report.versions |= library_versions()
        report.cpu_threads = gl.get_num_threads()
        if path:
            report.save(path)

    heading, saved_at = None, time.monotonic()
    deadline = saved_at + seconds
    try:
        for result in run(sections, effort):
            report.results.append(result)
            if heading != (heading := f"\n{result.section} ({result.hardware})"):
                show(heading)
            if not result.swept or result.verdict != "met":
                show(tables.line(result))
            if tqdm:
                progress.update()
                progress.refresh()
            if time.monotonic() - saved_at > _SAVE_SECONDS:
                save()
                saved_at = time.monotonic()
            if time.monotonic() > deadline:
                break
    except DeviceLost as error:
        show(f"Stopped: {error}. With --json, --resume carries on in a new process.")
    finally:
        if tqdm:
            progress.close()
        save()


def _selected(sections: Sequence[Section], only: re.Pattern[str], report: Report) -> list[Section]:
    done = {(result.section, result.name) for result in report.results}
    return [
        replace(
            s, rows=[r for r in s.rows if only.search(r.name) and (s.title, r.name) not in done]
        )
        for s in sections
    ]


def main(sections: Sequence[Section], options: argparse.Namespace) -> int:
    """Return the exit status: 1 if a result was wrong or a row could not run."""
    if options.load:
        report = Report.load(options.load)
        for title, results in report.sections().items():
            shown = [result for result in results if not result.swept or result.verdict != "met"]
            print(f"\n{title}", *map(tables.line, shown), sep="\n")
        if options.json:
            report.save(options.json)
    else:
        resumed = options.resume and options.json and options.json.exists()
        report = Report.load([options.json] if resumed else [])
        measure(
            _selected(sections, options.only, report),
            report,
            options.effort,
            options.json,
            options.seconds,
        )
    if not report.results:
        raise SystemExit("No row was selected.")

    for title, results in report.sections().items():
        if results[0].swept:
            print(f"\n{title}", *tables.sweep_summary(results), *tables.worst(results), sep="\n")
    print(f"\n{tables.tally(report.results)}")
    if options.markdown:
        options.markdown.write_text(tables.markdown(report), encoding="utf-8")
    if options.plot:
        from .chart import draw

        draw(report, options.plot)
    return int(any(result.failure for result in report.results))
