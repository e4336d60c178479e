"""The requests that TF Serving runs before it reports a version as available."""

from collections.abc import Iterable
from pathlib import Path

import tensorflow as tf
from google.protobuf.empty_pb2 import Empty
from google.protobuf.message import DecodeError
from google.protobuf.unknown_fields import UnknownFieldSet
from tensorflow.core.framework.tensor_pb2 import TensorProto

from keras_bert_layers.serving.loader import Request

WARMUP = Path("assets.extra", "tf_serving_warmup_requests")
MAX_RECORDS = 1000  # a server refuses more


def write_warmup(path: Path, requests: Iterable[Request]) -> None:
    """Write a PredictionLog for each request."""
    with tf.io.TFRecordWriter(str(path)) as writer:
        for signature, inputs in requests:
            request = _field(1, _field(3, signature.encode()))  # model_spec.signature_name
            for name, value in inputs.items():
                tensor = tf.make_tensor_proto(value).SerializeToString()
                request += _field(2, _field(1, name.encode()) + _field(2, tensor))  # inputs[name]
            writer.write(_field(6, _field(1, request)))  # predict_log.request


def read_warmup(path: Path) -> list[Request]:
    """Read the requests in a warm-up file. A ValueError's message completes "The file ..."."""
    if not path.is_file():
        raise ValueError("is missing")
    try:
        batches = [_request(log) for log in tf.data.TFRecordDataset(str(path)).as_numpy_iterator()]
    except (tf.errors.OpError, DecodeError, TypeError, ValueError) as error:
        raise ValueError("is damaged, or holds something other than predict requests") from error
    if len(batches) > MAX_RECORDS:
        raise ValueError(f"has more than {MAX_RECORDS} requests")
    return batches


def _request(log: bytes) -> Request:
    (request,) = _fields(log, 6, 1)
    inputs = {}
    for entry in _fields(request, 2):
        (name,) = _fields(entry, 1)
        (tensor,) = _fields(entry, 2)
        inputs[name.decode()] = tf.make_ndarray(TensorProto.FromString(tensor))
    return Request(b"".join(_fields(request, 1, 3)).decode() or "serving_default", inputs)


def _fields(message: bytes, number: int, *inner: int) -> list[bytes]:
    """Return the payloads at a path of field numbers."""
    found = [f.data for f in UnknownFieldSet(Empty.FromString(message)) if f.field_number == number]
    if not inner:
        return found
    payloads = []
    for part in found:
        payloads += _fields(part, *inner)
    return payloads


def _field(number: int, payload: bytes) -> bytes:
    """Encode a length-delimited protobuf field, which spares a dependency on the server's API."""
    header = bytearray([number << 3 | 2])
    size = len(payload)
    while size > 0x7F:
        header.append(size & 0x7F | 0x80)
        size >>= 7
    return bytes([*header, size]) + payload
