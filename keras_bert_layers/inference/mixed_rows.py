"""Refusing a user's model whose answer to a row depends on the other rows in its batch."""

from collections.abc import Sequence

import numpy as np

from keras_bert_layers.backend import tf
from keras_bert_layers.errors import InputError
from keras_bert_layers.inference.signatures import Signatures
from keras_bert_layers.tasks.task import DEFAULT

SHORT = "a"
LONGER = "The tea in Oslo is very good, and so is the coffee. " * 2


def refuse_mixed_rows(signatures: Signatures) -> None:
    """Raise if the answer to a row changes when a longer row pads it.

    The signatures must not be compiled, as those pad a lone row too.
    """

    def first_row(*texts: str) -> dict[str, np.ndarray]:
        values = further_samples(signatures, texts)
        inputs = {name: tf.constant(values.get(name, texts)) for name in signatures.inputs[DEFAULT]}
        return {name: x[0].numpy() for name, x in signatures[DEFAULT](**inputs).items()}

    alone = first_row(SHORT)
    padded = first_row(SHORT, LONGER)
    margin = 1e-3 if signatures.embedding.compute_dtype == "float32" else 5e-2

    def same(a: np.ndarray, b: np.ndarray) -> bool:
        if np.shape(a) == np.shape(b) and np.asarray(a).dtype.kind == "f":
            return np.allclose(a, b, margin, margin, equal_nan=True)
        return np.array_equal(a, b)

    changed = [name for name in alone if not same(alone[name], padded[name])]
    if changed:
        raise InputError(
            f"A row's {' and '.join(changed)} depends on the other rows in its batch. Usually a "
            "layer reads the padding: GlobalMaxPooling1D, for one, ignores the mask. "
            "kbl.Embedder pools over real tokens."
        )


def further_samples(signatures: Signatures, texts: Sequence[str]) -> dict[str, list | np.ndarray]:
    """Make a row for each text, of the inputs that no tokenizer gives."""
    inputs: dict[str, list | np.ndarray] = {}
    for name, column in signatures.run.further.items():
        rows = [column.sample(text) for text in texts]
        inputs[name] = rows if column.dtype == "string" else np.array(rows)
    return inputs
