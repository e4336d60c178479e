"""Refusing a user's model whose answer to a row depends on the other rows in its batch."""

from collections.abc import Sequence

import numpy as np

from keras_bert_layers.backend import tf
from keras_bert_layers.inference.signatures import Signatures
from keras_bert_layers.models.wrapping.checking import (
    LONGER,
    SHORT,
    refuse_reading_padding,
    require_same,
)
from keras_bert_layers.models.wrapping.wrapped import is_wrapped
from keras_bert_layers.tasks.task import DEFAULT


def refuse_mixed_rows(signatures: Signatures) -> None:
    """Raise if the answer to a row changes when a longer row pads it.

    The signatures must not be compiled, as those pad a lone row too.
    """
    if is_wrapped(signatures.run.model):  # training may have made a fault show that did not before
        refuse_reading_padding(signatures.run.model.encoder)
        return

    def first_row(*texts: str) -> dict[str, np.ndarray]:
        values = further_samples(signatures, texts)
        inputs = {name: tf.constant(values.get(name, texts)) for name in signatures.inputs[DEFAULT]}
        return {name: x[0].numpy() for name, x in signatures[DEFAULT](**inputs).items()}

    require_same(first_row(SHORT), first_row(SHORT, LONGER), signatures.embedding.compute_dtype)


def further_samples(signatures: Signatures, texts: Sequence[str]) -> dict[str, list | np.ndarray]:
    """Make a row for each text, of the inputs that no tokenizer gives."""
    inputs: dict[str, list | np.ndarray] = {}
    for name, column in signatures.run.further.items():
        rows = [column.sample(text) for text in texts]
        inputs[name] = rows if column.dtype == "string" else np.array(rows)
    return inputs
