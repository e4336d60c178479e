"""Texts given straight to a task model's `fit`, `evaluate` or `predict`, made into batches."""

from __future__ import annotations

import logging
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from keras_bert_layers.backend import keras, ops, tf
from keras_bert_layers.data import memory
from keras_bert_layers.data.judgements import find_judgements
from keras_bert_layers.data.opening import given_by_keyword
from keras_bert_layers.data.rows import Rows, read_rows, stream_rows
from keras_bert_layers.data.table import Reading, Schema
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
from keras_bert_layers.tasks.task import Tensors
from keras_bert_layers.text.tokenizer import as_strings

log = logging.getLogger(__name__)

Arguments = dict[str, Any]  # of one of Keras's methods, by name
TEXT_TYPES = ("U", "S", "object", "str", "category", "dtype: 'string'")  # in NumPy, pandas or TF
BATCH_SIZE = 32  # Keras's default


def has_text(x: Any) -> bool:
    if is_dataset(x):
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
    """`fit`'s arguments, with datasets of tokens in place of any texts."""
    given = given | {"y": in_label_order(model, given.get("y"))}
    rows = {key: given.get(key) for key in ("x", "y", "sample_weight")}
    held_out = given.get("validation_data")
    if has_text(rows["x"]) and not is_dataset(rows["x"]) and given.get("validation_split"):
        if held_out is not None:
            raise InputError("Give validation_split or validation_data, not both.")
        kept, held_out = _split(model, rows, given.pop("validation_split"))
        given |= kept
    validation_size = given.get("batch_size")
    given = _batched(model, given, shuffle=given.get("shuffle", True), training=True)
    given["x"] = settled_by(model, given["x"], held_out)
    if _is_table(held_out) and has_text(held_out):
        held_out = (held_out,)
    if isinstance(held_out, tuple | list) and len(held_out) > 1:
        first, labels, *rest = held_out
        given["validation_data"] = held_out = first, in_label_order(model, labels), *rest
    if isinstance(held_out, tuple | list) and held_out and has_text(held_out[0]):
        size = given.pop("validation_batch_size", None) or validation_size
        named = dict(zip(rows, held_out, strict=False))
        given["validation_data"] = for_evaluate(model, named | {"batch_size": size})["x"]
    elif has_text(held_out) and not isinstance(held_out, tuple | list):
        given["validation_data"] = for_evaluate(model, {"x": held_out})["x"]
    elif is_dataset(held_out):
        given["validation_data"] = up_to_date(model, held_out)
    if is_dataset(given.get("x")):  # it shuffles itself; spare Keras its warning
        given.setdefault("shuffle", False)
    if given.get("class_weight") is None:
        return given
    return _with_class_weight(model, given, named=has_text(rows["x"]))


def for_evaluate(model: keras.Model, given: Arguments) -> Arguments:
    if isinstance(x := given["x"], os.PathLike):  # a folder's usual judgements are for training
        given = given | {"x": find_judgements(x, Reading().for_dev()) or x}
    given = given | {
        "x": up_to_date(model, given["x"]),
        "y": in_label_order(model, given.get("y")),
    }
    return _batched(model, given, shuffle=False, training=False)


def for_predict(model: keras.Model, given: Arguments) -> tuple[Arguments, int | None]:
    """`predict`'s arguments; and the number of real rows, if others fill up the last batch."""
    task, prompt = model.task, given.pop("prompt", None)
    if not has_text(x := given["x"]):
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
    table, columns = _columns(x, schema)
    rows = Rows.of([row for row, _ in stream_rows(*given_by_keyword(table, schema, columns))])
    texts = tuple(as_strings(rows[name]) for name in schema.all_inputs if name in rows)
    batches = tf.data.Dataset.from_tensor_slices(texts).batch(size or BATCH_SIZE)
    encode = tf.autograph.experimental.do_not_convert(lambda *x: _encode(model, x, prefix))
    tokens = batches.map(encode)
    sizes = [(inputs["token_ids"].shape[1], np.sum(cut)) for inputs, cut in tokens]
    longest, cut = max(width for width, _ in sizes), sum(count for _, count in sizes)
    if cut:
        windows = "`kbl.predict` flags such rows, or reads them in windows."
        log.warning(
            "%d of %d rows were truncated to %d tokens. %s", cut, len(rows), longest, windows
        )
    width = longest if task.outputs_per_token else None
    shape = (size or BATCH_SIZE, longest) if on_tpu(model) else (None, width)
    padded = tokens.map(lambda inputs, _: {k: pad_to(x, shape) for k, x in inputs.items()})
    return given | {"x": ready_for_fit(padded)}, len(rows) if on_tpu(model) else None


