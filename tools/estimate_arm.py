#!/usr/bin/env python3
"""Estimates the cycles of one inference on Arm cores, for runecoral and for LiteRT, and prints a Markdown table.

    apt-get install qemu-user llvm-19
    tools/arm64 cargo build --release
    tools/estimate_arm.py target/aarch64-unknown-linux-gnu/release/runecoral MODEL... [--cores a72] [--blocks N]

A MODEL is a .tflite file or a case folder, of some tens of millions of multiply-adds. Both runtimes run under QEMU,
which counts each block of instructions, and llvm-mca prices each hot block as if it were a loop. That sees no caches,
memory bandwidth or missed branches, and no overlap between blocks. QEMU also ends a block at each page, so another
build of the same code can differ by a few percent. It needs Debian 12, from whose packages it assembles an Arm Python
for LiteRT.
"""

import argparse
import hashlib
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

LITERT_VERSION = "2.4.1"
CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / f"runecoral-arm-litert-{LITERT_VERSION}"
SYSROOT = CACHE / "sysroot"
PLUGIN = CACHE / "count_blocks.so"
DEBIAN_PACKAGES = (
    "libbz2-1.0 libc6 libexpat1 libffi8 libgcc-s1 liblzma5 libpython3.11-minimal libpython3.11-stdlib libssl3 "
    "libstdc++6 python3.11-minimal zlib1g"
).split()
INVOKE_LITERT = """
import sys
from ai_edge_litert.interpreter import Interpreter
model, runs = sys.argv[1:]
interpreter = Interpreter(model, num_threads=1)
interpreter.allocate_tensors()
for _ in range(int(runs)):
    interpreter.invoke()
"""
INSTRUCTION_SIZE = 4
BRANCHES = {"b", "bl", "blr", "br", "cbnz", "cbz", "ret", "svc", "tbnz", "tbz"}
LOOP_ITERATIONS = 20
# How long `runecoral bench` warms up.
WARM_UP_MS = 50
# The share of all instructions that is priced. The rest are taken to cost the same on average.
PRICED_SHARE = 0.995

Command = Sequence[str | Path]
# How often each block ran, by its machine code in hex.
Counts = Counter[str]


@dataclass(frozen=True)
class Core:
    name: str
    llvm_model: str
    part_number: int
    extensions: str = ""


CORES = {
    "a53": Core("cortex-a53", "cortex-a53", 0xD03),
    "a72": Core("cortex-a72", "cortex-a72", 0xD08),
    # LLVM prices an A76 as an A57. Its server form, the Neoverse N1, has a model of its own.
    "a76": Core("cortex-a76", "neoverse-n1", 0xD0B, "atomics fphp asimdhp asimdrdm lrcpc dcpop asimddp"),
}


@dataclass
class Block:
    instructions: list[str]
    count: int
    cycles_each: float

    @property
    def cycles(self) -> float:
        return self.count * self.cycles_each


@dataclass
class Estimate:
    cycles: float
    hot_blocks: list[Block]


def output_of(command: Command, stdin: str = "", cwd: Path | None = None, env: dict[str, str] | None = None) -> str:
    try:
        result = subprocess.run(command, input=stdin, cwd=cwd, env=env, capture_output=True, text=True)
    except FileNotFoundError:
        sys.exit(f"{command[0]} is not installed")
    if result.returncode != 0:
        sys.exit(f"{command[0]} failed:\n{result.stderr}")
    return result.stdout


def install() -> None:
    """Unpacks Python and LiteRT for Arm into the cache, and builds the plugin last."""
    if PLUGIN.exists():
        return
    SYSROOT.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "lists/partial").mkdir(parents=True)
        settings = {
            "APT::Architecture": "arm64",
            "APT::Architectures": "arm64",
            "Dir::State::Lists": folder / "lists",
            "Dir::Cache::pkgcache": "",
            "Dir::Cache::srcpkgcache": "",
        }
        apt = ["apt-get", *(f"-o{key}={value}" for key, value in settings.items())]
        output_of([*apt, "update"])
        output_of([*apt, "download", *DEBIAN_PACKAGES], cwd=folder)
        for package in folder.glob("*.deb"):
            output_of(["dpkg", "--extract", package, SYSROOT])
    pip = [sys.executable, "-m", "pip", "install", "--no-deps", "--only-binary=:all:", "--python-version=3.11"]
    platforms = [f"--platform=manylinux_2_{minor}_aarch64" for minor in (27, 28)]
    output_of([*pip, *platforms, f"--target={CACHE / 'site'}", f"ai-edge-litert=={LITERT_VERSION}", "numpy"])
    output_of(["cc", "-O2", "-shared", "-fPIC", "-o", PLUGIN, Path(__file__).with_name("count_blocks.c")])


