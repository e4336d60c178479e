"""Texts given straight to a task model's `fit`, `evaluate` or `predict`, made into batches."""

from __future__ import annotations

import logging
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from keras_bert_layers.backend import keras, ops, tf
from keras_bert_layers.data import memory
from keras_bert_layers.data.opening import as_table, holds_table
from keras_bert_layers.data.reading import read_rows, stream_rows
from keras_bert_layers.data.rows import Rows
from keras_bert_layers.data.schema import Schema
from keras_bert_layers.data.table import Reading
from keras_bert_layers.errors import InputError
from keras_bert_layers.fitting import class_weights
from keras_bert_layers.fitting.batching import ready_for_fit
from keras_bert_layers.layers.shapes import pad_to
from keras_bert_layers.models.compiling import on_tpu
from keras_bert_layers.models.datasets import (
    Batching,
    dataset_for,
    has_several_labels,
    in_label_order,
)
from keras_bert_layers.models.feeds import FEEDS, is_dataset
from keras_bert_layers.models.remaking import settled_by, up_to_date
from keras_bert_layers.models.training_batches import TrainingBatches
from keras_bert_layers.tasks.abilities import ReadsGraphLabels, prefixes_of, signature_for
from keras_bert_layers.tasks.inputs import checked_tensors
from keras_bert_layers.tasks.task import Tensors
from keras_bert_layers.text.template import INPUT_NAMES
from keras_bert_layers.text.tokenizer import as_strings

log = logging.getLogger(__name__)

Arguments = dict[str, Any]  # of one of Keras's methods, by name
TEXT_TYPES = ("U", "S", "object", "str", "category", "dtype: 'string'")  # in NumPy, pandas or TF
BATCH_SIZE = 32  # Keras's default
ROW_ARGUMENTS = ("x", "y", "sample_weight")


def has_text(x: Any) -> bool:
    """Whether some data for Keras holds texts or names a file, and is not tokens already."""
    if is_dataset(x):
        inputs = x.element_spec[0] if isinstance(x.element_spec, tuple) else x.element_spec
        if isinstance(inputs, Mapping) and "token_ids" in inputs:  # a further input may be a string
            return False
        return any(spec.dtype == tf.string for spec in tf.nest.flatten(x.element_spec))
    if memory.is_table(x) and not isinstance(x, list):
        return "token_ids" not in memory.names_of(x)
    if _is_table(x):
        return True
    if isinstance(x, list | tuple) or hasattr(x, "column_name"):  # one of a Hugging Face table
        return any(map(has_text, x[:8]))
    dtype = str(getattr(x, "dtype", "")).lstrip("<|")
    return isinstance(x, str | bytes) or dtype.startswith(TEXT_TYPES)


def for_fit(model: keras.Model, given: Arguments) -> Arguments:
    """Return `fit`'s arguments, with datasets of tokens in place of any texts."""
    given = given | {"y": in_label_order(model, given.get("y"))}
    is_text = has_text(given["x"])
    held_out = given.get("validation_data")
    if is_text and not is_dataset(given["x"]) and given.get("validation_split"):
        if held_out is not None:
            raise InputError("Give validation_split or validation_data, not both.")
        rows = {key: given.get(key) for key in ROW_ARGUMENTS}
        kept, held_out = _split(model, rows, given.pop("validation_split"))
        given |= kept
    batch_size = given.get("batch_size")
    given = _batched(model, given, shuffle=given.get("shuffle", True), training=True)
    given["x"] = settled_by(model, given["x"], held_out)
    if held_out is not None:
        given = _with_validation_data(model, given, held_out, batch_size)
    if is_dataset(given["x"]):  # it shuffles itself; spare Keras its warning
        given.setdefault("shuffle", False)
    if given.get("class_weight") is None:
        return given
    return _with_class_weight(model, given, named=is_text)


