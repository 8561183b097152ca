"""The result of a segmentation model."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from runecoral.interpreter import Interpreter
from runecoral.pycoral.adapters.common import output_tensor


def get_output(interpreter: Interpreter) -> NDArray[np.uint8]:
    """A copy of the first output, as bytes and without its batch."""
    return np.array(output_tensor(interpreter, 0)[0]).astype(np.uint8)
