"""The inputs that a user's own model declares beside its tokens: texts, numbers and categories."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from keras_bert_layers.backend import Tensor, keras, layers_within, tf
from keras_bert_layers.data.memory import as_list
from keras_bert_layers.errors import InputError
from keras_bert_layers.text.preprocessor import Preprocessor
from keras_bert_layers.text.template import INPUT_NAMES
from keras_bert_layers.text.tokenizer import Tokenizer, as_strings

TOKEN_INPUTS = (*INPUT_NAMES, "mask_positions")
RESERVED = {"label", "labels", "sample_weight"}
RESERVED |= {"tokenizer", "max_length", "batch_size", "shuffle", "seed"}


class Column(NamedTuple):
    """An input's type, and the shape of one row of it."""

    dtype: str = "string"
    shape: tuple[int, ...] = ()

    def spec(self, name: str | None = None) -> tf.TensorSpec:
        return tf.TensorSpec((None, *self.shape), self.dtype, name)

    def tensor(self, name: str, values: Any) -> tf.Tensor:
        return tf.convert_to_tensor(self.array(name, values))

    def array(self, name: str, values: Any) -> Any:
        """Some rows' values, which must fit exactly. A number may be written as text."""
        rows = as_list(values)
        try:
            array = np.array(rows, object if self.dtype == "string" else float)
            if array.shape[1:] != self.shape and {array.shape[1:], self.shape} != {(), (1,)}:
                raise ValueError(f"each row has the shape {array.shape[1:]}")
            if self.dtype == "string":
                return tf.reshape(as_strings(array.ravel()), (-1, *self.shape))
            typed = np.array(rows, object).astype(self.dtype) if _all_whole(rows) else None
            typed = np.nan_to_num(array).astype(self.dtype) if typed is None else typed
            margin = 1e-2 if typed.dtype.kind == "f" else 0
            fits = np.isfinite(array) & np.isclose(typed, array, margin, 0)
            if wrong := np.argwhere(~fits & (array != 0))[:1, 0].tolist():
                raise ValueError(f"row {wrong[0]} is {rows[wrong[0]]!r}")
        except (OverflowError, TypeError, ValueError) as error:
            raise InputError(
                f"{name} takes {self.dtype} of shape {self.shape} in each row, but: "
                f"{str(error).rstrip('.')}."
            ) from error
        return typed.reshape(-1, *self.shape)

    def sample(self, text: str) -> Any:
        """One row's value, to try a model with."""
        if self.dtype == "string":
            return np.full(self.shape, text, object).tolist()
        return np.zeros(self.shape, self.dtype)


def _all_whole(rows: list[Any]) -> bool:
    """Large ids would lose digits on their way through a float."""
    return all(isinstance(row, int) for row in rows)


def declared(model: keras.Model) -> dict[str, Tensor]:
    """A functional model's inputs by name. A subclass declares none."""
    if not getattr(model, "inputs", None):
        return {}
    structure = getattr(model, "input", None)
    if isinstance(structure, Mapping) and not any(map(tf.nest.is_nested, structure.values())):
        return dict(structure)
    return {x.name: x for x in model.inputs}


def further_inputs(model: keras.Model) -> dict[str, Column]:
    """The inputs that a tokenizer does not give."""
    inputs, found = declared(model), {}
    if ("token_ids" in inputs or not inputs) == bool(preprocessors(model)):
        raise InputError(
            f"The model's inputs are {', '.join(inputs) or 'not declared'}. They must be named "
            "token_ids and, if it needs them, segment_ids and padding_mask; or else be made by "
            "keras.Input, with each text going through a kbl.Preprocessor."
        )
    for name, x in inputs.items():
        if name in TOKEN_INPUTS and "token_ids" in inputs:
            continue
        if name in RESERVED or (name in ("text", "text_pair") and "token_ids" in inputs):
            raise InputError(f"The input {name} has the name of one of our arguments. Rename it.")
        if None in tuple(x.shape)[1:]:
            raise InputError(f"The input {name} needs a fixed shape, not {tuple(x.shape)}.")
        found[name] = Column(tf.as_dtype(x.dtype).name, tuple(x.shape)[1:])
    return found


def preprocessors(model: keras.Model) -> list[Preprocessor]:
    return [layer for layer in layers_within(model) if isinstance(layer, Preprocessor)]


def tokenizer_of(model: keras.Model, given: Tokenizer | None) -> Tokenizer:
    if given and preprocessors(model):
        raise InputError("This model's Preprocessor has its own tokenizer; leave out tokenizer=.")
    layers = *preprocessors(model), *layers_within(model)
    carried = (getattr(layer, "tokenizer", None) for layer in layers)
    for found in (given,) if given else carried:
        if isinstance(found, Tokenizer):
            return found
    raise InputError("This model has no tokenizer of its own; pass one as tokenizer=.")
