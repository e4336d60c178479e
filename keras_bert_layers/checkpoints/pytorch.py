"""The tensors of a `pytorch_model.bin`, read with no PyTorch and no unpickling.

A pickle is a program. `pickletools` only lists its instructions, and of those we follow the few
that describe tensors, storages and dicts. Nothing that the file names is imported or called.
"""

import math
import mmap
import pickletools
import struct
import zipfile
from collections.abc import Callable, Iterable
from functools import partial
from io import BytesIO
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np
from numpy.typing import DTypeLike

from keras_bert_layers.checkpoints.tensors import StoredTensor, intact
from keras_bert_layers.errors import InputError
from keras_bert_layers.io import archives

MAGIC = 0x1950A86A20F9469CFC6C  # which opens the layout from before PyTorch 1.6
MAX_PICKLE = 1 << 24  # bytes. BERT-large's has 70,000
TYPES: dict[str, DTypeLike] = {
    "Float": "float32",
    "Half": "float16",
    "Double": "float64",
    "BFloat16": ml_dtypes.bfloat16,
    "Long": "int64",
    "Int": "int32",
    "Char": "int8",
    "Byte": "uint8",
    "Bool": "bool",
}
STORAGES = {f"torch {name}Storage": np.dtype(dtype) for name, dtype in TYPES.items()}
VALUES = {"BININT", "BININT1", "BININT2", "LONG1", "BINFLOAT", "NONE"}
VALUES |= {"BINUNICODE", "SHORT_BINUNICODE", "BINSTRING", "SHORT_BINSTRING"}
DAMAGE = (AttributeError, IndexError, KeyError, OverflowError, TypeError, ValueError)


class Storage(NamedTuple):
    key: str
    dtype: np.dtype
    size: int  # in elements


class View(NamedTuple):
    storage: Storage
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]


class Name(NamedTuple):
    """A global that a pickle names. It is only ever looked up in our own tables."""

    text: str


def _ordered_dict(pairs: Iterable[Iterable[object]] = ()) -> dict[object, object]:
    return _set_items({}, list(chain.from_iterable(pairs)))


# Our own stand-ins for the functions that a pickle of weights may ask to call.
MAKERS: dict[str, Callable[..., object]] = {
    "collections OrderedDict": _ordered_dict,
    "torch._utils _rebuild_tensor": View,
    "torch._utils _rebuild_tensor_v2": lambda *given: View(*given[:4]),
    "torch._utils _rebuild_parameter": lambda view, *_: view,
}


def in_pytorch(path: Path) -> dict[str, StoredTensor]:
    with intact(path, *DAMAGE, zipfile.BadZipFile, struct.error), path.open("rb") as file:
        if file.read(7) == b"version":
            raise ValueError("it is text")
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            read_layout = _zip_layout if data[:2] == b"PK" else _legacy_layout
            views, places = read_layout(path, data)
        for name, view in views.items():
            if not isinstance(view, View):
                raise InputError(
                    f"{path} is not a model's weights alone: its {name!r} is no tensor."
                )
        spans = {name: _span(view, *places[view.storage.key]) for name, view in views.items()}
        total = sum(math.prod(view.shape) * view.storage.dtype.itemsize for view in views.values())
        size = path.stat().st_size
        if total > 4 * size or any(start + length > size for start, length in spans.values()):
            raise ValueError("its tensors are larger than it is")
    return {
        name: StoredTensor(
            view.shape, view.storage.dtype.name, partial(_read, path, view, *spans[name])
        )
        for name, view in views.items()
    }


# Each tensor's view by name, and each storage's start and size in bytes.
Contents = tuple[dict[str, View], dict[str, tuple[int, int]]]


def _zip_layout(path: Path, data: mmap.mmap) -> Contents:
    places = {}
    with archives.checked(path) as archive:
        archives.verify(archive)
        for entry in archive.infolist():
            # The bytes follow a header, which ends with the lengths of a name and other fields.
            lengths = struct.unpack_from("<HH", data, entry.header_offset + 26)
            if entry.compress_type == zipfile.ZIP_STORED:
                key = entry.filename.partition("/")[2].removeprefix("data/")
                places[key] = entry.header_offset + 30 + sum(lengths), entry.file_size
    if "byteorder" in places and data[places["byteorder"][0]] != ord("l"):
        raise InputError(f"{path} was written by a big-endian machine, which is not supported.")
    start, size = places["data.pkl"]
    return _next_pickle(BytesIO(data[start : start + min(size, MAX_PICKLE)]), path), places


