"""The inputs that a user's own model declares beside its tokens: texts, numbers and categories."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from keras_bert_layers.backend import Tensor, keras, layers_within, tf
from keras_bert_layers.data.cells import parsed
from keras_bert_layers.data.memory import as_list
from keras_bert_layers.data.rows import Rows
from keras_bert_layers.data.source import Origin
from keras_bert_layers.errors import InputError
from keras_bert_layers.tasks.options import TaskOptions
from keras_bert_layers.text.preprocessor import Preprocessor
from keras_bert_layers.text.template import INPUT_NAMES
from keras_bert_layers.text.tokenizer import Tokenizer, as_strings

TOKEN_INPUTS = (*INPUT_NAMES, "mask_positions")
TRUTHS = {"true": 1, "false": 0}
RESERVED = {"label", "labels", "sample_weight"}
RESERVED |= {"tokenizer", "max_length", "batch_size", "shuffle", "seed"}


class Column(NamedTuple):
    """An input's type, and the shape of one row of it."""

    dtype: str = "string"
    shape: tuple[int, ...] = ()

    def spec(self, name: str | None = None) -> tf.TensorSpec:
        return tf.TensorSpec((None, *self.shape), self.dtype, name)

    def tensor(self, name: str, values: object) -> tf.Tensor:
        return tf.convert_to_tensor(self.array(name, values))

    def array(self, name: str, values: object) -> Tensor:
        """Convert some rows' values, which must fit exactly. A number may be written as text."""
        rows = as_list(values)
        if self.dtype != "string" and self.shape not in ((), (1,)):
            rows = [parsed(row) for row in rows]  # a vector in a CSV file is written out
        if self.dtype == "bool":
            rows = [TRUTHS.get(row.lower(), row) if isinstance(row, str) else row for row in rows]
        try:
            array = np.array(rows, object if self.dtype == "string" else float)
            row_shape = array.shape[1:]
            if row_shape != self.shape and {row_shape, self.shape} != {(), (1,)}:
                raise ValueError(f"each row has the shape {row_shape}")
            if self.dtype == "string":
                return tf.reshape(as_strings(array.ravel()), (-1, *self.shape))
            typed = self._numbers(rows, array)
        except (OverflowError, TypeError, ValueError) as error:
            raise InputError(
                f"{name} takes {self.dtype} of shape {self.shape} in each row, but: "
                f"{str(error).rstrip('.')}."
            ) from error
        return typed.reshape(-1, *self.shape)

    def _numbers(self, rows: Sequence[object], floats: np.ndarray) -> np.ndarray:
        """Cast numbers to this type. Raises `ValueError` at the first that it would change."""
        if all(isinstance(row, int) for row in rows):  # large ids would lose digits as floats
            typed = np.array(rows, object).astype(self.dtype)
        else:
            typed = np.nan_to_num(floats).astype(self.dtype)
        margin = 1e-2 if typed.dtype.kind == "f" else 0
        fits = np.isfinite(floats) & np.isclose(typed, floats, margin, 0)
        wrong = np.argwhere(~fits & (floats != 0))
        if len(wrong):
            first = wrong[0, 0]
            raise ValueError(f"row {first} is {rows[first]!r}")
        return typed

    def check(self, name: str, cell: object, origin: Origin, line: int) -> None:
        """Raise, and say where, if one row's value does not fit."""
        try:
            self.array(name, [cell])
        except InputError as error:
            raise origin.error(line, re.sub("[Rr]ow 0 is", "it is", str(error))) from error

    def sample(self, text: str) -> object:
        """Return one row's value, to try a model with."""
        if self.dtype == "string":
            return np.full(self.shape, text, object).tolist()
        return np.zeros(self.shape, self.dtype)


def columns_of(stored: Mapping[str, Sequence[Any]]) -> dict[str, Column]:
    """Return some inputs, given each as a task's options store it: its type and its shape."""
    return {name: Column(dtype, tuple(shape)) for name, (dtype, shape) in stored.items()}


def checked_tensors(columns: Mapping[str, Column], rows: Rows) -> dict[str, tf.Tensor]:
    """Convert the rows' further inputs. An error names the line of the first that does not fit."""
    tensors = {}
    for name, column in columns.items():
        try:
            tensors[name] = column.tensor(name, rows[name])
        except InputError:
            for line, cell in zip(rows.lines, rows[name], strict=True):
                column.check(name, cell, rows.origin, line)
            raise
    return tensors


def declared(model: keras.Model) -> dict[str, Tensor]:
    """Return a functional model's inputs by name. A subclass declares none."""
    if not getattr(model, "inputs", None):
        return {}
    structure = getattr(model, "input", None)
    if isinstance(structure, Mapping) and not any(map(tf.nest.is_nested, structure.values())):
        return dict(structure)
    return {x.name: x for x in model.inputs}


def further_inputs(model: keras.Model) -> dict[str, Column]:
    """Return the inputs that a tokenizer does not give."""
    inputs = declared(model)
    takes_tokens = "token_ids" in inputs or not inputs
    if takes_tokens == bool(preprocessors(model)):
        raise InputError(
            f"The model's inputs are {', '.join(inputs) or 'not declared'}. They must be named "
            "token_ids and, if it needs them, segment_ids and padding_mask; or else be made by "
            "keras.Input, with each text going through a kbl.Preprocessor. Or give the model to "
            "the `wrap` of its task, as in kbl.Classifier.wrap(model, labels, tokenizer)."
        )
    found = {}
    for name, x in inputs.items():
        if name in TOKEN_INPUTS and "token_ids" in inputs:
            continue
        found[name] = column_for(name, x, beside_tokens="token_ids" in inputs)
    return found


def column_for(name: str, x: Tensor, beside_tokens: bool) -> Column:
    """Return the column for a further input. Beside tokens, `text` is what those are made from."""
    if name in RESERVED or (beside_tokens and name in ("text", "text_pair", "words")):
        raise InputError(f"The input {name} has the name of one of our arguments. Rename it.")
    if None in tuple(x.shape)[1:]:
        raise InputError(f"The input {name} needs a fixed shape, not {tuple(x.shape)}.")
    return Column(tf.as_dtype(x.dtype).name, tuple(x.shape)[1:])


def preprocessors(model: keras.Model) -> list[Preprocessor]:
    """List the layers by which a model tokenizes for itself. A task model takes tokens."""
    if isinstance(getattr(model, "task", None), TaskOptions):
        return []
    return [layer for layer in layers_within(model) if isinstance(layer, Preprocessor)]


def tokenizer_of(model: keras.Model, given: Tokenizer | None) -> Tokenizer:
    """Return the tokenizer that was given, or else the first that the model's layers carry."""
    if given and preprocessors(model):
        raise InputError("This model's Preprocessor has its own tokenizer; leave out tokenizer=.")
    candidates: list[object] = [given]
    if not given:
        layers = [*preprocessors(model), *layers_within(model)]
        candidates = [getattr(layer, "tokenizer", None) for layer in layers]
    for candidate in candidates:
        if isinstance(candidate, Tokenizer):
            return candidate
    raise InputError("This model has no tokenizer of its own; pass one as tokenizer=.")
