"""Training data for a model that has no task's labels: a user's own, or an Encoder."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np

from keras_bert_layers.backend import Tensor, keras, layers_within, tf
from keras_bert_layers.data.cells import as_stored
from keras_bert_layers.data.rows import Rows
from keras_bert_layers.data.table import Table
from keras_bert_layers.errors import InputError
from keras_bert_layers.fitting.batching import Examples, collect
from keras_bert_layers.fitting.losses import IGNORED
from keras_bert_layers.layers import PositionSegmentEmbedding
from keras_bert_layers.models.compiling import on_tpu
from keras_bert_layers.tasks import inputs
from keras_bert_layers.text.template import INPUT_NAMES
from keras_bert_layers.text.tokenizer import Tokenizer


def output_names(model: keras.Model) -> list[str]:
    """Return the names of a model's outputs. A subclass declares none."""
    if inputs.declared(model) and isinstance(getattr(model, "output", None), Mapping):
        return list(model.output)
    return list(getattr(model, "output_names", None) or ())


def take_labels_by_output(model: keras.Model, table: Table) -> None:
    """If a table has a column named like each of the outputs, declare those to be the labels."""
    names = output_names(model)
    if names and set(names) <= set(table.names):
        columns = {f"label/{name}": name for name in names}
        table.reading = replace(table.reading, columns={**table.reading.columns, **columns})


def examples(
    model: keras.Model, columns: Rows, tokenizer: Tokenizer | None, max_length: int | None
) -> Examples:
    """Make examples of the rows, with the inputs that the model declares."""
    tokenizer = inputs.tokenizer_of(model, tokenizer)
    targets = _targets(model, columns.by_output("label") or columns.get("label"))
    further = inputs.checked_tensors(inputs.further_inputs(model), columns)

    preprocessors = inputs.preprocessors(model)
    if preprocessors:
        if max_length:
            raise InputError("This model's Preprocessor has its own max_length; set it there.")
        # The model tokenizes for itself. Doing so here too shows what it will cut, or not know.
        text = _longest_texts(further.values(), len(columns))
        pair = None
        widths = {}
        length = preprocessors[0].max_length
    else:
        text = columns["text"]
        pair = columns.get("text_pair")
        widths = _token_widths(model)
        length = _max_length(model, tokenizer, widths["token_ids"], max_length)

    def encode(chunk: slice) -> tuple[dict[str, tf.Tensor], tf.Tensor]:
        second = None if pair is None else pair[chunk]
        return tokenizer.encode(text[chunk], second, length, special_tokens=False)

    token_ids, segment_ids, truncated = collect(len(columns), encode)
    if targets is None:
        targets = ()
    targets = tf.nest.map_structure(lambda y: _for_tokens(y, token_ids, truncated), targets)
    return Examples(
        token_ids,
        segment_ids,
        targets,
        further=further,
        truncated=int(np.sum(truncated)),
        widths=widths,
        # Keras's losses and metrics would count rows that only fill a batch, so only a TPU has any.
        full_batches=on_tpu(model),
        no_target=0,
    )


def _longest_texts(columns: Iterable[tf.Tensor], rows: int) -> tf.Tensor:
    """Return the column of single texts that has the most bytes."""
    strings = [x for x in columns if x.dtype == tf.string and tf.size(x) == rows]
    return max(strings, key=lambda x: int(np.sum(tf.strings.length(x))))


def _token_widths(model: keras.Model) -> dict[str, int | None]:
    """Return the token inputs that the model takes, each with its length if that is fixed."""
    declared = inputs.declared(model)
    if not declared:
        return dict.fromkeys(INPUT_NAMES)
    return {name: declared[name].shape[1] for name in INPUT_NAMES if name in declared}


