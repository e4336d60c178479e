"""A script that runs a SavedModel as TF Serving does: in a session of TensorFlow's C++ loader.

`loader` starts it by its path, with the names of two pickles: the job, and where to put the
results. It must import neither TensorFlow nor this package, since Python's loader forgives
faults that the server does not.
"""

from __future__ import annotations

import ctypes
import importlib.util
import pickle
import re
import sys
from collections.abc import Callable, Collection
from ctypes import POINTER, c_char_p, c_int, c_int64, c_size_t, c_void_p
from pathlib import Path
from typing import Any

import numpy as np

# Only these are loaded, so that any other text op fails.
TEXT_LIBRARIES = (
    "_fast_bert_normalizer",
    "_fast_wordpiece_tokenizer",
    "_regex_split_ops",
    "_sentencepiece_tokenizer",
    "_wordpiece_tokenizer",
)
# What the server calls by default. The C API has no way to forbid XLA, hence the C++ symbol.
DISABLE_XLA = "_ZN10tensorflow21DisableXlaCompilationEv"

# The TF_DataType of all that the REST API can carry.
TYPES = {1: "f4", 2: "f8", 3: "i4", 4: "u1", 5: "i2", 6: "i1", 9: "i8", 10: "?", 22: "u4", 23: "u8"}
STRING = 7
STRING_BYTES = 24  # of a TF_TString

P = c_void_p
PROTOTYPES: dict[str, tuple[type | None, ...]] = {  # the result, then the arguments
    "NewStatus": (P,),
    "DeleteStatus": (None, P),
    "NewBufferFromString": (P, c_char_p, c_size_t),
    "DeleteBuffer": (None, P),
    "GetCode": (c_int, P),
    "Message": (c_char_p, P),
    "LoadLibrary": (P, c_char_p, P),
    "NewGraph": (P,),
    "NewSessionOptions": (P,),
    "LoadSessionFromSavedModel": (P, P, P, c_char_p, POINTER(c_char_p), c_int, P, P, P),
    "GraphOperationByName": (P, P, c_char_p),
    "SessionRun": (None, P, P, P, P, c_int, P, P, c_int, P, c_int, P, P),
    "AllocateTensor": (P, c_int, POINTER(c_int64), c_int, c_size_t),
    "DeleteTensor": (None, P),
    "TensorData": (P, P),
    "TensorType": (c_int, P),
    "NumDims": (c_int, P),
    "Dim": (c_int64, P, c_int),
    "StringInit": (None, P),
    "StringCopy": (None, P, c_char_p, c_size_t),
    "StringDealloc": (None, P),
    "StringGetDataPointer": (P, P),
    "StringGetSize": (c_size_t, P),
}

Arrays = dict[str, np.ndarray]
Run = tuple[Arrays, dict[str, str]]  # the feeds and the fetches


class Refused(Exception):
    """TensorFlow returned an error status."""


class Port(ctypes.Structure):
    """TF_Output: one result of an operation."""

    _fields_ = (("operation", P), ("index", c_int))


