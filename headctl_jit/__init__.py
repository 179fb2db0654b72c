"""Compile numeric kernels with Numba, for headctl and the simulator.

A kernel is a function of plain loops over scalars and arrays. Its one signature comes from its
annotations, and it is compiled, or loaded from the cache, when its module is imported. So no call
can start a compilation while a head moves.
"""

from headctl_jit.compiler import compile_kernel, share_with_kernels
from headctl_jit.signatures import (
    BoolVector,
    ByteImage,
    ByteMatrix,
    IntVector,
    Matrix,
    MutableMatrix,
    MutableTensor3,
    MutableVector,
    Tensor3,
    Vector,
    annotate_array,
    pack_record,
)

__all__ = [
    "BoolVector",
    "ByteImage",
    "ByteMatrix",
    "IntVector",
    "Matrix",
    "MutableMatrix",
    "MutableTensor3",
    "MutableVector",
    "Tensor3",
    "Vector",
    "annotate_array",
    "compile_kernel",
    "pack_record",
    "share_with_kernels",
]