def _with_validation_data(
    model: keras.Model, given: Arguments, held_out: object, batch_size: int | None
) -> Arguments:
    if _is_table(held_out) and has_text(held_out) and not is_dataset(held_out):
        held_out = (held_out,)
    if not isinstance(held_out, tuple | list):
        if has_text(held_out):
            return given | {"validation_data": for_evaluate(model, {"x": held_out})["x"]}
        return given | {"validation_data": up_to_date(model, held_out)}

    if len(held_out) > 1:
        x, labels, *rest = held_out
        held_out = x, in_label_order(model, labels), *rest
    if not (held_out and has_text(held_out[0])):
        return given | {"validation_data": held_out}
    rows = dict(zip(ROW_ARGUMENTS, held_out, strict=False))
    rows["batch_size"] = given.pop("validation_batch_size", None) or batch_size
    return given | {"validation_data": for_evaluate(model, rows)["x"]}


def for_evaluate(model: keras.Model, given: Arguments) -> Arguments:
    given = given | {
        "x": up_to_date(model, given["x"]),
        "y": in_label_order(model, given.get("y")),
    }
    return _batched(model, given, shuffle=False, training=False)


def for_predict(model: keras.Model, given: Arguments) -> tuple[Arguments, int | None]:
    """Return `predict`'s arguments, and the number of real rows if others fill the last batch."""
    task = model.task
    prompt = given.pop("prompt", None)
    x = given["x"]
    if not has_text(x):
        if prompt is not None:
            raise InputError("A prompt goes before a text, and these inputs are tokens.")
        return given, None
    if "mask_positions" in model.input:
        raise InputError("To fill the masks in texts, use `kbl.predict(model, texts)`.")
    size = given.pop("batch_size", None)
    prefix = prefixes_of(task).get(signature_for(task, prompt), "")
    if is_dataset(x):
        return given | {"x": _tokenized(model, x, size, labelled=False, prefix=prefix)}, None
    schema = task.schema(labelled=False)._replace(words=False)
    rows = Rows.of(list(stream_rows(as_table(x, schema, or_texts=True), schema)))
    further = checked_tensors(task.columns(), rows)
    texts = {name: as_strings(rows[name]) for name in rows.columns if name not in further}
    batches = _to_predict(model, texts | further, size or BATCH_SIZE, prefix)
    real_rows = len(rows) if on_tpu(model) else None
    return given | {"x": batches}, real_rows


def _to_predict(
    model: keras.Model, columns: Tensors, batch_size: int, prefix: str
) -> tf.data.Dataset:
    """Tokenize columns of texts into batches whose outputs Keras can join."""
    encode = tf.autograph.experimental.do_not_convert(lambda x: _encode(model, x, prefix))
    tokens = tf.data.Dataset.from_tensor_slices(columns).batch(batch_size).map(encode)
    rows = 0
    longest = 0
    truncated = 0
    for inputs, is_truncated in tokens:
        longest = max(longest, inputs["token_ids"].shape[1])
        rows += len(is_truncated)
        truncated += np.sum(is_truncated)
    if truncated:
        message = "%d of %d rows were truncated to %d tokens. %s"
        advice = "`kbl.predict` flags such rows, or reads them in windows."
        log.warning(message, truncated, rows, longest, advice)

    shape: list[int | None] = [None, None]
    if on_tpu(model):
        shape = [batch_size, longest]
    elif model.task.outputs_per_token:
        shape = [None, longest]

    def padded(inputs: Tensors, _: tf.Tensor) -> Tensors:
        sizes = {name: shape if name in INPUT_NAMES else shape[:1] for name in inputs}
        return {name: pad_to(x, sizes[name]) for name, x in inputs.items()}

    return ready_for_fit(tokens.map(padded))


def steps_in_epoch(given: Arguments) -> int | None:
    """Count the batches that `fit` will take in an epoch, if that can be known beforehand."""
    x = given["x"]
    if given.get("steps_per_epoch"):
        return given["steps_per_epoch"]
    if hasattr(x, "cardinality"):  # a method of a dataset, and a property of a distributed one
        count = int(x.cardinality() if callable(x.cardinality) else x.cardinality)
        return count if count > 0 else None
    first = tf.nest.flatten(x)[0]
    if not hasattr(first, "shape"):  # a generator, or a `PyDataset`
        return len(x) if hasattr(x, "on_epoch_end") else None
    rows = int(first.shape[0] * (1 - (given.get("validation_split") or 0)))
    return math.ceil(rows / (given.get("batch_size") or BATCH_SIZE))


