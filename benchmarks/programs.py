"""Time whole programs unchanged and under the switch, and check that their results agree.

workloads/__init__.py lists them. They need a GPU, PyTorch, transformers, timm, torch-geometric,
GPyTorch, Flax, CuPy, scikit-learn and statsmodels. Processes import and warm up side by side, and
then take turns, so that only one is at work while it is timed.
"""

import argparse
import json
import multiprocessing
import os
import re
import sys
import time
import traceback
from concurrent.futures import ProcessPoolExecutor, wait
from functools import cache
from pathlib import Path
from statistics import geometric_mean, median_low

import numpy as np

import gemmlet as gl
from gemmlet._bench.clocks import BLAS_SPIN_SECONDS, in_turns
from gemmlet._bench.tables import duration
from workloads import PROGRAMS, Setting, worker
from workloads.worker import OURS, TF32, UNCHANGED

TOLERANCES = {"bfloat16": 5e-2, "float32": 1e-4, "float64": 1e-7}
MEAN_BAR = 1.9  # for the geometric mean of each kind of program

# These modules' modes share a process, since two processes can differ by more than a bar's margin.
# Any other has a process for each mode, as JAX and torch.compile keep what they first ran.
SHARED = {"language", "on_torch", "graphs"}
ON_HOST = {"on_numpy", "estimators"}


@cache
def process(module, mode):
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), worker.begin, (mode,))


def modes_of(program):
    return [UNCHANGED, OURS, TF32] if program.is_weighed else [UNCHANGED, OURS]


def submit(program, mode, function, *arguments):
    lasting = None if program.module in SHARED else mode
    return process(program.module, lasting).submit(function, program, *arguments)


def passing(program, mode):
    """The mode that its process must enter for each call."""
    return mode if program.module in SHARED else None


def start(program, setting):
    """The futures of its set-up. A host's slow step is warmed up at a smaller size."""
    futures = {}
    for mode in OURS, *(x for x in modes_of(program) if x != OURS):
        is_slow = mode != OURS and program.module in ON_HOST
        options = passing(program, mode), is_slow, mode == OURS
        futures[mode] = submit(program, mode, worker.prepare, setting, *options)
    if program.is_weighed:
        futures["exact"] = submit(program, UNCHANGED, worker.exact_result, setting)
    return futures


def difference(found, expected):
    return float(np.linalg.norm(found - expected) / np.linalg.norm(expected))


def measure(program, futures, rounds, seconds):
    prepared, results = {name: x.result() for name, x in futures.items()}, {}

    def turn(mode):
        if program.module in ON_HOST:
            time.sleep(BLAS_SPIN_SECONDS)
        options = passing(program, mode), program.module in SHARED
        seconds, results[mode] = submit(program, mode, worker.turn, *options).result()
        return [seconds]

    patience = 3 if program.bar < 1 else 1  # a host's noise is larger than such a bar's margin
    begun = time.monotonic()
    samples = in_turns(modes_of(program), turn, 1)
    rounds = max(rounds, int(patience * seconds / (time.monotonic() - begun)))
    for mode, more in in_turns(reversed(samples), turn, rounds - 1).items():
        samples[mode] += more
    wait([submit(program, mode, worker.release) for mode in modes_of(program)])
    times = {mode: median_low(x) for mode, x in samples.items()}
    row = {
        "samples": samples,
        "seconds": times,
        "speed": times[UNCHANGED] / times[OURS],
        "difference": difference(results[OURS], results[UNCHANGED]),
        "report": prepared[OURS],
    }
    if program.is_weighed:
        row["errors"] = {mode: difference(x, prepared["exact"]) for mode, x in results.items()}
    return row


def faults(program, row):
    if not row["difference"] <= (program.tolerance or TOLERANCES[program.dtype]):
        yield "DISAGREES"
    if "errors" in row and row["errors"][OURS] > 2 * row["errors"][UNCHANGED]:
        yield "LESS ACCURATE"
    if row["speed"] < program.bar:
        yield f"MISSED {program.bar}x"


def run(options):
    """Returns the results, and whether every program ran, agreed and met its bar."""
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    setting, begun = Setting(options.device, options.shrink), time.monotonic()
    chosen = dict.fromkeys(p for only in options.only for p in PROGRAMS if re.search(only, p.name))
    started = {program: start(program, setting) for program in chosen}
    saved, is_good = {"card": gl.device_info(options.device).name, "programs": {}}, True
    wait([future for futures in started.values() for future in futures.values()])
    print(f"{saved['card']}, set up in {time.monotonic() - begun:.0f} s", flush=True)
    for program, futures in started.items():
        try:
            row = measure(program, futures, options.rounds, options.seconds)
        except Exception:
            is_good = False
            print(f"{program.name} FAILED\n{traceback.format_exc()}", flush=True)
            continue
        saved["programs"][program.name] = row
        found = [x for x in faults(program, row) if options.shrink == 1 or "MISSED" not in x]
        is_good &= not found
        figures = f"{duration(row['seconds'][UNCHANGED]):>9}{row['speed']:8.2f}x"
        print(f"{program.name:50}{figures}{row['difference']:8.0e}", *found, flush=True)
        if options.json:
            options.json.write_text(json.dumps(saved, indent=1))
    if chosen.keys() == set(PROGRAMS) and options.shrink == 1:
        for title, rows in kinds(saved):
            if mean_speed(rows) < MEAN_BAR:
                is_good = False
                print(f"{title} MISSED {MEAN_BAR}x")
    return saved, is_good