def cpuinfo(core: Core) -> str:
    fields = {
        "Features": f"fp asimd evtstrm crc32 cpuid {core.extensions}",
        "CPU implementer": "0x41",
        "CPU architecture": "8",
        "CPU variant": "0x0",
        "CPU part": f"{core.part_number:#x}",
        "CPU revision": "1",
    }
    description = "".join(f"{key}\t: {value}\n" for key, value in fields.items())
    return "".join(f"processor\t: {index}\n{description}\n" for index in range(os.cpu_count() or 1))


def count_blocks(core: Core, command: Command, check: Callable[[str], None]) -> Counts:
    """`check` gets what the command prints."""
    python_settings = {
        "PYTHONHOME": str(SYSROOT / "usr"),
        "PYTHONPATH": str(CACHE / "site"),
        "PYTHONHASHSEED": "0",
        "OPENBLAS_NUM_THREADS": "1",
    }
    counts = Counts()
    with tempfile.TemporaryDirectory() as name:
        root = Path(name)
        for entry in SYSROOT.iterdir():
            (root / entry.name).symlink_to(entry)
        # Both runtimes choose kernels by the core that this file names.
        (root / "proc").mkdir()
        (root / "proc/cpuinfo").write_text(cpuinfo(core))
        report = root / "counts"
        qemu: Command = ["qemu-aarch64", "-cpu", core.name, "-L", root, "-plugin", f"{PLUGIN},out={report}"]
        check(output_of([*qemu, *command], env=os.environ | python_settings))
        for line in report.read_text().splitlines():
            count, code = line.split()
            counts[code] += int(count)
    return counts


def count_inference(core: Core, command: Callable[[str], Command], check: Callable[[str], None]) -> Counts:
    """What a second run adds to a process, which leaves out loading and warming up."""
    return count_blocks(core, command("2"), check) - count_blocks(core, command("1"), check)


def count_runecoral(core: Core, model: Path, binary: Path) -> Counts:
    def check(report: str) -> None:
        if json.loads(report)["min_ms"] < WARM_UP_MS:
            sys.exit(f"{model} is too small: `bench` would warm up with a varying number of runs")

    bench: Command = [binary, "bench", model, "--backend", "cpu", "--no-twin", "--threads", "1", "--json"]
    return count_inference(core, lambda runs: [*bench, "--runs", runs], check)


def count_litert(core: Core, model: Path) -> Counts:
    """This is slow and its result never changes, so it is kept."""
    kept = CACHE / f"{core.name}-{hashlib.sha256(model.read_bytes()).hexdigest()}.json"
    if not kept.exists():
        python = SYSROOT / "usr/bin/python3.11"
        counts = count_inference(core, lambda runs: [python, "-c", INVOKE_LITERT, model, runs], lambda _: None)
        kept.write_text(json.dumps(counts))
    return Counts(json.loads(kept.read_text()))


def instruction_count(code: str) -> int:
    return len(code) // (2 * INSTRUCTION_SIZE)


def mnemonic(instruction: str) -> str:
    return instruction.split()[0].partition(".")[0]


def disassemble(codes: list[str]) -> list[list[str]]:
    source = " ".join(f"{byte:#04x}" for byte in bytes.fromhex("".join(codes)))
    listing = output_of(["llvm-mc-19", "--disassemble", "--triple=aarch64", "--mattr=+all"], stdin=source)
    instructions = [line for line in map(str.strip, listing.splitlines()) if not line.startswith(".")]
    if len(instructions) != sum(map(instruction_count, codes)):
        sys.exit("llvm-mc-19 does not know some of the instructions")
    remaining = iter(instructions)
    return [[next(remaining) for _ in range(instruction_count(code))] for code in codes]


