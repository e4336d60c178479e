"""Made-up requests for a model that is being exported: to warm it up, and to try it."""

from collections.abc import Mapping

import numpy as np
import tensorflow as tf

from keras_bert_layers.errors import InputError
from keras_bert_layers.inference.compiled_runner import CompiledRunner
from keras_bert_layers.inference.mixed_rows import further_samples, refuse_mixed_rows
from keras_bert_layers.inference.signatures import Signatures
from keras_bert_layers.models.wrapping.checking import LONGER
from keras_bert_layers.serving.loader import Values
from keras_bert_layers.tasks.task import DEFAULT

SAMPLE = "A short [MASK] to warm up with. 这是一句话。"
VARIED = (
    SAMPLE,
    LONGER,
    "Ada Lovelace was born in [MASK] in 1815, and worked with Charles Babbage.",
    "I ordered it three weeks ago, it arrived broken, and nobody answers my e-mails!",
    "What a warm, clever and [MASK] film.",
    "How many people live in the north of Brazil?",
    "Shares of Acme Corp. fell 4.2% on Tuesday after it cut its forecast.",
    "这家酒店的房间很干净，服务也[MASK]好。",
    "会议定于五月在杭州举行，为期三天。",
    "ok",
)


def outputs_of(signatures: Signatures, number: int) -> dict[str, np.ndarray]:
    """Return the model's own floats for one of `VARIED`. A second text is the one before it."""
    names = signatures.inputs[DEFAULT]
    texts = {name: [VARIED[number - place]] for place, name in enumerate(names)}
    values = texts | further_samples(signatures, [VARIED[number]])
    inputs = {name: tf.constant(values[name]) for name in names}
    outputs = signatures.run.forward(signatures.task.prepared(signatures.setup, inputs).inputs)
    return {name: x.numpy() for name, x in outputs.items() if x.dtype.is_floating}


def sample_requests(signatures: Signatures) -> dict[str, Mapping[str, Values]]:
    """Make the inputs of one request for each signature."""
    tokens = signatures.setup.tokenizer(SAMPLE, max_length=8)
    values: dict[str, Values] = {name: x.numpy() for name, x in tokens.items()}
    values["mask_positions"] = np.ones((1, 1), np.int32)
    values |= further_samples(signatures, [SAMPLE])
    requests: dict[str, Mapping[str, Values]] = {}
    for signature in signatures.names:
        inputs = signatures[signature].structured_input_signature[1]
        requests[signature] = {name: values.get(name, [SAMPLE]) for name in inputs}
    return requests


def shape_requests(signatures: Signatures) -> list[dict[str, np.ndarray]]:
    """Make a request to `tokens` that fills each of a compiled model's shapes."""
    if not isinstance(signatures.run, CompiledRunner):
        return []
    one_row = sample_requests(signatures)["tokens"]
    token = {
        "token_ids": signatures.setup.tokenizer.special.sep,
        "segment_ids": 0,
        "padding_mask": 1,
    }
    requests = []
    for shape in signatures.run.shapes:
        request = {
            name: np.repeat(np.asarray(x), shape.lanes, axis=0) for name, x in one_row.items()
        }
        for name, value in token.items():
            request[name] = np.full((shape.lanes, shape.width), value, np.int32)
        requests.append(request)
    return requests


def try_out(signatures: Signatures, ours: bool) -> None:
    """Refuse a model that a server could not answer with."""
    for name, request in sample_requests(signatures).items():
        try:
            outputs = signatures[name](**{key: tf.constant(x) for key, x in request.items()})
        except tf.errors.OpError as error:
            cause = error.message.strip().rpartition("\n\n")[2][:400]
            raise InputError(f"Nothing is exported, as {name} fails on a sample: {cause}") from None
        numbers = (x for x in outputs.values() if x.dtype.is_floating)
        if ours and not all(np.isfinite(x).all() for x in numbers):
            raise InputError("Nothing is exported, as the model's answers are not finite numbers.")
    if not ours:
        refuse_mixed_rows(signatures)