def _batched(model: keras.Model, given: Arguments, shuffle: bool, training: bool) -> Arguments:
    """Replace texts, with their labels, weights and batch size, by a dataset."""
    x = given["x"]
    if not has_text(x):
        return given
    y = given.pop("y", None)
    weights = given.pop("sample_weight", None)
    size = given.pop("batch_size", None)
    if is_dataset(x):
        if y is not None or weights is not None:
            raise InputError("A tf.data dataset carries its own y and sample_weight.")
        if _can_stream(model, x):
            return given | {"x": _tokenized(model, x, size, labelled=True)}
        from keras_bert_layers.tf_io.datasets import batch_size_of

        size = size or batch_size_of(x)
    given.pop("shuffle", None)
    schema = model.task.schema(labelled=True)
    table, columns = _columns(x, schema)
    if y is not None and schema.label is None:
        raise InputError(f"A {type(model).__name__} makes its own targets; leave out y.")
    if y is None and table is None and schema.label and schema.needs_label:
        raise InputError("These texts need y, their labels. To give a file, make it a Path.")
    if y is not None:
        columns["label"] = y
    batching = Batching(size or BATCH_SIZE, 0 if shuffle else None)
    columns["sample_weight"] = weights
    reading = Reading() if training else Reading().for_dev()
    return given | {"x": dataset_for(model, table, columns, batching, training, reading)}


def _can_stream(model: keras.Model, data: tf.data.Dataset) -> bool:
    """Whether a dataset's targets can be made in its own graph. Any other is read as a table."""
    has_labels = isinstance(data.element_spec, tuple) and len(data.element_spec) > 1
    return has_labels and isinstance(model.task, ReadsGraphLabels)


def _is_table(x: object) -> bool:
    return holds_table(x) or isinstance(x, Rows)


def _columns(x: Any, schema: Schema) -> tuple[Any, dict[str, Any]]:
    """Return Keras's `x` as a table, or else as columns by role."""
    if _is_table(x):
        return x, {}
    return None, memory.by_role(x, schema.all_inputs, schema.words)


def _split(model: keras.Model, rows: Arguments, share: float) -> tuple[Arguments, tuple[object]]:
    """Hold out the last rows, as Keras does. Return the arguments for the others, and those."""
    schema = model.task.schema(labelled=True)
    table, columns = _columns(rows["x"], schema)
    if schema.label is None:  # documents, which make their own targets
        texts = columns.get("text") or read_rows(as_table(table, Schema()), Schema())["text"]
        first, last = (texts[part.start : part.stop] for part in _parts(len(texts), share))
        return {"x": (first,)}, ((last,),)
    if model.task.pair_optional and len(columns) == 1:  # single texts, which learn vectors
        schema = schema._replace(inputs=("text",))
    columns |= {"label": rows["y"], "sample_weight": rows["sample_weight"]}
    every = read_rows(as_table(table, schema, keywords=columns), schema)
    kept, held_out = map(every.take, _parts(len(every), share))
    return {"x": kept, "y": None, "sample_weight": None}, (held_out,)


def _parts(total: int, share: float) -> tuple[range, range]:
    cut = int(total * (1 - share))
    if not 0 < cut < total:
        raise InputError(f"A validation_split of {share} leaves one part of {total} rows empty.")
    return range(cut), range(cut, total)


