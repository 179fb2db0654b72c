"""From a kernel's annotations to its Numba signature."""

from collections.abc import Callable
from dataclasses import astuple, fields
from functools import cache, lru_cache
from typing import Annotated, Any, TypeVar, get_args, get_origin, get_type_hints

import numba
import numpy as np
from numba.core import types
from numpy.typing import NDArray

Record = TypeVar("Record")


def annotate_array(dtype: type, dimension_count: int, is_mutable: bool = False) -> Any:
    """Return the metadata of an `Annotated` array parameter. It accepts any strides."""
    element_type = numba.from_dtype(np.dtype(dtype))
    return types.Array(element_type, dimension_count, "A", readonly=not is_mutable)


Vector = Annotated[NDArray[np.float64], annotate_array(np.float64, 1)]
Matrix = Annotated[NDArray[np.float64], annotate_array(np.float64, 2)]
Tensor3 = Annotated[NDArray[np.float64], annotate_array(np.float64, 3)]
MutableVector = Annotated[NDArray[np.float64], annotate_array(np.float64, 1, is_mutable=True)]
MutableMatrix = Annotated[NDArray[np.float64], annotate_array(np.float64, 2, is_mutable=True)]
MutableTensor3 = Annotated[NDArray[np.float64], annotate_array(np.float64, 3, is_mutable=True)]
BoolVector = Annotated[NDArray[np.bool_], annotate_array(np.bool_, 1)]
IntVector = Annotated[NDArray[np.int64], annotate_array(np.int64, 1)]
ByteMatrix = Annotated[NDArray[np.uint8], annotate_array(np.uint8, 2)]
ByteImage = Annotated[NDArray[np.uint8], annotate_array(np.uint8, 3)]

_SCALAR_TYPES = {float: types.float64, int: types.int64, bool: types.boolean}


def get_parameter_types(function: Callable[..., Any]) -> tuple[Any, ...]:
    """Return the Numba type of each parameter of `function`."""
    annotations = get_type_hints(function, include_extras=True)
    del annotations["return"]
    return tuple(_get_numba_type(annotation) for annotation in annotations.values())


@lru_cache(maxsize=256)
def pack_record(values: Record) -> Record:
    """Return the frozen dataclass `values` as a NumPy record, for a kernel's argument.

    Inside the kernel, its fields have the same names.
    """
    untyped_values: Any = values
    record: Record = np.array(
        [astuple(untyped_values)], _get_record_dtype(untyped_values.__class__)
    )[0]
    return record


@cache
def _get_record_dtype(record_class: Any) -> Any:
    """Return the dtype of a dataclass of scalars and of float tuples that have a fixed length."""
    annotations = get_type_hints(record_class)
    members = []
    for field in fields(record_class):
        annotation = annotations[field.name]
        if get_origin(annotation) is tuple:
            members.append((field.name, np.dtype((float, len(get_args(annotation))))))
        else:
            members.append((field.name, np.dtype(annotation)))
    return np.dtype(members, align=True)


def _get_numba_type(annotation: Any) -> Any:
    if get_origin(annotation) is Annotated:
        return get_args(annotation)[1]
    if get_origin(annotation) is tuple:
        return types.BaseTuple.from_types(list(map(_get_numba_type, get_args(annotation))))
    if annotation in _SCALAR_TYPES:
        return _SCALAR_TYPES[annotation]
    return numba.from_dtype(_get_record_dtype(annotation))
