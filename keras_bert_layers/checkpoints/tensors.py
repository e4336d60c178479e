"""The tensors in a file: their shapes at once, and their values one at a time."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import safetensors

from keras_bert_layers.errors import InputError

FLOATS = ("float16", "bfloat16", "float32", "float64")
_SAFETENSORS_TYPES = dict(zip(("F16", "BF16", "F32", "F64"), FLOATS, strict=True))


@dataclass(frozen=True)
class StoredTensor:
    shape: tuple[int, ...]
    dtype: str
    read: Callable[[], np.ndarray]


def in_safetensors(path: Path) -> dict[str, StoredTensor]:
    def read(name: str) -> np.ndarray:
        # Opened anew each time: the pages of an open file would count as our memory.
        with intact(path), safetensors.safe_open(path, "numpy") as file:
            return file.get_tensor(name)

    tensors = {}
    with intact(path), safetensors.safe_open(path, "numpy") as file:
        for name in file.keys():  # noqa: SIM118 (not a dict)
            view = file.get_slice(name)
            dtype = _SAFETENSORS_TYPES.get(view.get_dtype(), view.get_dtype())
            tensors[name] = StoredTensor(tuple(view.get_shape()), dtype, partial(read, name))
    return tensors


def in_hdf5(path: Path) -> dict[str, StoredTensor]:
    import h5py

    tensors = {}

    def read(name: str, dtype: str) -> np.ndarray:
        with intact(path), h5py.File(path) as file:
            return file[name][...].view(dtype)

    def visit(name: str, item: object) -> None:
        if not isinstance(item, h5py.Dataset):
            return
        # HDF5 lets a tensor point into other files, or declare a size that it does not store.
        if item.external or item.is_virtual or item.nbytes > 100 * path.stat().st_size:
            raise InputError(f"{path} does not itself hold the values of {name}.")
        dtype = item.dtype.name
        if item.attrs.get("dtype") == "bfloat16":
            dtype = "bfloat16"
        tensors[name] = StoredTensor(item.shape or (), dtype, partial(read, name, dtype))

    with intact(path), h5py.File(path) as file:
        file.visititems(visit)
    return tensors


@contextmanager
def intact(path: Path, *faults: type[Exception]) -> Iterator[None]:
    """Turn errors in reading a file into an InputError that says it is missing or corrupt."""
    caught: tuple[type[Exception], ...] = (OSError, KeyError, RuntimeError, *faults)
    caught += (safetensors.SafetensorError,)
    try:
        yield
    except InputError:
        raise
    except caught as error:
        if not path.is_file():
            raise InputError(f"{path} is missing.") from error
        raise InputError(f"{path} is cut off or corrupt: {error}.") from error
