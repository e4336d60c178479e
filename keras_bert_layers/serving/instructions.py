"""The commands that serve an export and ask it a question."""

import csv
import io
import json
import re
import shlex
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from keras_bert_layers.inference.manifest import ABOUT, read_manifest
from keras_bert_layers.io.places import PathLike, place_of
from keras_bert_layers.models.kinds import task_named
from keras_bert_layers.tasks.custom import columns_in

XLA_FLAGS = ("--xla_cpu_compilation_enabled=true", "--xla_gpu_compilation_enabled=true")
NO_RETRIES = "--max_num_load_retries=0"  # retrying a broken version keeps the next one waiting
# In a store, a version can be seen for some seconds before its last file is there.
RETRIES = ("--max_num_load_retries=12", "--load_retry_interval_micros=5000000")
ONE_THREAD = "--tensorflow_intra_op_parallelism=1"  # a batch still runs as two halves
# Or recent GPUs round float32's products. XLA's Triton kernels would not read the first variable.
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
GRPC_PORT, REST_PORT = 8500, 8501
EXAMPLE = {
    "text_pair": "She wrote about an engine.",
    "question": "Where was she born?",
    "context": "Ada Lovelace was born in London.",
}


def variables(target: str) -> dict[str, str]:
    """A CPU server's environment: oneDNN packs each matrix once, and threads share freed memory."""
    packing = {"TF_ONEDNN_ASSUME_FROZEN_WEIGHTS": "1"} if target == "portable" else {}
    return {"TF_ENABLE_ONEDNN_OPTS": "1"} | packing | {"MALLOC_ARENA_MAX": "2"}


def server_flags(manifest: Mapping[str, Any], version: str) -> list[list[str]]:
    """Those that an export needs, in lines. `version` is its folder, as the server sees it."""
    lines = [list(XLA_FLAGS)] if manifest["xla"] else []
    if manifest["target"] == "gpu":
        settings = f"--batching_parameters_file={version}/{BATCHING.as_posix()}"
        lines += [["--enable_batching", settings], list(THREADS)]
    return lines


def instructions(version: PathLike) -> str:
    """The path on a line of its own, then commands to paste into a POSIX shell."""
    manifest = read_manifest(place := place_of(version))
    base = place.absolute().parent if isinstance(place, Path) else place.parent
    name = re.sub(r"[^A-Za-z0-9_-]+", "_", base.name).strip("_-") or "model"  # safe in a URL

    for_gpus = manifest["target"] == "gpu" or manifest["xla"] or manifest["precision"] != "float32"
    on_gpu = for_gpus and not manifest["needs"]
    ports = [word for port in (GRPC_PORT, REST_PORT) for word in ("-p", f"127.0.0.1:{port}:{port}")]
    environment = (EXACT if on_gpu else variables(manifest["target"])) | {"MODEL_NAME": name}
    fetch = []
    if not (isinstance(base, Path) or str(base).startswith(SERVERS_OWN)):
        base = Path(name).absolute()
        copy = ["python", "-c", FETCH], [str(place), str(base / place.name)]
        fetch.append(f"# A stock server cannot read this store, so copy it:\n{_command([*copy])}")
    flags = [NO_RETRIES] if isinstance(base, Path) else [f"--model_base_path={base}", *RETRIES]
    serve = [
        ["docker", "run", "--rm", *(["--gpus", "all"] if on_gpu else []), *ports],
        *([["--mount", _mount(base, f"/models/{name}")]] if isinstance(base, Path) else []),
        *(["-e", f"{key}={value}"] for key, value in environment.items()),
        [f"{IMAGE}-gpu" if on_gpu else IMAGE, *flags],
        *server_flags(
            manifest, f"/models/{name}/{place.name}" if isinstance(base, Path) else str(place)
        ),
    ]

    task = task_named(manifest["task"], manifest["options"])
    example = EXAMPLE | {"text": task.sample}
    for column, further in columns_in(task).items():
        example[column] = np.asarray(further.sample(example.get(column, example["text"]))).tolist()
    row = {column: example[column] for column in manifest["signatures"]["serving_default"]}
    ask = [
        ["curl", f"http://127.0.0.1:{REST_PORT}/v1/models/{name}:predict"],
        ["-d", json.dumps({"instances": [row]})],
    ]
    where = " on a GPU" if on_gpu else ""
    if not isinstance(base, Path):
        where += ", from a server that can read this store and has its credentials"
    parts = [version, *_notes(manifest), *fetch, f"# Serve it{where}:\n{_command(serve)}"]
    return "\n\n".join(map(str, [*parts, f"# Ask it:\n{_command(ask)}"]))


def _notes(manifest: Mapping[str, Any]) -> Iterator[str]:
    if found := manifest["agreement"]:
        yield (
            f"# Agreement with float32 on {found['compared_on']} unseen texts: "
            f"{found['value']:.4f} ({found['measure']})."
        )
    if manifest["precision"] == "int8":
        yield f"# On a server with two cores, add {ONE_THREAD}. Short requests gain most."
    if cold := [
        name for name in manifest["signatures"] if name not in (*manifest["warm_up"], ABOUT)
    ]:
        yield (
            f"# Not warmed up: {', '.join(cold)}. If clients will call one, export with --warm-up "
            "for each signature that they use."
        )
    if manifest["needs"]:
        yield f"# The server's CPU needs: {', '.join(manifest['needs'])}."


def _mount(source: Path, target: str) -> str:
    """Docker reads this value as one CSV record, so that a path may hold a comma or a quote."""
    record = io.StringIO()
    csv.writer(record).writerow(["type=bind", f"source={source}", f"target={target}", "readonly"])
    return record.getvalue().removesuffix("\r\n")


def _command(lines: list[list[str]]) -> str:
    return " \\\n  ".join(map(shlex.join, lines))