def _legacy_layout(path: Path, data: mmap.mmap) -> Contents:
    stream = BytesIO(data[:MAX_PICKLE])
    storages: dict[str, Storage] = {}
    if _next_pickle(stream, path) != MAGIC:
        raise ValueError("PyTorch did not write it")
    _, _, views, keys = (_next_pickle(stream, path, storages) for _ in range(4))
    places = {}
    start = stream.tell()
    for key in keys:
        (count,) = struct.unpack_from("<Q", data, start)
        places[key] = start + 8, count * storages[key].dtype.itemsize
        start = sum(places[key])
    return views, places


def _next_pickle(stream: BytesIO, path: Path, storages: dict[str, Storage] | None = None) -> Any:
    """Interpret the next pickle in a stream, and return its value. Fills in `storages`."""
    stack: list[Any] = []
    marks: list[int] = []
    memo: dict[object, object] = {}

    def take(count: int | None = None) -> list[Any]:
        """Pop the last `count` values, or by default those since the last mark."""
        start = marks.pop() if count is None else len(stack) - count
        if start < 0:
            raise ValueError("an instruction lacks its values")
        taken = stack[start:]
        del stack[start:]
        return taken

    for code, value, _ in pickletools.genops(stream):
        match code.name:
            case "PROTO" | "FRAME" | "STOP":
                pass
            case name if name in VALUES:
                stack.append(value)
            case "NEWTRUE" | "NEWFALSE":
                stack.append(code.name == "NEWTRUE")
            case "EMPTY_DICT":
                stack.append({})
            case "EMPTY_LIST":
                stack.append([])
            case "EMPTY_TUPLE" | "TUPLE1" | "TUPLE2" | "TUPLE3":
                stack.append(tuple(take(len(code.stack_before))))
            case "TUPLE":
                stack.append(tuple(take()))
            case "MARK":
                marks.append(len(stack))
            case "BINPUT" | "LONG_BINPUT":
                memo[value] = stack[-1]
            case "MEMOIZE":
                memo[len(memo)] = stack[-1]
            case "BINGET" | "LONG_BINGET":
                stack.append(memo[value])
            case "APPEND":
                items = take(1)
                stack[-1].extend(items)
            case "APPENDS":
                items = take()
                stack[-1].extend(items)
            case "SETITEM":
                items = take(2)
                _set_items(stack[-1], items)
            case "SETITEMS":
                items = take()
                _set_items(stack[-1], items)
            case "BUILD":  # a dict's `_metadata`, which has only the versions of modules
                take(1)
            case "GLOBAL" | "STACK_GLOBAL":
                text = value or " ".join(take(2))
                if text not in MAKERS and text not in STORAGES:
                    raise _refusal(path, text.replace(" ", "."))
                stack.append(Name(text))
            case "REDUCE":
                maker, arguments = take(2)
                stack.append(MAKERS[maker.text](*arguments))
            case "BINPERSID":
                [(_, kind, key, _, size, *view_of)] = take(1)
                if not isinstance(key, str) or any(view_of):
                    raise _refusal(path, "a view of a storage")
                stack.append(Storage(key, STORAGES[kind.text], size))
                if storages is not None:
                    storages[key] = stack[-1]
            case name:
                raise _refusal(path, f"the pickle instruction {name}")
    return stack.pop()


def _set_items(mapping: dict[object, object], items: list[object]) -> dict[object, object]:
    """Add alternating keys and values to a dict."""
    if not all(isinstance(key, str) for key in items[::2]):
        raise ValueError("a key is not a text")
    mapping.update(zip(items[::2], items[1::2], strict=True))
    return mapping


def _refusal(path: Path, what: str) -> InputError:
    return InputError(
        f"{path} asks for {what[:200]}. Only tensors and dicts are read, and nothing is run."
    )


def _span(view: View, start: int, size: int) -> tuple[int, int]:
    """Return the start and size of a tensor's bytes in the file, given those of its storage."""
    numbers = view.offset, *view.shape, *view.strides
    if len(view.shape) > 8 or not all(type(number) is int and number >= 0 for number in numbers):
        raise ValueError("a tensor has an invalid shape")
    reach = 1 + sum((n - 1) * step for n, step in zip(view.shape, view.strides, strict=True))
    count = reach if all(view.shape) else 0
    width = view.storage.dtype.itemsize
    if (view.offset + count) * width > size:
        raise ValueError("a tensor reaches past its storage")
    return start + view.offset * width, count * width


def _read(path: Path, view: View, start: int, size: int) -> np.ndarray:
    with intact(path, *DAMAGE), path.open("rb") as file:
        file.seek(start)
        dtype = view.storage.dtype
        strides = [step * dtype.itemsize for step in view.strides]
        return np.ndarray(view.shape, dtype, file.read(size), strides=strides)
