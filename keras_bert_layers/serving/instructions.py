"""The commands that serve an export and ask it a question."""

import csv
import io
import json
import re
import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from keras_bert_layers.inference.manifest import ABOUT, Manifest, read_manifest
from keras_bert_layers.io.places import PathLike, Place, place_of
from keras_bert_layers.io.storage import new_file
from keras_bert_layers.models.kinds import task_named
from keras_bert_layers.serving.options import INT8
from keras_bert_layers.tasks.task import DEFAULT

XLA_FLAGS = ("--xla_cpu_compilation_enabled=true", "--xla_gpu_compilation_enabled=true")
NO_RETRIES = "--max_num_load_retries=0"  # retrying a broken version keeps the next one waiting
# In a store, a version can be seen for some seconds before its last file is there.
RETRIES = ("--max_num_load_retries=12", "--load_retry_interval_micros=5000000")
ONE_THREAD = "--tensorflow_intra_op_parallelism=1"  # a batch still runs as two halves
# Or recent GPUs round float32's matmuls. XLA's Triton kernels would not read the first variable.
EXACT = {"NVIDIA_TF32_OVERRIDE": "0", "XLA_FLAGS": "--xla_gpu_enable_triton_gemm=false"}
SERVERS_OWN = "gs://"  # the one store that a stock server reads
FETCH = (
    "import fsspec, sys; store, path = fsspec.url_to_fs(sys.argv[1]); "
    'store.get(path + "/", sys.argv[2], recursive=True)'
)
IMAGE = "tensorflow/serving:2.20.0"
BATCHING = Path("assets.extra", "batching.config")
# Requests are never split, as the server would join lists of different widths as if they had one.
BATCHING_PARAMETERS = """\
# For --batching_parameters_file. No request waits: those that arrive while four batches run are
# joined. The export cuts a batch into passes itself, so this size only limits one request's rows.
max_batch_size { value: 100000 }
batch_timeout_micros { value: 0 }
num_batch_threads { value: 4 }
max_enqueued_batches { value: 16 }
"""
# A request holds one of the server's threads while it waits, and gRPC refuses any more.
THREADS = ("--grpc_max_threads=256", "--rest_api_num_threads=256")
GRPC_PORT = 8500
REST_PORT = 8501
EXAMPLE = {
    "text_pair": "She wrote about an engine.",
    "question": "Where was she born?",
    "context": "Ada Lovelace was born in London.",
}


class Server(NamedTuple):
    """What an export asks of its server, whose image and flags are fixed once it has started."""

    target: str
    precision: str
    xla: bool
    needs: list[str]  # of its CPU

    @classmethod
    def of_manifest(cls, manifest: Manifest) -> Self:
        target = manifest["target"].removesuffix("-bf16")  # earlier releases wrote x86-bf16
        return cls(target, manifest["precision"], manifest["xla"], manifest["needs"])

    @property
    def has_gpu(self) -> bool:
        if self.needs:
            return False
        return self.target == "gpu" or self.xla or self.precision != "float32"


def variables(target: str) -> dict[str, str]:
    """Return the environment for a server on a CPU."""
    environment = {"TF_ENABLE_ONEDNN_OPTS": "1"}
    if target == "portable":
        environment["TF_ONEDNN_ASSUME_FROZEN_WEIGHTS"] = "1"  # so oneDNN packs each matrix once
    environment["MALLOC_ARENA_MAX"] = "2"  # so threads share freed memory
    return environment


def add_batching_parameters(base: Place) -> None:
    """Put the settings beside the versions, any of which may be deleted. Edited ones are kept."""
    if not (base / BATCHING.name).exists():
        with new_file(base / BATCHING.name, tidy=False) as file:
            file.write_text(BATCHING_PARAMETERS, "utf-8")


def server_flags(manifest: Manifest, base: str) -> list[list[str]]:
    """List the flags that an export needs, in lines. `base` is the server's folder of versions."""
    lines = []
    if manifest["xla"]:
        lines.append(list(XLA_FLAGS))
    if manifest["target"] == "gpu":
        settings = f"--batching_parameters_file={base}/{BATCHING.name}"
        lines += [["--enable_batching", settings], list(THREADS)]
    return lines


