"""A last layer that is trained by gradient descent."""

from __future__ import annotations

import os
import sys
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from runecoral import _native


class SoftmaxRegression:
    """A dense layer and a softmax, from embeddings of `feature_dim` numbers to `num_classes` probabilities.

    The weights start as normal numbers times `weight_scale`. As in pycoral, `reg` changes only the loss that is
    printed. `seed`, which pycoral lacks, makes the first weights and the batches repeatable.
    """

    def __init__(
        self,
        feature_dim: int | None = None,
        num_classes: int | None = None,
        weight_scale: float = 0.01,
        reg: float = 0.0,
        *,
        seed: int | None = None,
    ) -> None:
        if feature_dim is None or num_classes is None:
            raise TypeError("feature_dim and num_classes must be given")
        if min(feature_dim, num_classes) < 1:
            raise ValueError("feature_dim and num_classes must be at least 1")
        self._random = np.random.default_rng(seed)
        self._native = _native.SoftmaxRegression(
            feature_dim, num_classes, weight_scale, int(self._random.integers(2**63))
        )
        self._feature_dim = feature_dim
        self._num_classes = num_classes
        self._reg = reg

    def serialize_model(self, in_model_path: str | os.PathLike[str]) -> bytes:
        """The extractor at that path with this layer behind it, quantized. A compiled one holds its twin."""
        return self._native.append_to(os.fspath(in_model_path))

    def get_accuracy(self, mat_x: ArrayLike, labels: ArrayLike) -> float:
        """The fraction of the rows of `mat_x` that get their labels."""
        rows, classes = self._examples(mat_x, labels)
        return self._native.accuracy(rows.tobytes(), classes.tolist())

    def train_with_sgd(
        self,
        data: Mapping[str, ArrayLike],
        num_iter: int,
        learning_rate: float,
        batch_size: int = 100,
        print_every: int = 100,
    ) -> None:
        """Takes `num_iter` steps, each on a batch drawn with replacement from `data_train` and `labels_train`.

        Every `print_every` steps, unless that is 0, stderr gets the loss and the accuracies on those and on
        `data_val` and `labels_val`.
        """
        rows, classes = self._examples(data["data_train"], data["labels_train"])
        if not len(rows) or batch_size < 1:
            raise ValueError("a batch needs at least one example")
        for step in range(num_iter):
            batch = self._random.integers(len(rows), size=batch_size)
            loss = self._native.descend(rows[batch].tobytes(), classes[batch].tolist(), learning_rate)
            if print_every > 0 and step % print_every == 0:
                loss += self._reg / 2 * self._native.squared_weights()
                line = f"step {step}: loss {loss:.4f}, training accuracy {self.get_accuracy(rows, classes):.4f}"
                if np.size(data["labels_val"]):
                    line += f", validation accuracy {self.get_accuracy(data['data_val'], data['labels_val']):.4f}"
                print(line, file=sys.stderr)

    def _examples(self, mat_x: ArrayLike, labels: ArrayLike) -> tuple[NDArray[np.float32], NDArray[Any]]:
        rows = np.asarray(mat_x, np.float32)
        classes = np.asarray(labels).reshape(-1)
        if rows.shape != (len(classes), self._feature_dim):
            raise ValueError(f"{len(classes)} labels need as many rows of {self._feature_dim}, not {rows.shape}")
        if not np.isin(classes, np.arange(self._num_classes)).all():
            raise ValueError(f"labels must be whole numbers from 0 to {self._num_classes - 1}")
        return rows, classes.astype(np.int64)