def cycles_as_loops(core: Core, blocks: list[list[str]]) -> list[float]:
    source = []
    for block in blocks:
        source.append("# LLVM-MCA-BEGIN")
        # llvm-mca would charge each call 100 cycles.
        source.extend("b ." if mnemonic(instruction) in BRANCHES else instruction for instruction in block)
        source.append("# LLVM-MCA-END\n")
    mca = ["llvm-mca-19", "--mtriple=aarch64", f"--mcpu={core.llvm_model}", f"--iterations={LOOP_ITERATIONS}"]
    # Its models lack some atomic instructions.
    options = ["--skip-unsupported-instructions=lack-sched", "--all-views=false", "--summary-view"]
    report = output_of([*mca, *options], stdin="\n".join(source))
    return [int(cycles) / LOOP_ITERATIONS for cycles in re.findall(r"Total Cycles: +(\d+)", report)]


def estimate(core: Core, counts: Counts) -> Estimate:
    executed = Counter({code: count * instruction_count(code) for code, count in counts.items()})
    total = executed.total()
    hot = []
    priced = 0
    for code, instructions in executed.most_common():
        if priced >= PRICED_SHARE * total:
            break
        hot.append(code)
        priced += instructions
    listings = disassemble(hot)
    prices = zip(hot, listings, cycles_as_loops(core, listings), strict=True)
    blocks = [Block(listing, counts[code], cycles) for code, listing, cycles in prices]
    blocks.sort(key=lambda block: -block.cycles)
    return Estimate(sum(block.cycles for block in blocks) * total / priced, blocks)


def print_profile(title: str, result: Estimate, length: int) -> None:
    print(title, file=sys.stderr)
    for block in result.hot_blocks[:length]:
        commonest = Counter(map(mnemonic, block.instructions)).most_common(6)
        mix = ", ".join(f"{count} {name}" for name, count in commonest)
        cost = f"{block.cycles_each:6.1f} cycles for {len(block.instructions):3} instructions"
        print(f"{block.cycles / result.cycles:7.1%} {cost}: {mix}", file=sys.stderr)


def print_row(cells: list[str]) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("binary", type=Path, help="the runecoral command, built for 64-bit Arm")
    parser.add_argument("models", type=Path, nargs="+", metavar="MODEL")
    parser.add_argument("--cores", nargs="+", choices=CORES, default=list(CORES))
    parser.add_argument("--blocks", type=int, default=0, metavar="N", help="print the N costliest blocks to stderr")
    parser.add_argument("--alone", action="store_true", help="leave out LiteRT, which cannot run a compiled model")
    args = parser.parse_args()
    install()

    runtimes: dict[str, Callable[[Core, Path], Counts]] = {"runecoral": partial(count_runecoral, binary=args.binary)}
    if not args.alone:
        runtimes["LiteRT"] = count_litert
    print(f"Millions of estimated cycles: {'runecoral' if args.alone else 'LiteRT / runecoral'}\n")
    print_row(["Model", *(name.upper() for name in args.cores)])
    print_row(["---", *("---:" for _ in args.cores)])
    ratios: dict[str, list[float]] = {name: [] for name in args.cores}
    for path in args.models:
        model = path / "model.tflite" if path.is_dir() else path
        cells = [path.name]
        for name, column in ratios.items():
            millions = {}
            for runtime, count in runtimes.items():
                result = estimate(CORES[name], count(CORES[name], model))
                millions[runtime] = result.cycles / 1e6
                if args.blocks:
                    print_profile(f"{path.name}, {name}, {runtime}", result, args.blocks)
            cell = f"{millions['runecoral']:.2f}"
            if not args.alone:
                column.append(millions["LiteRT"] / millions["runecoral"])
                cell = f"{millions['LiteRT']:.2f} / {cell} = {column[-1]:.2f}×"
            cells.append(cell)
        print_row(cells)
    if not args.alone:
        print_row(["Geometric mean", *(f"{statistics.geometric_mean(column):.2f}×" for column in ratios.values())])


if __name__ == "__main__":
    main()