def steps_in_epoch(given: Arguments) -> int | None:
    """How many batches `fit` will take in an epoch, if that can be known beforehand."""
    x = given["x"]
    if given.get("steps_per_epoch"):
        return given["steps_per_epoch"]
    if hasattr(x, "cardinality"):  # a method of a dataset, and a property of a distributed one
        count = int(x.cardinality() if callable(x.cardinality) else x.cardinality)
        return count if count > 0 else None
    if not hasattr(first := tf.nest.flatten(x)[0], "shape"):
        return len(x) if hasattr(x, "on_epoch_end") else None
    rows = int(first.shape[0] * (1 - (given.get("validation_split") or 0)))
    return -(-rows // (given.get("batch_size") or BATCH_SIZE))


def _batched(model: keras.Model, given: Arguments, shuffle: bool, training: bool) -> Arguments:
    if not has_text(x := given.get("x")):
        return given
    y, weights, size = (given.pop(key, None) for key in ("y", "sample_weight", "batch_size"))
    if is_dataset(x):
        if y is not None or weights is not None:
            raise InputError("A tf.data dataset carries its own y and sample_weight.")
        return given | {"x": _tokenized(model, x, size, labelled=True)}
    given.pop("shuffle", None)
    schema = model.task.schema(labelled=True)
    table, columns = _columns(x, schema)
    if y is not None and schema.label is None:
        raise InputError(f"A {type(model).__name__} makes its own targets; leave out y.")
    if y is None and table is None and schema.label and schema.needs_label:
        raise InputError("These texts need y, their labels. To give a file, make it a Path.")
    columns |= {} if y is None else {"label": y}
    batching = Batching(size or BATCH_SIZE, 0 if shuffle else None)
    columns["sample_weight"] = weights
    return given | {"x": dataset_for(model, table, columns, batching, settles=training)}


def _is_table(x: Any) -> bool:
    return memory.is_table(x) or isinstance(x, os.PathLike | Rows)


def _columns(x: Any, schema: Schema) -> tuple[Any, dict[str, Any]]:
    """Keras's `x` as a table, or else as columns by role."""
    if _is_table(x):
        return x, {}
    return None, memory.by_role(x, schema.all_inputs, schema.words)


def _split(model: keras.Model, rows: Arguments, share: float) -> tuple[Arguments, tuple[Any, ...]]:
    """As in Keras, the last rows are held out."""
    schema = model.task.schema(labelled=True)
    table, columns = _columns(rows["x"], schema)
    if schema.label is None:  # documents, which make their own targets
        texts = columns.get("text") or read_rows(table, Schema(), Reading())["text"]
        first, last = (texts[part.start : part.stop] for part in _parts(len(texts), share))
        return {"x": (first,)}, ((last,),)
    if model.task.pair_optional and len(columns) == 1:  # single texts, which learn vectors
        schema = schema._replace(inputs=("text",))
    columns |= {"label": rows["y"], "sample_weight": rows["sample_weight"]}
    every = read_rows(*given_by_keyword(table, schema, columns))
    kept, held_out = map(every.take, _parts(len(every), share))
    return {"x": kept, "y": None, "sample_weight": None}, (held_out,)


def _parts(total: int, share: float) -> tuple[range, range]:
    if not 0 < (cut := int(total * (1 - share))) < total:
        raise InputError(f"A validation_split of {share} leaves one part of {total} rows empty.")
    return range(cut), range(cut, total)


def _encode(model: keras.Model, texts: Sequence[Any], prefix: str) -> tuple[Tensors, tf.Tensor]:
    needed, optional = model.task.schema(labelled=False)[:2]
    if not len(needed) <= len(texts) <= len(needed) + len(optional):
        raise InputError(
            f"This model takes {' and '.join(needed)}, not {len(texts)} texts in a row."
        )
    first = tf.strings.join([prefix, texts[0]]) if prefix else texts[0]
    return model.task.encode(model.tokenizer, first, [*texts, None][1])


def _tokenized(
    model: keras.Model, data: tf.data.Dataset, size: int | None, labelled: bool, prefix: str = ""
) -> Any:
    """A dataset of strings, whose elements are `x`, `(x, y)` or `(x, y, sample_weight)`."""
    task, names = model.task, max(model.task.signatures().values(), key=len)
    if (tf.nest.flatten(data.element_spec)[0].shape.rank == 0) != bool(size):
        raise InputError(
            "Batch a dataset once: with its own `batch`, or else by giving batch_size."
        )
    if on_tpu(model):
        raise InputError(
            "A TPU needs batches of one shape, which a tf.data dataset of strings does not give. "
            "Give lists, or use kbl.dataset."
        )
    if labelled and not isinstance(task, ReadsGraphLabels):
        raise InputError(
            f"A {type(model).__name__}'s targets are made along with its tokens, so it cannot "
            "learn from a tf.data dataset of strings. Give it lists, or use kbl.dataset."
        )

    @tf.autograph.experimental.do_not_convert  # AutoGraph would add seconds to the trace
    def tokens(*element: Any) -> Any:
        x, *rest = element
        if not labelled and rest and getattr(rest[0], "dtype", None) == tf.string:
            raise InputError(
                "The second part of this dataset could be labels or second texts. Give texts "
                "alone, and pairs as a dict."
            )
        if isinstance(x, Mapping):
            if x.keys() != {*names[: len(x)]}:
                raise InputError(
                    f"The dataset has {', '.join(x)}; the model takes {', '.join(names)}."
                )
            x = tuple(x[name] for name in names[: len(x)])
        if not isinstance(x, tuple):
            x = tuple(tf.unstack(x, axis=1)) if x.shape.rank == 2 else (x,)
        inputs = _encode(model, list(x), prefix)[0]
        if not labelled:
            return inputs
        if not rest:
            raise InputError("This dataset has no labels: its elements must be (texts, labels).")
        return inputs, task.graph_targets(rest[0]), *rest[1:]

    return ready_for_fit((data.batch(size) if size else data).map(tokens))


def _with_class_weight(model: keras.Model, given: Arguments, named: bool) -> Arguments:
    """Keras would take a row of tags, or of several labels, for one class in one-hot form."""
    x, several = given["x"], has_several_labels(model)
    weights, targets = given["class_weight"], (batch.targets for batch in TrainingBatches(given))
    table = class_weights.table_of(weights, model.labels, targets, several, named)
    weigh = partial(class_weights.weigh, table, several)
    if is_dataset(x):

        def weighted(inputs: Any, y: Any, *before: Any) -> tuple[Any, ...]:
            return inputs, y, weigh(y, *before)

        given["x"] = x.map(weighted)
        if feed := FEEDS.get(x):
            FEEDS[given["x"]] = replace(feed, then=(*feed.then, weighted))
    elif given.get("y") is not None:
        given["sample_weight"] = ops.convert_to_numpy(weigh(given["y"], given.get("sample_weight")))
    elif not several and not model.task.outputs_per_token:  # a generator, which Keras weighs itself
        return given | {"class_weight": dict(enumerate(table.tolist()))}
    else:
        raise InputError("With a generator, yield sample weights in place of class_weight.")
    return given | {"class_weight": None}
