"""convtune finds the fastest correct convolution algorithm for a GPU, and launches it."""

from convtune.tuner.errors import ConvtuneError, InvalidInputError, LoadError
from convtune.tuner.launch import Launch, load

__all__ = ["ConvtuneError", "InvalidInputError", "Launch", "LoadError", "load"]
