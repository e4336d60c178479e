"""The requests that TF Serving runs before it reports a version as available."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import tensorflow as tf


def write_warmup(path: Path, requests: Mapping[str, Mapping[str, Any]]) -> None:
    """One PredictionLog for each signature's inputs."""
    with tf.io.TFRecordWriter(str(path)) as writer:
        for signature, inputs in requests.items():
            request = _field(1, _field(3, signature.encode()))  # model_spec.signature_name
            for name, value in inputs.items():
                tensor = tf.make_tensor_proto(value).SerializeToString()
                request += _field(2, _field(1, name.encode()) + _field(2, tensor))  # inputs[name]
            writer.write(_field(6, _field(1, request)))  # predict_log.request


def _field(number: int, payload: bytes) -> bytes:
    """A length-delimited protobuf field. Four of them are not worth a dependency on the server's API."""
    header, size = bytearray([number << 3 | 2]), len(payload)
    while size > 0x7F:
        header.append(size & 0x7F | 0x80)
        size >>= 7
    return bytes([*header, size]) + payload
