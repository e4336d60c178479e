"""End to end against the real TF Serving, with batching inside each export."""

import http.client
import itertools
import json
import shutil
import socket
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest
import tensorflow as tf
from tensorflow_serving.apis import predict_pb2, prediction_service_pb2_grpc

import keras_bert_layers as kbl
from keras_bert_layers.inference.manifest import read_manifest
from keras_bert_layers.inference.predictor import Predictor
from keras_bert_layers.serving.instructions import server_flags
from tests.serving.support import MODELS, difference, predicted, requests_for, rows_of, small_model

HOST, SERVER = "127.0.0.1", shutil.which("tensorflow_model_server")

pytestmark = pytest.mark.skipif(not SERVER, reason="tensorflow_model_server is not on PATH")


def rest(port, path, body=None):
    connection = http.client.HTTPConnection(HOST, port, timeout=60)
    try:
        connection.request("POST" if body else "GET", path, body and json.dumps(body))
        return json.load(connection.getresponse())
    finally:
        connection.close()


def is_available(port):
    try:
        versions = rest(port, "/v1/models/model").get("model_version_status", [])
    except OSError:
        return False
    return [version["state"] for version in versions] == ["AVAILABLE"]


@pytest.fixture(scope="module", params=[*itertools.product(MODELS, ["portable", "gpu"])])
def serving(request, tmp_path_factory):
    """A model, its export, and the gRPC and REST ports of a server that has loaded it."""
    name, target = request.param
    model = small_model(name)
    export = kbl.export(
        model, tmp_path_factory.mktemp("served"), target=target, precision="float32"
    )
    needed = itertools.chain(*server_flags(read_manifest(export), str(export.parent)))
    with socket.create_server((HOST, 0)) as first, socket.create_server((HOST, 0)) as second:
        ports = first.getsockname()[1], second.getsockname()[1]
    flags = {
        "port": ports[0],
        "rest_api_port": ports[1],
        "model_name": "model",
        "model_base_path": export.parent,
        "max_num_load_retries": 0,
    }
    with subprocess.Popen(
        [SERVER, *needed, *(f"--{key}={value}" for key, value in flags.items())]
    ) as server:
        try:
            deadline = time.monotonic() + 120
            while not is_available(ports[1]):
                assert server.poll() is None and time.monotonic() < deadline, "it did not load"
                time.sleep(0.2)
            yield model, export, *ports
        finally:
            server.kill()


def test_rest_answers_as_predict_does(serving):
    model, export, _, port = serving
    decode = Predictor.of(model).decode
    for batch in requests_for(export):
        body = {"signature_name": batch.signature, "inputs": batch.inputs}
        reply = rest(port, "/v1/models/model:predict", body)
        assert "error" not in reply
        answers = list(
            decode({key: np.array(x) for key, x in reply["outputs"].items()}, rows_of(batch))
        )
        assert difference(answers, predicted(model, [batch])) < 1e-4


def test_a_clients_deadline_fails_no_other_clients_request(serving):
    _, export, port, _ = serving
    inputs = {key: tf.make_tensor_proto(x[:1]) for key, x in requests_for(export)[0].inputs.items()}
    name = requests_for(export)[0].signature
    request = predict_pb2.PredictRequest(
        model_spec={"name": "model", "signature_name": name}, inputs=inputs
    )
    with grpc.insecure_channel(f"{HOST}:{port}", [("grpc.enable_http_proxy", 0)]) as channel:
        client = prediction_service_pb2_grpc.PredictionServiceStub(channel)

        def failure(seconds):
            return client.Predict.future(request, timeout=seconds).exception()

        deadlines = [0.002, 60, 60, 60] * 100
        with ThreadPoolExecutor(16) as pool:
            failures = list(pool.map(failure, deadlines))
    assert any(failures[::4]), "no deadline was missed, so nothing was shown"
    assert not any(x for x, seconds in zip(failures, deadlines, strict=True) if seconds == 60)


def test_grpc_answers_as_predict_does(serving):
    model, export, port, _ = serving
    decode = Predictor.of(model).decode
    with grpc.insecure_channel(f"{HOST}:{port}", [("grpc.enable_http_proxy", 0)]) as channel:
        client = prediction_service_pb2_grpc.PredictionServiceStub(channel)
        for batch in requests_for(export):
            request = predict_pb2.PredictRequest(
                model_spec={"name": "model", "signature_name": batch.signature},
                inputs={key: tf.make_tensor_proto(x) for key, x in batch.inputs.items()},
            )
            outputs = client.Predict(request, timeout=60).outputs
            answers = list(
                decode({key: tf.make_ndarray(x) for key, x in outputs.items()}, rows_of(batch))
            )
            assert difference(answers, predicted(model, [batch])) < 1e-4
