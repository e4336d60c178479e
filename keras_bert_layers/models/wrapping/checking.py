"""Trying a user's model on a short row and a longer one, to refuse what would answer wrongly."""

from collections.abc import Mapping

import numpy as np

from keras_bert_layers.backend import tf
from keras_bert_layers.errors import InputError
from keras_bert_layers.models.wrapping.wrapped import Wrapped

SHORT = "a"
LONGER = "The tea in Oslo is very good, and so is the coffee. " * 2
PROBABILITIES = (
    "This model ends with a {}, so it gives probabilities. The task's loss and answers need "
    "logits: leave that activation out."
)
RESHAPING = ("Identity", "Cast", "Reshape", "Squeeze", "EnsureShape", "StridedSlice")  # ops


def refuse_probabilities(model: Wrapped) -> None:
    """Raise if a model ends with a softmax or a sigmoid, in whichever layer."""
    specs = dict.fromkeys(model.input_names, tf.TensorSpec((None, None), tf.int32))
    specs |= {name: column.spec() for name, column in model.further.items()}
    traced = tf.function(model.__call__, autograph=False).get_concrete_function(specs)
    for output in traced.outputs:
        while output.op.type in RESHAPING:
            output = output.op.inputs[0]
        if output.op.type in ("Softmax", "Sigmoid"):
            raise InputError(PROBABILITIES.format(output.op.type.lower()))
    for output in _outputs_for(model, [SHORT, LONGER]):  # such as the mean of several softmaxes
        if output.min() >= 0 and np.allclose(output.sum(-1), 1, 0, 1e-5):
            raise InputError(PROBABILITIES.format("softmax"))


def refuse_reading_padding(model: Wrapped) -> None:
    """Raise if a model's outputs for a row change when a longer row pads it."""
    tokens = model.tokenizer(SHORT)["token_ids"].shape[1]
    alone = _outputs_for(model, [SHORT])
    padded = _outputs_for(model, [SHORT, LONGER])
    for first, second in zip(alone, padded, strict=False):
        real = np.s_[0, :tokens] if first.ndim > 2 else np.s_[0]
        dtype = model.embedding.compute_dtype
        require_same({"output": first[real]}, {"output": second[real]}, dtype)


def require_same(
    alone: Mapping[str, np.ndarray], padded: Mapping[str, np.ndarray], dtype: str
) -> None:
    """Raise if the outputs for a row changed when a longer row padded it."""
    margin = 1e-3 if dtype == "float32" else 5e-2

    def same(a: np.ndarray, b: np.ndarray) -> bool:
        if np.shape(a) == np.shape(b) and np.asarray(a).dtype.kind == "f":
            return np.allclose(a, b, margin, margin, equal_nan=True)
        return np.array_equal(a, b)

    changed = [name for name in alone if not same(alone[name], padded[name])]
    if changed:
        raise InputError(
            f"A row's {' and '.join(changed)} depends on the other rows in its batch. Usually a "
            "layer reads the padding: GlobalMaxPooling1D, for one, ignores the mask. Pool with a "
            "layer that does not, or give the token inputs a fixed length."
        )


def _outputs_for(model: Wrapped, texts: list[str]) -> list[np.ndarray]:
    """There are none if the model rejects the made-up values of its further inputs."""
    inputs = dict(model.tokenizer(texts))
    inputs["mask_positions"] = tf.ones((len(texts), 1), tf.int32)
    for name, column in model.further.items():
        inputs[name] = column.tensor(name, [column.sample(text) for text in texts])
    try:
        return [output.numpy() for output in model(inputs)]
    except tf.errors.InvalidArgumentError:
        return []
