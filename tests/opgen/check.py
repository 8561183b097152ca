"""Replays a corpus from its files on Google's interpreter: python -m opgen.check DIR"""

import argparse
import collections
import json
import sys
from pathlib import Path

import numpy as np

from litert_support import oracle

KERNELS = {"oracle": None, "optimized": oracle.OPTIMIZED, "xnnpack": oracle.XNNPACK}


def load(folder, stem):
    return [np.load(folder / f"{stem}_{i}.npy") for i in range(len(list(folder.glob(f"{stem}_*.npy"))))]


def replay(folder, expected, kernels, exact):
    case = json.loads((folder / "case.json").read_text())
    oracle.fill_new_memory(0x37)
    got = oracle.run((folder / "model.tflite").read_bytes(), load(folder, "input"), KERNELS[kernels] or case["oracle"])
    return oracle.mismatch(got, expected, *((0, 0) if exact else (case["atol"], case["rtol"])))


def main():
    parser = argparse.ArgumentParser(prog="opgen.check", description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--kernels", choices=KERNELS, default="oracle")
    parser.add_argument("--exact", action="store_true", help="ignore the tolerances")
    args = parser.parse_args()
    counts = collections.defaultdict(collections.Counter)
    for folder in sorted(path.parent for path in args.corpus.glob("*/*/case.json")):
        expected = load(folder, "expected")
        group = "float" if any(value.dtype.kind in "fc" for value in expected) else "integer"
        difference, error = oracle.isolated(replay, folder, expected, args.kernels, args.exact)
        verdict = "refused" if error else "differs" if difference else "passes"
        counts[group][verdict] += 1
        if verdict != "passes":
            print(f"{verdict} {folder.parent.name}/{folder.name}: {error or difference}")
    for group, count in sorted(counts.items()):
        failures = f"{count['differs']} differ, {count['refused']} refused"
        print(f"{group} outputs: {count['passes']} of {count.total()} pass, {failures}")
    return 0 if counts and all(set(+count) == {"passes"} for count in counts.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