def _encode(model: keras.Model, columns: Tensors, prefix: str) -> tuple[Tensors, tf.Tensor]:
    """Tokenize a batch's texts, which are given by role beside any further inputs."""
    schema = model.task.schema(labelled=False)
    if not columns.keys() >= set(schema.inputs):
        takes = " and ".join(schema.inputs)
        raise InputError(f"This model takes {takes}, and was given only {' and '.join(columns)}.")
    texts = [columns[name] for name in schema.all_inputs if name in columns.keys() - schema.raw]
    first = tf.strings.join([prefix, texts[0]]) if prefix else texts[0]
    second = texts[1] if len(texts) > 1 else None
    inputs, truncated = model.task.encode(model.tokenizer, first, second)
    for name, column in model.task.columns().items():
        inputs[name] = tf.reshape(tf.cast(columns[name], column.dtype), (-1, *column.shape))
    return inputs, truncated


def _tokenized(
    model: keras.Model, data: tf.data.Dataset, size: int | None, labelled: bool, prefix: str = ""
) -> tf.data.Dataset:
    """Tokenize a dataset of strings, whose elements are `x`, `(x, y)` or `(x, y, weight)`."""
    task = model.task
    names = task.schema(labelled=False).all_inputs
    is_batched = tf.nest.flatten(data.element_spec)[0].shape.rank != 0
    if is_batched == bool(size):
        raise InputError(
            "Batch a dataset once: with its own `batch`, or else by giving batch_size."
        )
    if on_tpu(model):
        raise InputError(
            "A TPU needs batches of one shape, which a tf.data dataset of strings does not give. "
            "Give lists, or use kbl.dataset."
        )

    @tf.autograph.experimental.do_not_convert  # AutoGraph would add seconds to the trace
    def tokens(*element: tf.Tensor) -> Tensors | tuple[tf.Tensor, ...]:
        x, *rest = element
        if not labelled and rest and getattr(rest[0], "dtype", None) == tf.string:
            raise InputError(
                "The second part of this dataset could be labels or second texts. Give texts "
                "alone, and pairs as a dict."
            )
        inputs, _ = _encode(model, _by_role(x, names), prefix)
        if not labelled:
            return inputs
        return inputs, task.graph_targets(rest[0]), *rest[1:]

    if size:
        data = data.batch(size)
    return ready_for_fit(data.map(tokens))


def _by_role(x: tf.Tensor, names: Sequence[str]) -> Tensors:
    """Take a batch's inputs out of a dict, a tuple, or a tensor of texts or of pairs."""
    if isinstance(x, Mapping):
        if not x.keys() <= set(names):
            raise InputError(
                f"The dataset has {', '.join(x)}; the model takes {', '.join(names)}. "
                "kbl.dataset(model, data) and kbl.predict find the columns of such dicts."
            )
        return dict(x)
    if isinstance(x, tuple):
        columns = list(x)
    elif x.shape.rank == 2:
        columns = tf.unstack(x, axis=1)
    else:
        columns = [x]
    if len(columns) > len(names):
        takes = " and ".join(names)
        raise InputError(f"This model takes at most {takes}, not {len(columns)} texts in a row.")
    return dict(zip(names, columns, strict=False))


def _with_class_weight(model: keras.Model, given: Arguments, named: bool) -> Arguments:
    """Apply `class_weight`. Keras would read a row of tags, or of labels, as one one-hot class."""
    x = given["x"]
    several = has_several_labels(model)
    targets = (batch.targets for batch in TrainingBatches(given))
    table = class_weights.table_of(given["class_weight"], model.labels, targets, several, named)
    weigh = partial(class_weights.weigh, table, several)
    if is_dataset(x):

        def weighted(inputs: Tensors, y: tf.Tensor, *before: tf.Tensor) -> tuple[tf.Tensor, ...]:
            return inputs, y, weigh(y, *before)

        given["x"] = x.map(weighted)
        if x in FEEDS:
            feed = FEEDS[x]
            FEEDS[given["x"]] = replace(feed, then=(*feed.then, weighted))
    elif given.get("y") is not None:
        given["sample_weight"] = ops.convert_to_numpy(weigh(given["y"], given.get("sample_weight")))
    elif not several and not model.task.outputs_per_token:  # a generator, which Keras weighs itself
        return given | {"class_weight": dict(enumerate(table.tolist()))}
    else:
        raise InputError("With a generator, yield sample weights in place of class_weight.")
    return given | {"class_weight": None}