def instructions(version: PathLike) -> str:
    """Return the path on a line of its own, and then commands to paste into a POSIX shell."""
    place = place_of(version)
    manifest = read_manifest(place)
    if isinstance(place, Path):
        place = place.absolute()
    name = re.sub(r"[^A-Za-z0-9_-]+", "_", place.parent.name).strip("_-") or "model"  # for a URL

    parts = [str(version), *_notes(manifest)]
    if not (isinstance(place, Path) or str(place).startswith(SERVERS_OWN)):
        copy = Path(name).absolute() / place.name
        fetch = _command([["python", "-c", FETCH], [str(place), str(copy)]])
        if manifest["target"] == "gpu":
            fetch += "\n" + _command([["cp", str(copy / BATCHING), str(copy.parent)]])
        parts.append(f"# A stock server cannot read this store, so copy it:\n{fetch}")
        place = copy
    parts.append(_how_to_serve(manifest, place, name))
    parts.append(_how_to_ask(manifest, name))
    return "\n\n".join(parts)


def _how_to_serve(manifest: Manifest, version: Place, name: str) -> str:
    title = "# Serve it"
    docker = ["docker", "run", "--rm"]
    image = IMAGE
    environment = variables(manifest["target"])
    if Server.of_manifest(manifest).has_gpu:
        title += " on a GPU"
        docker += ["--gpus", "all"]
        image += "-gpu"
        environment = EXACT
    for port in (GRPC_PORT, REST_PORT):
        docker += ["-p", f"127.0.0.1:{port}:{port}"]

    lines = [docker]
    if isinstance(version, Path):
        lines.append(["--mount", _mount(version.parent, f"/models/{name}")])
        flags = [NO_RETRIES]
        on_server = f"/models/{name}"
    else:
        title += ", from a server that can read this store and has its credentials"
        flags = [f"--model_base_path={version.parent}", *RETRIES]
        on_server = str(version.parent)
    for key, value in (environment | {"MODEL_NAME": name}).items():
        lines.append(["-e", f"{key}={value}"])
    lines += [[image, *flags], *server_flags(manifest, on_server)]
    return f"{title}:\n{_command(lines)}"


def _how_to_ask(manifest: Manifest, name: str) -> str:
    task = task_named(manifest["task"], manifest["options"])
    example = EXAMPLE | {"text": task.sample}
    for key, column in task.columns().items():
        text = example.get(key, example["text"])
        example[key] = np.asarray(column.sample(text)).tolist()
    row = {key: example[key] for key in manifest["signatures"][DEFAULT]}
    lines = [
        ["curl", f"http://127.0.0.1:{REST_PORT}/v1/models/{name}:predict"],
        ["-d", json.dumps({"instances": [row]})],
    ]
    return f"# Ask it:\n{_command(lines)}"


def _notes(manifest: Manifest) -> Iterator[str]:
    agreement = manifest["agreement"]
    if agreement:
        yield (
            f"# Agreement with float32 on {agreement['compared_on']} unseen texts: "
            f"{agreement['value']:.4f} ({agreement['measure']})."
        )
    if manifest["precision"] in INT8:
        yield f"# On a server with two cores, add {ONE_THREAD}. Short requests gain most."
    cold = [name for name in manifest["signatures"] if name not in (*manifest["warm_up"], ABOUT)]
    if cold:
        yield (
            f"# Not warmed up: {', '.join(cold)}. If clients will call one, export with --warm-up "
            "for each signature that they use."
        )
    if manifest["needs"]:
        yield f"# The server's CPU needs: {', '.join(manifest['needs'])}."


def _mount(source: Path, target: str) -> str:
    """Write a mount as Docker reads it: as one CSV record, in which a path may hold a comma."""
    record = io.StringIO()
    csv.writer(record).writerow(["type=bind", f"source={source}", f"target={target}", "readonly"])
    return record.getvalue().removesuffix("\r\n")


def _command(lines: list[list[str]]) -> str:
    return " \\\n  ".join(map(shlex.join, lines))
