"""Training data for a model that has no task's labels: a user's own, or an Encoder."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np

from keras_bert_layers.backend import keras, layers_within, tf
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
    """Empty for a subclass, which declares none."""
    outputs = getattr(model, "output", None) if inputs.declared(model) else None
    names = outputs if isinstance(outputs, Mapping) else getattr(model, "output_names", None)
    return list(names or ())


def take_labels_by_output(model: keras.Model, table: Table) -> None:
    """If a table has a column named like each of the outputs, declare those to be the labels."""
    names = output_names(model)
    if names and set(names) <= set(table.names):
        columns = {f"label/{name}": name for name in names}
        table.reading = replace(table.reading, columns={**table.reading.columns, **columns})


def examples(
    model: keras.Model, columns: Rows, tokenizer: Tokenizer | None, max_length: int | None
) -> Examples:
    tokenizer = inputs.tokenizer_of(model, tokenizer)
    declared, rows = inputs.declared(model), len(columns)
    targets = _targets(model, columns.by_output("label") or columns.get("label"))
    further = {n: c.tensor(n, columns[n]) for n, c in inputs.further_inputs(model).items()}
    if "mask_positions" in declared:
        raise InputError("Text gives no mask_positions. To train on masks, use kbl.Pretrainer.")
    if own := inputs.preprocessors(model):
        if max_length:
            raise InputError("This model's Preprocessor has its own max_length; set it there.")
        # The model tokenizes for itself. Doing so here too shows what it will cut, or not know.
        strings = [x for x in further.values() if x.dtype == tf.string and tf.size(x) == rows]
        text, pair = max(strings, key=lambda x: int(np.sum(tf.strings.length(x)))), None
        length, widths = own[0].max_length, {}
    else:
        text, pair = columns["text"], columns.get("text_pair")
        taken = [name for name in INPUT_NAMES if name in declared or not declared]
        widths = {name: declared[name].shape[1] if declared else None for name in taken}
        tables = (x for x in layers_within(model) if isinstance(x, PositionSegmentEmbedding))
        limit = min([widths["token_ids"] or 1 << 30, *(table.max_positions for table in tables)])
        if max_length and max_length > limit:
            raise InputError(f"max_length is {max_length}, but the model takes {limit} tokens.")
        length = max_length or min(getattr(model, "max_length", tokenizer.max_length), limit)

    def encode(chunk: slice) -> tuple[Any, Any]:
        second = None if pair is None else pair[chunk]
        return tokenizer.encode(text[chunk], second, length, special_tokens=False)

    token_ids, segment_ids, cut = collect(rows, encode)
    fitted = tf.nest.map_structure(lambda y: _for_tokens(y, token_ids, cut), targets)
    made = Examples(token_ids, segment_ids, () if targets is None else fitted, further=further)
    # Keras's own losses and metrics would count rows that only fill a batch, so only a TPU has any.
    full = on_tpu(model)
    return replace(made, truncated=int(np.sum(cut)), widths=widths, full_batches=full, no_target=0)


def _for_tokens(labels: Any, token_ids: tf.RaggedTensor, cut: tf.Tensor) -> Any:
    """Labels for each token, less their padding and those of tokens that were cut off."""
    if not isinstance(labels, tf.RaggedTensor):
        return labels
    rows, lengths = labels.to_list(), token_ids.row_lengths().numpy()
    for number, (row, length, is_cut) in enumerate(zip(rows, lengths, cut.numpy(), strict=True)):
        if len(row) < length or not (is_cut or max(row[length:], default=-1) < 0):
            raise InputError(
                f"Row {number} has {len(row)} labels for {length} tokens, counting [CLS] and "
                "[SEP]. Give each token one, with -100 for none. For words, use kbl.Tagger."
            )
        row[length - 1 :] = [IGNORED if is_cut else row[length - 1]]
    return tf.RaggedTensor.from_row_lengths(tf.constant([*chain(*rows)], labels.dtype), lengths)


def _targets(model: keras.Model, labels: Any) -> Any:
    names = output_names(model)
    if isinstance(labels, Mapping):
        if names and (stray := [key for key in labels if key not in names]):
            raise InputError(f"labels has {stray[0]!r}, but the outputs are {', '.join(names)}.")
        return {k: _numbers(f"labels[{k!r}]", v, _per_token(model, k)) for k, v in labels.items()}
    if labels is None:
        return None
    if len(names) > 1:
        raise InputError(f"Give labels as a dict, with a column for each of {', '.join(names)}.")
    lone = _numbers("labels", labels, bool(names) and _per_token(model, names[0]))
    return {names[0]: lone} if names and isinstance(model.output, Mapping) else lone


def _per_token(model: keras.Model, name: str) -> bool:
    if not inputs.declared(model):
        return False
    named = isinstance(model.output, Mapping)
    output = model.output[name] if named else model.outputs[output_names(model).index(name)]
    return len(output.shape) == 3 and output.shape[1] is None


def _numbers(name: str, values: Sequence[Any], per_token: bool) -> tf.Tensor:
    rows = [as_stored(row) for row in values]
    if all(isinstance(x, str) and re.fullmatch(r"-?\d+(\.\d*)?", x) for x in rows):
        rows = [float(x) if "." in x else int(x) for x in rows]
    if texts := [row for row in rows if isinstance(row, str)]:
        raise InputError(
            f"{name} has the text {texts[0]!r}, but a model of your own has no names for its "
            "classes. Give their numbers."
        )
    first = np.asarray(rows[0] if rows else 0)
    whole = all(np.asarray(row).dtype.kind in "biu" for row in rows)
    if per_token and first.ndim == 1:
        flat = inputs.Column("int32" if whole else "float32").tensor(name, [*chain(*rows)])
        return tf.RaggedTensor.from_row_lengths(flat, [len(row) for row in rows])
    return inputs.Column("int32" if whole else "float32", first.shape).tensor(name, rows)
