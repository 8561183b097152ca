"""The results of a classifier."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from runecoral.interpreter import Interpreter


class Class(NamedTuple):
    """A class's number and its score."""

    id: int
    score: float


def num_classes(interpreter: Interpreter) -> int:
    """How many scores the model gives."""
    return int(interpreter.get_output_details()[0]["shape"].prod())


def get_scores(interpreter: Interpreter) -> NDArray[Any]:
    """The score of each class, dequantized."""
    details = interpreter.get_output_details()[0]
    scores = interpreter.get_tensor(details["index"]).ravel()
    if scores.dtype.kind in "iu":
        scale, zero_point = details["quantization"]
        scores = (scores.astype(np.float64) - zero_point) * scale
    return scores


def get_classes_from_scores(
    scores: ArrayLike, top_k: float = math.inf, score_threshold: float = -math.inf
) -> list[Class]:
    """The best `top_k` classes that reach the threshold, best first."""
    values = np.asarray(scores)
    ranking = np.argsort(-values.astype(np.float64), kind="stable")
    # As in pycoral, 0 means no limit.
    best = ranking[: int(min(top_k, len(ranking))) or None]
    return [Class(index, values[index]) for index in best.tolist() if values[index] >= score_threshold]


def get_classes(interpreter: Interpreter, top_k: float = math.inf, score_threshold: float = -math.inf) -> list[Class]:
    """The best `top_k` classes of the last inference that reach the threshold, best first."""
    return get_classes_from_scores(get_scores(interpreter), top_k, score_threshold)
