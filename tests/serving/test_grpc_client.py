"""The manual's gRPC client, against a stand-in for the server."""

from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import tensorflow as tf
from tensorflow_serving.apis import predict_pb2
from tensorflow_serving.apis import prediction_service_pb2_grpc as service

from tests.data import ROOT
from tests.test_docs import blocks

VECTORS = np.ones((2000, 768), np.float32)  # 6 MB, where gRPC's own limit is 4


class Embedding(service.PredictionServiceServicer):
    def Predict(self, request, context):
        return predict_pb2.PredictResponse(outputs={"embedding": tf.make_tensor_proto(VECTORS)})


def test_the_client_takes_a_large_reply(monkeypatch):
    monkeypatch.setenv("no_grpc_proxy", "127.0.0.1")
    [code] = (code for code in blocks(ROOT / "docs/requests.md", "py") if "grpc" in code)
    names = {}
    exec(code, names)
    with ThreadPoolExecutor(1) as pool:
        server = grpc.server(pool)
        service.add_PredictionServiceServicer_to_server(Embedding(), server)
        port = server.add_insecure_port("127.0.0.1:0")
        server.start()
        try:
            reply = names["ask"](f"127.0.0.1:{port}", "vectors", ["tea"] * len(VECTORS))
        finally:
            server.stop(None).wait()
    assert np.array_equal(reply["embedding"], VECTORS)
