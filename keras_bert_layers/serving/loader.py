"""Running batches through TensorFlow's C++ loader, in a process with no Python TensorFlow."""

import os
import pickle
import re
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from google.protobuf.message import DecodeError
from tensorflow.core.protobuf import saved_model_pb2
from tensorflow.core.protobuf.meta_graph_pb2 import MetaGraphDef, SignatureDef

from keras_bert_layers.io.places import Place

SCRIPT = Path(__file__).with_name("session.py")
# The parent, or a server that is running, may hold all of a GPU's memory.
NO_GPU = {"CUDA_VISIBLE_DEVICES": "-1"}

Outputs = dict[str, np.ndarray]  # strings are bytes
Values = np.ndarray | Sequence[object]  # one input of a request


class Request(NamedTuple):
    """One request. Each input is an array, or a list of texts or of rows of ids."""

    signature: str
    inputs: Mapping[str, Values]


class Trial(NamedTuple):
    """Each batch's outputs or error; and the process's size, which is 0 outside Linux."""

    results: list["Outputs | LoaderError"]
    libraries_mb: int  # before the export was loaded
    peaks_mb: list[int]  # the highest so far: after loading, and then after each batch


class LoaderError(RuntimeError):
    """The loader refused an export or a batch. The message is TensorFlow's."""


def read_graph(export: Place) -> MetaGraphDef:
    """Read the MetaGraphDef that a server would load."""
    try:
        saved = saved_model_pb2.SavedModel.FromString((export / "saved_model.pb").read_bytes())
    except (OSError, DecodeError) as error:
        raise LoaderError(f"saved_model.pb cannot be read: {error}") from error
    for graph in saved.meta_graphs:
        if list(graph.meta_info_def.tags) == ["serve"]:
            return graph
    raise LoaderError("saved_model.pb has no graph with the tag serve")


def signatures_of(graph: MetaGraphDef) -> dict[str, SignatureDef]:
    """Return the signatures that a client can call."""
    names = [name for name in sorted(graph.signature_def) if not name.startswith("__")]
    return {name: graph.signature_def[name] for name in names}


def try_batches(
    export: Path, batches: Sequence[Request], *, xla: bool = False, python: str = sys.executable
) -> Trial:
    """Run some batches in turn. Raises LoaderError if the export does not load.

    Args:
        xla: allow compilation, as the server's flags do.
        python: the interpreter of the environment whose TensorFlow libraries are to be used.
    """
    signatures = signatures_of(read_graph(export))
    runs = []
    for name, inputs in batches:
        signature = signatures[name]
        feeds = {signature.inputs[key].name: _array(value) for key, value in inputs.items()}
        fetches = {key: info.name for key, info in sorted(signature.outputs.items())}
        runs.append((feeds, fetches))

    with tempfile.TemporaryDirectory() as folder:
        job = Path(folder, "job")
        reply = Path(folder, "reply")
        job.write_bytes(pickle.dumps((os.fsencode(export), xla, runs)))
        # -P: the script's neighbours are no top-level modules.
        command = [python, "-P", str(SCRIPT), str(job), str(reply)]
        child = subprocess.run(command, capture_output=True, env=os.environ | NO_GPU)
        if not reply.exists():
            last = child.stderr.decode(errors="replace").strip().rpartition("\n")[2]
            raise LoaderError(f"its process ended with status {child.returncode}: {last}")
        answer = pickle.loads(reply.read_bytes())
    if isinstance(answer, str):
        raise _error(answer)
    results, (libraries, *peaks) = answer
    return Trial([_error(x) if isinstance(x, str) else x for x in results], libraries, peaks)


def _array(values: Values) -> np.ndarray:
    if isinstance(values, np.ndarray):
        return values
    if all(isinstance(value, str | bytes) for value in values):
        return np.array([v.encode() if isinstance(v, str) else v for v in values], object)
    return np.array(values, np.int32)


def _error(message: str) -> LoaderError:
    """Shorten TensorFlow's message to its first line, and the first node that it names."""
    first, _, rest = message.partition("\n")
    summary = first[:400].rstrip(". ")
    node = re.search(r"\{\{node (\S+)\}\}", rest)
    if node:
        summary += f", at {node[1]}"
    return LoaderError(summary)
