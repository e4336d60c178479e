"""The server's configuration files, and the commands that an export prints."""

import csv
import json
import re
import shutil
from pathlib import Path

import fsspec
import kubernetes_validate
import numpy as np
import pytest
import yaml
from google.protobuf import text_format
from tensorflow_serving.config.model_server_config_pb2 import ModelServerConfig

import keras_bert_layers as kbl
from keras_bert_layers.inference.manifest import MANIFEST
from keras_bert_layers.serving.instructions import (
    BATCHING_PARAMETERS,
    EXACT,
    IMAGE,
    THREADS,
    XLA_FLAGS,
    add_batching_parameters,
    instructions,
    variables,
)
from keras_bert_layers.serving.loader import Request
from tests.data import ROOT
from tests.helpers import run
from tests.serving.support import run_batches, small_model

FOLDER = ROOT / "saved_models"


def pasted(export):
    """The arguments that docker and curl get when a shell runs the printed commands."""
    path, _, commands = instructions(export).partition("\n\n")
    assert path == str(export)
    echoes = "docker() { printf '%s\\0' \"$@\" ''; }; curl() { printf '%s\\0' \"$@\"; }\n"
    docker, curl = run("sh", "-c", echoes + commands).stdout[:-1].split("\0\0")
    return docker.split("\0"), curl.split("\0")


def values_of(flag, words):
    return [words[index + 1] for index, word in enumerate(words) if word == flag]


def test_the_model_list_is_valid():
    config = text_format.Parse((FOLDER / "models.config").read_text(), ModelServerConfig())
    (model,) = config.model_config_list.config
    assert (model.base_path, model.model_platform) == (f"/models/{model.name}", "tensorflow")


def test_the_compose_file_listens_on_localhost_and_sets_what_the_printed_command_does():
    service = yaml.safe_load((FOLDER / "compose.yaml").read_text())["services"]["serving"]
    assert service["image"] == IMAGE
    assert service["ports"] == ["127.0.0.1:8500:8500", "127.0.0.1:8501:8501"]
    assert service["volumes"] == [".:/models:ro"]
    flags = dict(flag.split("=") for flag in service["command"])
    assert "--enable_batching" not in flags and flags["--max_num_load_retries"] == "0"
    assert (FOLDER / Path(flags["--model_config_file"]).relative_to("/models")).is_file()
    assert service["environment"] == variables("portable")
    assert {*THREADS} <= {*service["command"]}


def test_the_compose_file_for_a_gpu_sets_what_the_printed_command_does():
    service = yaml.safe_load((FOLDER / "compose-gpu.yaml").read_text())["services"]["serving"]
    assert service["image"] == f"{IMAGE}-gpu" and service["environment"] == EXACT
    assert service["ports"] == ["127.0.0.1:8500:8500", "127.0.0.1:8501:8501"]
    batching = "--enable_batching", "--batching_parameters_file=/models/batching.config"
    assert {*XLA_FLAGS, *THREADS, *batching} <= {*service["command"]}
    assert (FOLDER / "batching.config").read_text() == BATCHING_PARAMETERS


def test_the_kubernetes_manifest_fits_the_schema_and_names_what_it_uses():
    found = {x["kind"]: x for x in yaml.safe_load_all((FOLDER / "kubernetes.yaml").read_text())}
    for resource in found.values():
        kubernetes_validate.validate(resource, "1.35", strict=True)
    with pytest.raises(kubernetes_validate.ValidationError):
        kubernetes_validate.validate(found["Service"] | {"specs": {}}, "1.35", strict=True)

    pod = found["Deployment"]["spec"]["template"]
    assert found["Service"]["spec"]["selector"] == pod["metadata"]["labels"]
    [server] = pod["spec"]["containers"]
    environment = {x["name"]: x["value"] for x in server["env"]}
    assert environment == variables("portable") | {"MODEL_NAME": "sentiment"}
    assert {*THREADS} <= {*server["args"]}
    [(file, text)] = found["ConfigMap"]["data"].items()
    assert f"--monitoring_config_file=/config/{file}" in server["args"]
    assert f'path: "{pod["metadata"]["annotations"]["prometheus.io/path"]}"' in text


