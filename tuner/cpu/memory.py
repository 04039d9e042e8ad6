"""NumPy views of host memory that is known only by its address."""

import ctypes
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from convtune.tuner.geometry import Geometry, Sizes, dense_strides

Array = NDArray[Any]


def raw_bytes(address: int, nbytes: int) -> NDArray[np.uint8]:
    return np.frombuffer(memoryview((ctypes.c_uint8 * nbytes).from_address(address)), np.uint8)


def tensor_at(address: int, shape: Sizes, geometry: Geometry) -> Array:
    """A writable view with the logical shape, whatever the layout."""
    size = geometry.dtype.itemsize
    strides = [stride * size for stride in dense_strides(shape, geometry.layout)]
    memory = raw_bytes(address, math.prod(shape) * size)
    return np.ndarray(shape, geometry.dtype.value, memory, strides=strides)