class Session:
    """A loaded export. Threads may share one, as a server's do."""

    def __init__(self, export: bytes, xla: bool) -> None:
        for name in ("libtensorflow_framework", "libtensorflow_cc"):  # the second needs the first
            file = min(_folder_of("tensorflow").glob(f"{name}.*"))
            self.c = ctypes.CDLL(str(file), ctypes.RTLD_GLOBAL)
        for name, (result, *arguments) in PROTOTYPES.items():
            function = getattr(self.c, f"TF_{name}")
            function.restype = result
            function.argtypes = arguments
        if not xla:
            getattr(self.c, DISABLE_XLA)()

        self.graph = self.c.TF_NewGraph()
        for file in (_folder_of("tensorflow_text") / "python" / "ops").iterdir():
            if file.stem in TEXT_LIBRARIES:
                self._checked(self.c.TF_LoadLibrary, bytes(file))
        self.libraries_mb = memory_mb()
        options = self.c.TF_NewSessionOptions()
        tags = _array(c_char_p, [b"serve"])
        self.session = self._checked(
            self.c.TF_LoadSessionFromSavedModel, options, None, export, tags, 1, self.graph, None
        )

    def run(
        self, feeds: dict[str, np.ndarray], fetches: dict[str, str], options: bytes = b""
    ) -> dict[str, np.ndarray]:
        """Feed tensors by their names in the graph. `fetches` maps output names to such names.

        `options` is a serialized RunOptions, in which a server passes on a client's deadline.
        """
        buffer = self.c.TF_NewBufferFromString(options, len(options))
        given = _array(P, [self._tensor(array) for array in feeds.values()])
        results = (P * len(fetches))()
        fed = _array(Port, [self._port(name) for name in feeds]), given, len(given)
        fetched = _array(Port, [self._port(n) for n in fetches.values()]), results, len(results)
        try:
            self._checked(self.c.TF_SessionRun, self.session, buffer, *fed, *fetched, None, 0, None)
            return dict(zip(fetches, map(self._values, results), strict=True))
        finally:
            self.c.TF_DeleteBuffer(buffer)
            for tensor, array in zip(given, feeds.values(), strict=True):
                if array.dtype == object:
                    for string in self._strings(tensor, array.size):
                        self.c.TF_StringDealloc(string)
            for tensor in filter(None, [*given, *results]):
                self.c.TF_DeleteTensor(tensor)

    def _checked(self, function: Callable[..., object], *arguments: object) -> object:
        status = self.c.TF_NewStatus()
        result = function(*arguments, status)
        failed = self.c.TF_GetCode(status)
        message = self.c.TF_Message(status)
        self.c.TF_DeleteStatus(status)
        if failed:
            raise Refused(message.decode(errors="replace"))
        return result

    def _port(self, tensor_name: str) -> Port:
        name, _, index = tensor_name.partition(":")
        operation = self.c.TF_GraphOperationByName(self.graph, name.encode())
        if not operation:
            raise Refused(f"The graph has no tensor {tensor_name!r}")
        return Port(operation, int(index or 0))

    def _tensor(self, array: np.ndarray) -> int:
        shape = _array(c_int64, array.shape), array.ndim
        if array.dtype == object:
            tensor = self.c.TF_AllocateTensor(STRING, *shape, array.size * STRING_BYTES)
            for string, text in zip(self._strings(tensor, array.size), array.flat, strict=True):
                self.c.TF_StringInit(string)
                self.c.TF_StringCopy(string, text, len(text))
        else:
            code = next(code for code, dtype in TYPES.items() if array.dtype == dtype)
            tensor = self.c.TF_AllocateTensor(code, *shape, array.nbytes)
            ctypes.memmove(self.c.TF_TensorData(tensor), array.tobytes(), array.nbytes)
        return tensor

    def _values(self, tensor: int) -> np.ndarray:
        c = self.c
        code = c.TF_TensorType(tensor)
        if code != STRING and code not in TYPES:
            raise Refused("An output has a type that the REST API cannot carry")
        shape = [c.TF_Dim(tensor, axis) for axis in range(c.TF_NumDims(tensor))]
        array = np.empty(shape, TYPES.get(code, "O"))
        if code == STRING:
            for index, string in enumerate(self._strings(tensor, array.size)):
                text = c.TF_StringGetDataPointer(string), c.TF_StringGetSize(string)
                array.flat[index] = ctypes.string_at(*text)
        else:
            ctypes.memmove(array.ctypes.data, c.TF_TensorData(tensor), array.nbytes)
        return array

    def _strings(self, tensor: int, count: int) -> range:
        """Return the address of each string in a tensor."""
        start = self.c.TF_TensorData(tensor) or 0
        return range(start, start + count * STRING_BYTES, STRING_BYTES)


def _folder_of(package: str) -> Path:
    spec = importlib.util.find_spec(package)  # finds it without importing it
    if spec is None or spec.origin is None:
        raise ModuleNotFoundError(f"{package} is not installed")
    return Path(spec.origin).parent


def _array(kind: Any, values: Collection[object]) -> ctypes.Array[Any]:
    return (kind * len(values))(*values)


def memory_mb(kind: str = "VmRSS") -> int:
    """Return this process's resident size, or as "VmHWM" its peak. It is 0 outside Linux."""
    status = Path("/proc/self/status")
    if not status.exists():
        return 0
    found = re.search(rf"{kind}:\s*(\d+)", status.read_text())
    return int(found[1]) // 1024 if found else 0


def work(export: bytes, xla: bool, runs: list[Run]) -> tuple[list[Arrays | str], list[int]] | str:
    """Return each run's outputs or error message; or one message, if the export does not load.

    Also return the memory before loading, and the peak after loading and after each run.
    """
    try:
        session = Session(export, xla)
    except Refused as error:
        return str(error)
    results: list[Arrays | str] = []
    memory = [session.libraries_mb, memory_mb("VmHWM")]
    for feeds, fetches in runs:
        try:
            results.append(session.run(feeds, fetches))
        except Refused as error:
            results.append(str(error))
        memory.append(memory_mb("VmHWM"))
    return results, memory


if __name__ == "__main__":
    job, reply = map(Path, sys.argv[1:])
    reply.write_bytes(pickle.dumps(work(*pickle.loads(job.read_bytes()))))