def kinds(saved):
    """The rows of the models and estimators, and those of the single routines."""
    for title, is_routine in ("models and estimators", False), ("single routines", True):
        names = [p.name for p in PROGRAMS if p.is_routine == is_routine]
        if rows := {x: saved["programs"][x] for x in names if x in saved["programs"]}:
            yield title, rows


def mean_speed(rows):
    return geometric_mean(row["speed"] for row in rows.values())


def mean_of(rows):
    return f"geometric mean of {len(rows)}: {mean_speed(rows):.2f}x"


def speed_of(row):
    return f"{row['speed']:.{2 if row['speed'] < 9.995 else 1}f}x"


def error(value):
    return f"{value:.0e}".replace("e-0", "e-") if value else "0"


def markdown(saved):
    """The lines of a table for each kind of program, and of one that compares with TF32."""
    types = {p.name: p.dtype for p in PROGRAMS}
    for title, rows in kinds(saved):
        yield f"| {title.capitalize()} | Precision | Time unchanged | Speed | Difference |"
        yield "|---|---|--:|--:|--:|"
        for name, row in rows.items():
            cells = duration(row["seconds"][UNCHANGED]), speed_of(row), error(row["difference"])
            yield f"| {' | '.join((name, types[name], *cells))} |"
        yield f"| **Geometric mean of {len(rows)}** | | | **{mean_speed(rows):.2f}x** | |\n"
    yield "| Program | Error unchanged | Error with gemmlet | Error with TF32 | Speed with TF32 |"
    yield "|---|--:|--:|--:|--:|"
    for name, row in saved["programs"].items():
        if "errors" in row:
            errors = " | ".join(error(row["errors"][mode]) for mode in (UNCHANGED, OURS, TF32))
            yield f"| {name} | {errors} | {row['seconds'][UNCHANGED] / row['seconds'][TF32]:.2f}x |"


def draw(saved, path):
    from gemmlet._bench.chart import BLUE, Bar, draw_bars, new_figure

    panels = dict(kinds(saved))
    heights = [len(rows) + 1 for rows in panels.values()]
    speeds = [row["speed"] for row in saved["programs"].values()]
    figure = new_figure(0.8 + 0.24 * sum(heights))
    grid = figure.subplots(len(panels), sharex=True, squeeze=False, height_ratios=heights)
    for axes, (title, rows) in zip(grid[:, 0], panels.items(), strict=True):
        bars = [(name, [Bar(x["speed"], speed_of(x), BLUE)]) for name, x in rows.items()]
        draw_bars(axes, bars, 1)
        axes.set_title(f"{title.capitalize()}; {mean_of(rows)}", loc="left")
        axes.spines["bottom"].set_visible(False)
    axes.set(xlim=(min(*speeds, 1) / 1.1, max(speeds) * 1.6))
    axes.set_xlabel("speed under the switch (log scale)")
    title = f"Unchanged programs on {saved['card']}; {mean_of(saved['programs'])}"
    figure.suptitle(title, weight="bold")
    figure.savefig(path)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--only", nargs="+", default=[""], metavar="REGEX", help="names to match, in this order"
    )
    parser.add_argument("--rounds", type=int, default=2, help="the least turns that a mode has")
    parser.add_argument("--seconds", type=float, default=0.6, help="add turns to fill this long")
    parser.add_argument("--device", default="cuda", help="of PyTorch's programs")
    parser.add_argument("--shrink", type=int, default=1, help="divide sizes by this, as a trial")
    parser.add_argument("--json", type=Path, metavar="FILE", help="save the results and reports")
    parser.add_argument("--load", type=Path, metavar="FILE", help="use saved results instead")
    parser.add_argument("--plot", type=Path, metavar="FILE", help="draw a chart")
    parser.add_argument("--markdown", type=Path, metavar="FILE", help="write tables")
    options = parser.parse_args()
    saved, is_good = (json.loads(options.load.read_text()), True) if options.load else run(options)
    if saved["programs"]:
        for title, rows in *kinds(saved), ("all", saved["programs"]):
            print(f"{title}, {mean_of(rows)}")
    if options.plot:
        draw(saved, options.plot)
    if options.markdown:
        options.markdown.write_text("\n".join(markdown(saved)) + "\n")
    return int(not is_good)


if __name__ == "__main__":
    sys.exit(main())