def _max_length(
    model: keras.Model, tokenizer: Tokenizer, width: int | None, given: int | None
) -> int:
    """Return the tokens that a row is cut to, within the input's `width` and the positions."""
    limit = width or 1 << 30
    for layer in layers_within(model):
        if isinstance(layer, PositionSegmentEmbedding):
            limit = min(limit, layer.max_positions)
    if given and given > limit:
        raise InputError(f"max_length is {given}, but the model takes {limit} tokens.")
    return given or min(getattr(model, "max_length", tokenizer.max_length), limit)


def _for_tokens(labels: Tensor, token_ids: tf.RaggedTensor, truncated: tf.Tensor) -> Tensor:
    """Drop from labels for each token their padding, and those of tokens that were cut off."""
    if not isinstance(labels, tf.RaggedTensor):
        return labels
    rows = labels.to_list()
    lengths = token_ids.row_lengths().numpy()
    each = zip(rows, lengths, truncated.numpy(), strict=True)
    for number, (row, length, is_cut) in enumerate(each):
        rest_is_padding = max(row[length:], default=-1) < 0
        if len(row) < length or not (is_cut or rest_is_padding):
            raise InputError(
                f"Row {number} has {len(row)} labels for {length} tokens, counting [CLS] and "
                "[SEP]. Give each token one, with -100 for none. For words, use kbl.Tagger."
            )
        of_separator = IGNORED if is_cut else row[length - 1]
        row[length - 1 :] = [of_separator]
    flat = tf.constant(list(chain.from_iterable(rows)), labels.dtype)
    return tf.RaggedTensor.from_row_lengths(flat, lengths)


def _targets(
    model: keras.Model, labels: Mapping[str, Sequence[object]] | Sequence[object] | None
) -> Tensor:
    """Turn labels into a tensor, or into a dict of tensors by output."""
    if labels is None:
        return None
    names = output_names(model)
    if isinstance(labels, Mapping):
        stray = [name for name in labels if name not in names]
        if names and stray:
            raise InputError(f"labels has {stray[0]!r}, but the outputs are {', '.join(names)}.")
        return {
            name: _numbers(f"labels[{name!r}]", column, _per_token(model, name))
            for name, column in labels.items()
        }
    if not names:
        return _numbers("labels", labels, per_token=False)
    if len(names) > 1:
        raise InputError(f"Give labels as a dict, with a column for each of {', '.join(names)}.")
    [name] = names
    targets = _numbers("labels", labels, _per_token(model, name))
    if isinstance(model.output, Mapping):
        return {name: targets}
    return targets


def _per_token(model: keras.Model, name: str) -> bool:
    """Whether an output has a value for each token."""
    if not inputs.declared(model):
        return False
    if isinstance(model.output, Mapping):
        output = model.output[name]
    else:
        output = model.outputs[output_names(model).index(name)]
    return len(output.shape) == 3 and output.shape[1] is None


def _numbers(name: str, values: Sequence[object], per_token: bool) -> tf.Tensor:
    """Turn a column of labels into a tensor, which is ragged if they are for each token."""
    rows: list[Any] = [as_stored(row) for row in values]
    if all(isinstance(row, str) and re.fullmatch(r"-?\d+(\.\d*)?", row) for row in rows):
        rows = [float(row) if "." in row else int(row) for row in rows]
    texts = [row for row in rows if isinstance(row, str)]
    if texts:
        raise InputError(
            f"{name} has the text {texts[0]!r}, but a model of your own has no names for its "
            "classes. Give their numbers, or name them with kbl.Classifier.wrap(model, labels)."
        )
    first = np.asarray(rows[0] if rows else 0)
    whole = all(np.asarray(row).dtype.kind in "biu" for row in rows)
    dtype = "int32" if whole else "float32"
    if per_token and first.ndim == 1:
        flat = inputs.Column(dtype).tensor(name, list(chain.from_iterable(rows)))
        return tf.RaggedTensor.from_row_lengths(flat, [len(row) for row in rows])
    return inputs.Column(dtype, first.shape).tensor(name, rows)
