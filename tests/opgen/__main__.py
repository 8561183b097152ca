"""Writes the operator conformance corpus: python -m opgen --seed N --out DIR"""

import argparse
import collections
import json
import re
import sys
import zlib
from pathlib import Path

import numpy as np

from litert_support import oracle
from litert_support.model import serialize

from . import graphs, judge, ops_array, ops_control, ops_math, ops_nn, ops_recurrent, ops_sharp, ops_signal  # noqa: F401
from .case import RECIPES, Case, Redraw

DRAWS = 60


def draw(operator, name, seed, attempt):
    rng = np.random.default_rng([seed, zlib.crc32(f"{operator}/{name}".encode()), attempt])
    c = Case(operator, name, rng)
    outputs = RECIPES[operator, name](c)
    c.graph.outputs = list(outputs) if isinstance(outputs, (list, tuple)) else [outputs]
    model = serialize(c.graphs)
    inputs = [tensor.value for tensor in c.graph.inputs]
    expected = oracle.run(model, inputs, c.resolver)
    for tensor, value in zip(c.graph.outputs, expected, strict=True):
        assert tensor.free_dims or tensor.shape == value.shape, f"declared {tensor.shape}, got {value.shape}"
    judge.require_informative(c, expected)
    judge.require_repeatable(c, model, inputs, expected)
    atol, rtol = judge.tolerance(c, expected)
    if c.has_thresholds or c.kind == "hybrid":
        judge.require_stable(c, model, inputs, expected, atol, rtol)
    return model, inputs, expected, {"oracle": c.resolver, "tier": judge.tier(operator), "atol": atol, "rtol": rtol}


def first_good_draw(operator, name, seed):
    for attempt in range(DRAWS - 1):
        try:
            return draw(operator, name, seed, attempt)
        except Redraw:
            pass
    return draw(operator, name, seed, DRAWS - 1)


def write(folder, model, inputs, expected, description):
    folder.mkdir(parents=True)
    (folder / "model.tflite").write_bytes(model)
    for stem, values in ("input", inputs), ("expected", expected):
        for index, value in enumerate(values):
            np.save(folder / f"{stem}_{index}.npy", np.array(value, order="C"))
    (folder / "case.json").write_text(json.dumps(description) + "\n")


def main():
    parser = argparse.ArgumentParser(prog="opgen", description=__doc__)
    parser.add_argument("--seed", type=int, required=True)
    parser.add_argument("--out", type=Path, required=True, help="a new or empty folder")
    parser.add_argument("--only", default="", help="regular expression searched in OPERATOR/name")
    args = parser.parse_args()
    if args.out.exists() and any(args.out.iterdir()):
        parser.error(f"{args.out} is not empty")
    tiers, dropped = collections.Counter(), 0
    for operator, name in sorted(RECIPES):
        if not re.search(args.only, f"{operator}/{name}"):
            continue
        case, reason = oracle.isolated(first_good_draw, operator, name, args.seed)
        if case is None:
            dropped += 1
            print(f"dropped {operator}/{name}: {reason}", file=sys.stderr)
        else:
            write(args.out / operator / name, *case)
            tiers[judge.tier(operator)] += 1
    print(f"{tiers.total()} cases ({tiers[1]} tier 1, {tiers[2]} tier 2), {dropped} dropped")
    return 1 if dropped else 0


if __name__ == "__main__":
    sys.exit(main())
