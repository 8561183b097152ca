"""Run TensorFlow Lite models on a Coral Edge TPU, or exactly and fast on the CPU."""

from runecoral._native import VERSION
from runecoral.interpreter import Delegate, Interpreter, OpResolverType, SignatureRunner, load_delegate

__all__ = ["Delegate", "Interpreter", "OpResolverType", "SignatureRunner", "load_delegate"]
__version__ = VERSION
