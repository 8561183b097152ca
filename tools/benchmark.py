#!/usr/bin/env python3
"""Times `runecoral bench` and LiteRT in turn on a folder of models, and prints a Markdown table.

    pip install ai-edge-litert==2.4.1
    cargo build --release
    tools/benchmark.py MODELS [--only REGEX] [--threads N] [--load] [--memory] [--baseline COMMAND] [--programs]

MODELS holds .tflite files, or case folders with model.tflite, case.json and input_N.npy. LiteRT runs its default
XNNPACK path and only `invoke()` is timed; runecoral is timed over whole `infer` calls, copies included. Each figure is
the median of a round of calls, from the quietest round. A ratio above 1 means that runecoral is faster.
"""

import argparse
import json
import multiprocessing
import os
import platform
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from ai_edge_litert.interpreter import Interpreter


@dataclass
class Case:
    name: str
    model: Path
    inputs: list[Path] = field(default_factory=list)
    tier: int | None = None
    compiled: Path | None = None


@dataclass
class Result:
    case: Case
    quantized: bool
    multiply_adds: int
    isa: str
    ours: float
    theirs: float
    baseline: float | None
    extras: list[str]

    @property
    def ratio(self) -> float:
        return self.theirs / self.ours


GROUPS: dict[str, Callable[[Result], bool]] = {
    "Quantized tier 1": lambda r: r.case.tier == 1 and r.quantized,
    "Quantized, above 100 M multiply-adds": lambda r: r.quantized and r.multiply_adds > 100e6,
    "Float tier 1, without sine": lambda r: r.case.tier == 1 and not r.quantized and r.case.name != "sine",
    "Tier 2, LiteRT over 0.1 ms": lambda r: r.case.tier == 2 and r.theirs > 0.1,
    "All": lambda _: True,
}


def find_cases(folder: Path) -> list[Case]:
    cases = [Case(path.stem, path) for path in folder.glob("*.tflite")]
    for model in folder.glob("*/model.tflite"):
        inputs = sorted(model.parent.glob("input_*.npy"), key=lambda path: int(path.stem.removeprefix("input_")))
        description = model.with_name("case.json")
        tier = json.loads(description.read_text()).get("tier") if description.exists() else None
        cases.append(Case(model.parent.name, model, inputs, tier))
    return sorted(cases, key=lambda case: case.name)


def with_programs(cases: list[Case]) -> list[Case]:
    """The cases that are the twin of a compiled model, which runecoral then runs in their place."""
    paired = [replace(case, compiled=case.model.with_stem(f"{case.model.stem}_edgetpu")) for case in cases]
    return [case for case in paired if case.compiled and case.compiled.exists()]


def litert_inputs(case: Case) -> list[Any]:
    if case.inputs:
        return [np.load(path) for path in case.inputs]
    rng = np.random.default_rng(0)
    slots = Interpreter(model_path=str(case.model)).get_input_details()
    # Wide integers are usually indices, so they stay small, as in `runecoral bench`.
    spans = [256 if np.dtype(slot["dtype"]).itemsize == 1 else 1 for slot in slots]
    return [(rng.random(s["shape"]) * span).astype(s["dtype"]) for s, span in zip(slots, spans, strict=True)]


def start_litert(case: Case, inputs: list[Any], threads: int) -> Interpreter:
    """An interpreter that has run once."""
    interpreter = Interpreter(model_path=str(case.model), num_threads=threads)
    slots = interpreter.get_input_details()
    for slot, value in zip(slots, inputs, strict=True):
        if tuple(slot["shape"]) != value.shape:
            interpreter.resize_tensor_input(slot["index"], value.shape)
    interpreter.allocate_tensors()
    for slot, value in zip(slots, inputs, strict=True):
        interpreter.set_tensor(slot["index"], value)
    interpreter.invoke()
    return interpreter


def milliseconds(call: Callable[[], object]) -> float:
    started = time.perf_counter()
    call()
    return (time.perf_counter() - started) * 1000


def litert_load_ms(case: Case, threads: int) -> float:
    inputs = [np.load(path) for path in case.inputs] or litert_inputs(case)
    kept = []  # Dropping the interpreter is no part of loading it.
    return milliseconds(lambda: kept.append(start_litert(case, inputs, threads)))


def runecoral(args: argparse.Namespace, build: Path, verb: str, case: Case) -> list[str]:
    command = [str(build), verb, str(case.compiled or case.model), "--backend", "cpu", "--threads", str(args.threads)]
    command += ["--no-twin"] if case.compiled else []
    command += ["--isa", args.isa] if args.isa else []
    return command + [word for path in case.inputs for word in ("--input", str(path))]


def output_of(command: list[str]) -> str:
    finished = subprocess.run(command, capture_output=True, text=True, check=False)
    if finished.returncode:
        raise RuntimeError(finished.stderr)
    return finished.stdout