@pytest.mark.parametrize(
    ("name", "columns"),
    [("tag", ["text"]), ("regression", ["text", "text_pair"]), ("qa", ["question", "context"])],
)
def test_the_printed_request_has_the_tasks_inputs(exported, name, columns):
    docker, (url, _, body) = pasted(exported(name)[1])
    assert values_of("-p", docker) == ["127.0.0.1:8500:8500", "127.0.0.1:8501:8501"]
    assert values_of("-e", docker) == [
        *("TF_ENABLE_ONEDNN_OPTS=1", "TF_ONEDNN_ASSUME_FROZEN_WEIGHTS=1"),
        *("MALLOC_ARENA_MAX=2", f"MODEL_NAME={name}"),
    ]
    assert docker[-2:] == ["tensorflow/serving:2.20.0", "--max_num_load_retries=0"]
    assert url == f"http://127.0.0.1:8501/v1/models/{name}:predict"
    assert [sorted(row) for row in json.loads(body)["instances"]] == [sorted(columns)]


def test_an_awkward_path_survives_the_shell_and_docker(exported, tmp_path):
    base = tmp_path / 'Zoë\'s "best", $HOME: 模型'
    docker, (url, *_) = pasted(shutil.copytree(exported("tag")[1], base / "3"))
    (mount,) = csv.reader(values_of("--mount", docker))
    assert mount == ["type=bind", f"source={base}", "target=/models/Zo_s_best_HOME", "readonly"]
    assert url.endswith("/Zo_s_best_HOME:predict")


def test_an_export_for_a_gpu_prints_the_image_and_the_flags_that_it_needs(exported, tmp_path):
    export = shutil.copytree(exported("tag")[1], tmp_path / "ner" / "3")
    manifest = json.loads((export / MANIFEST).read_text())
    (export / MANIFEST).write_text(json.dumps(manifest | {"xla": True, "target": "gpu"}))
    docker, _ = pasted(export)
    assert values_of("--gpus", docker) == ["all"]
    assert docker[-8:] == [
        "tensorflow/serving:2.20.0-gpu",
        "--max_num_load_retries=0",
        "--xla_cpu_compilation_enabled=true",
        "--xla_gpu_compilation_enabled=true",
        "--enable_batching",
        "--batching_parameters_file=/models/ner/batching.config",
        "--grpc_max_threads=256",
        "--rest_api_num_threads=256",
    ]


@pytest.mark.slow
def test_the_printed_command_for_a_gpu_outlives_its_version(tmp_path):
    export = kbl.export(small_model("embed"), tmp_path / "e", target="gpu", precision="float32")
    docker, _ = pasted(export)
    shutil.rmtree(export)
    [flag] = (word for word in docker if word.startswith("--batching_parameters_file="))
    settings = export.parent / Path(flag.partition("=")[2]).relative_to("/models/e")
    assert settings.read_text() == BATCHING_PARAMETERS


@pytest.mark.slow
def test_a_copy_from_a_store_gets_the_batching_parameters_too(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    base = "memory://batched/vectors"
    export = kbl.export(small_model("embed"), base, target="gpu", precision="float32", xla=False)
    store, path = fsspec.url_to_fs(base)
    assert store.cat(f"{path}/batching.config").decode() == BATCHING_PARAMETERS
    store.get(f"{path}/1/", "vectors/1", recursive=True)  # no other process can read this store
    [copy] = (line for line in instructions(export).splitlines() if line.startswith("cp "))
    run("sh", "-c", copy)
    assert Path("vectors/batching.config").read_text() == BATCHING_PARAMETERS


def test_edited_batching_parameters_are_kept(tmp_path):
    edited = tmp_path / "batching.config"
    edited.write_text("num_batch_threads { value: 2 }")
    add_batching_parameters(tmp_path)
    assert edited.read_text() == "num_batch_threads { value: 2 }"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("heading", "name"),
    [
        ("Classification", "classify"),
        ("Multi-label", "multi-label"),
        ("Pairs, reranking and regression", "regression"),
        ("NER and tagging", "tag"),
        ("Question answering", "qa"),
        ("Fill-mask", "pretrain"),
        ("Embeddings", "embed"),
        ("Token ids", "classify"),
    ],
)
def test_the_manuals_requests_get_responses_of_the_form_shown(exported, heading, name):
    page = (ROOT / "docs" / "requests.md").read_text("utf-8")
    lines = re.search(rf"## {heading}\n.*?```json\n(.*?)\n(.*?)\n```", page, re.S).groups()
    request, response = map(json.loads, lines)
    [row], [shown] = request["instances"], response["predictions"]
    signature = request.get("signature_name", "serving_default")
    inputs = {key: [x] if isinstance(x, str) else np.int32([x]) for key, x in row.items()}
    [outputs] = run_batches(exported(name)[1], [Request(signature, inputs)])

    def form(x):
        return x.ndim, x.dtype.kind.replace("U", "O")

    assert {k: form(x) for k, x in outputs.items()} == {
        k: form(np.array([x])) for k, x in shown.items()
    }
