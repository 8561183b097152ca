"""Learning a class from a few embeddings."""

from __future__ import annotations

import os

import numpy as np
from numpy.typing import ArrayLike

from runecoral import _native


class ImprintingEngine:
    """Makes each class's weights the direction of the sum of its embeddings.

    The model's last layer must follow an `L2_NORMALIZATION`. With `keep_classes` its classes stay, and those that
    were imprinted can learn more.
    """

    def __init__(self, model_path: str | os.PathLike[str], keep_classes: bool = False) -> None:
        self._native = _native.Imprinter(os.fspath(model_path))
        if not keep_classes:
            self._native.clear()

    @property
    def embedding_dim(self) -> int:
        """The length of an embedding."""
        return self._native.embedding_length()

    @property
    def num_classes(self) -> int:
        """The number of classes so far, which is also the id of the next new one."""
        return self._native.classes()

    def serialize_extractor_model(self) -> bytes:
        """A model whose output is the embedding."""
        return self._native.extractor()

    def serialize_model(self) -> bytes:
        """The classifier. A compiled one holds its twin, if the original had one."""
        if not self.num_classes:
            raise RuntimeError("Model is not trained.")
        return self._native.model()

    def train(self, embedding: ArrayLike, class_id: int) -> None:
        """Adds an embedding to an imprinted class, or to a new one."""
        if class_id < 0:
            raise RuntimeError(f"the class index {class_id} is negative")
        self._native.add(np.asarray(embedding, np.float32).tobytes(), class_id)