def peak_megabytes(args: argparse.Namespace, case: Case) -> float:
    """Of `runecoral run`, by GNU time: a child of this process would inherit its peak."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        saved = replace(case, inputs=[])
        for index, value in enumerate(litert_inputs(case)):
            saved.inputs.append(folder / f"input_{index}.npy")
            np.save(saved.inputs[-1], value)
        report = folder / "peak"
        run = runecoral(args, args.runecoral, "run", saved)
        output_of(["time", "-f", "%M", "-o", str(report), *run, "--output-dir", name])
        return int(report.read_text()) * 1024 / 1e6


def measure(args: argparse.Namespace, case: Case) -> Result:
    interpreter = start_litert(case, litert_inputs(case), args.threads)
    runs = min(max(int(args.seconds * 1000 / milliseconds(interpreter.invoke)), 5), 50_000)
    summarise: Callable[[list[float]], float] = min if args.statistic == "min" else statistics.median

    def bench(build: Path) -> str:
        return output_of([*runecoral(args, build, "bench", case), "--json", "--runs", str(runs)])

    reports, theirs, baselines = [], [], []
    for _ in range(args.rounds):
        reports.append(json.loads(bench(args.runecoral)))
        if args.baseline:
            baselines.append(json.loads(bench(args.baseline))[f"{args.statistic}_ms"])
        interpreter.invoke()
        theirs.append(summarise([milliseconds(interpreter.invoke) for _ in range(runs)]))
        if args.threads > 1:
            time.sleep(0.05)  # LiteRT's workers spin for a while, and would compete with ours.
    baseline = min(baselines, default=None)
    extras = [f"{baseline:.4g}"] if baseline else []
    if args.load:
        # A new process each time, as for the command: memory that was used before is quicker to touch.
        with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
            their_load = min(pool.apply(litert_load_ms, (case, args.threads)) for _ in range(args.rounds))
        our_load = min(report["load_ms"] + report["first_ms"] for report in reports)
        extras += [f"{our_load:.2f}", f"{their_load:.2f}"]
    if args.memory:
        extras.append(f"{peak_megabytes(args, case):.1f}")
    kinds = [np.dtype(tensor["dtype"]) for tensor in interpreter.get_tensor_details()]
    quantized = sum(kind.itemsize == 1 for kind in kinds) > sum(kind.kind == "f" for kind in kinds)
    ours = min(report[f"{args.statistic}_ms"] for report in reports)
    return Result(case, quantized, reports[0]["multiply_adds"], reports[0]["isa"], ours, min(theirs), baseline, extras)


def print_row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def print_header(*titles: str) -> None:
    print_row(*titles)
    print_row("---", *["---:"] * (len(titles) - 1))


def print_summary(args: argparse.Namespace, results: list[Result]) -> None:
    print()
    print_header("Group", "Models", "Geometric mean", "Lowest", *["Baseline's mean"] * bool(args.baseline))
    for title, belongs in GROUPS.items():
        if members := [result for result in results if belongs(result)]:
            worst = min(members, key=lambda result: result.ratio)
            mean = statistics.geometric_mean(result.ratio for result in members)
            cells = [f"{mean:.2f}×", f"{worst.ratio:.2f}× ({worst.case.name})"]
            if baselines := [result.theirs / result.baseline for result in members if result.baseline]:
                cells.append(f"{statistics.geometric_mean(baselines):.2f}×")
            print_row(title, len(members), *cells)
    cpuinfo = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.*)", cpuinfo.read_text()) if cpuinfo.exists() else None
    print(f"\n{named[1] if named else platform.machine()}, {results[0].isa}, threads: {args.threads}")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", type=Path)
    parser.add_argument("--runecoral", type=Path, default=Path(__file__).parents[1] / "target/release/runecoral")
    parser.add_argument("--baseline", type=Path, help="another build of the command, which takes a turn too")
    parser.add_argument("--only", default="", help="regular expression searched in a model's name")
    parser.add_argument("--tier", type=int, help="only the cases of this tier")
    parser.add_argument("--threads", type=int, default=1, help="for both runtimes")
    parser.add_argument("--isa", help="for runecoral; LiteRT always picks its best")
    parser.add_argument("--rounds", type=int, default=7, help="turns that each runtime takes")
    parser.add_argument("--seconds", type=float, default=0.2, help="rough length of a turn")
    parser.add_argument("--statistic", choices=["median", "min"], default="median", help="min suits a busy machine")
    parser.add_argument("--load", action="store_true", help="also compare load plus first inference")
    parser.add_argument("--memory", action="store_true", help="also report peak memory; needs GNU time")
    parser.add_argument("--programs", action="store_true", help="time NAME_edgetpu.tflite against NAME.tflite")
    args = parser.parse_args()
    if not os.access(args.runecoral, os.X_OK):
        parser.error(f"{args.runecoral} is missing; run `cargo build --release`")
    cases = [c for c in find_cases(args.models) if re.search(args.only, c.name) and args.tier in (None, c.tier)]
    cases = with_programs(cases) if args.programs else cases
    if not cases:
        parser.error(f"no model in {args.models} was selected")

    extras = ["Baseline ms"] * bool(args.baseline)
    extras += ["Load + first, runecoral ms", "Load + first, LiteRT ms"] * args.load + ["Peak MB"] * args.memory
    print_header("Model", "runecoral ms", "LiteRT ms", "Ratio", *extras)
    results = []
    for case in cases:
        try:
            result = measure(args, case)
        except (RuntimeError, ValueError) as error:
            print_row(case.name, "failed", "", "", *[""] * len(extras))
            print(f"{case.name}: {str(error).strip()}", file=sys.stderr)
            continue
        results.append(result)
        print_row(case.name, f"{result.ours:.4g}", f"{result.theirs:.4g}", f"{result.ratio:.2f}×", *result.extras)
    if results:
        print_summary(args, results)
    return int(len(results) < len(cases))


if __name__ == "__main__":
    sys.exit(main())
