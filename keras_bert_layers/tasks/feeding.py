"""Texts given straight to a task model's `fit`, `evaluate` or `predict`, made into batches."""

from __future__ import annotations

import logging
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from keras_bert_layers.backend import ON_TENSORFLOW, keras, ops, tf
from keras_bert_layers.data import frames
from keras_bert_layers.errors import InputError
from keras_bert_layers.fitting.batching import CHUNK, ready_for_fit
from keras_bert_layers.fitting.losses import BinaryCrossEntropy, CrossEntropy, weighted
from keras_bert_layers.layers.shapes import count_rows, pad_to
from keras_bert_layers.tasks.datasets import columns_of, dataset, in_label_order
from keras_bert_layers.tasks.spec import TASKS, Columns
from keras_bert_layers.text.tokenizer import as_strings

log = logging.getLogger(__name__)

Arguments = dict[str, Any]  # of one of Keras's methods, by name
TEXT_TYPES = ("U", "S", "object", "str", "category", "dtype: 'string'")  # in NumPy, pandas or TF
BATCH_SIZE = 32  # Keras's default


def is_dataset(x: Any) -> bool:
    return ON_TENSORFLOW and isinstance(x, tf.data.Dataset)


def has_text(x: Any) -> bool:
    if is_dataset(x):
        return any(spec.dtype == tf.string for spec in tf.nest.flatten(x.element_spec))
    if frames.is_table(x):
        return "token_ids" not in getattr(x, "columns", x)
    if isinstance(x, list | tuple):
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
    if isinstance(held_out, tuple | list) and len(held_out) > 1:
        first, labels, *rest = held_out
        given["validation_data"] = held_out = first, in_label_order(model, labels), *rest
    if isinstance(held_out, tuple | list) and held_out and has_text(held_out[0]):
        size = given.pop("validation_batch_size", None) or given.get("batch_size")
        named = dict(zip(rows, held_out, strict=False))
        given["validation_data"] = for_evaluate(model, named | {"batch_size": size})["x"]
    elif has_text(held_out) and not isinstance(held_out, tuple | list):
        given["validation_data"] = for_evaluate(model, {"x": held_out})["x"]
    given = _batched(model, given, shuffle=given.get("shuffle", True))
    if is_dataset(given.get("x")):  # it shuffles itself; spare Keras its warning
        given.setdefault("shuffle", False)
    if given.get("class_weight") is None:
        return given
    return _with_class_weight(model, given, by_name=has_text(rows["x"]))


def for_evaluate(model: keras.Model, given: Arguments) -> Arguments:
    return _batched(model, given | {"y": in_label_order(model, given.get("y"))}, shuffle=False)


def for_predict(model: keras.Model, given: Arguments) -> Arguments:
    task, prompt = TASKS[model.TASK], given.pop("prompt", None)
    if not has_text(x := given["x"]):
        if prompt is not None:
            raise InputError("A prompt goes before a text, and these inputs are tokens.")
        return given
    preset = task.presets(model.options()).get(task.signature_for(model.options(), prompt), {})
    prefix = preset.get("prefix", "")
    if "mask_positions" in model.input:
        raise InputError("To fill the masks in texts, use `kbl.predict(model, texts)`.")
    size = given.pop("batch_size", None)
    if is_dataset(x):
        return given | {"x": _tokenized(model, x, size, labelled=False, prefix=prefix)}
    names = _signature(model)
    columns = _named(x, names[: len(names) - ("text_pair" in names)], names)
    texts = tuple(as_strings(columns[name]) for name in names if name in columns)
    rows, longest, cut = count_rows(**columns), 1, 0
    at_once = 64 if getattr(model, "long_texts", "") == "windows" else CHUNK
    for start in range(0, rows, at_once):
        inputs, truncated = _encode(model, [x[start : start + at_once] for x in texts], prefix)
        longest, cut = max(longest, inputs["token_ids"].shape[1]), cut + int(np.sum(truncated))
    if cut:
        windows = "`kbl.predict` flags such rows, or reads them in windows."
        log.warning("%d of %d rows were truncated to %d tokens. %s", cut, rows, longest, windows)
    per_token = any(output.per_token for output in task.outputs.values())

    @tf.autograph.experimental.do_not_convert
    def tokens(*batch: tf.Tensor) -> dict[str, tf.Tensor]:
        inputs = _encode(model, list(batch), prefix)[0]
        return {k: pad_to(v, (None, longest)) for k, v in inputs.items()} if per_token else inputs

    batches = tf.data.Dataset.from_tensor_slices(texts).batch(size or BATCH_SIZE)
    return given | {"x": ready_for_fit(batches.map(tokens))}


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


def targets_in(given: Arguments) -> Iterator[np.ndarray]:
    """The training targets, where they can be read without using any up."""
    x, y = given["x"], given.get("y")
    if y is not None:
        yield np.asarray(y)
    elif is_dataset(x) and isinstance(x.element_spec, tuple) and len(x.element_spec) > 1:
        for _, targets, *weights in x if x.cardinality() >= 0 else x.take(1000):
            real = np.reshape(weights[0], (len(targets), -1)).any(1) if weights else slice(None)
            yield np.asarray(targets)[real]


def _batched(model: keras.Model, given: Arguments, shuffle: bool) -> Arguments:
    if not has_text(x := given.get("x")):
        return given
    y, weights, size = (given.pop(key, None) for key in ("y", "sample_weight", "batch_size"))
    if is_dataset(x):
        if y is not None or weights is not None:
            raise InputError("A tf.data dataset carries its own y and sample_weight.")
        return given | {"x": _tokenized(model, x, size, labelled=True)}
    given.pop("shuffle", None)
    wanted = _columns_for(model, x)
    if y is not None and wanted.target is None:
        raise InputError(f"A {type(model).__name__} makes its own targets; leave out y.")
    if y is None and wanted.target and wanted.needs_target and not frames.is_table(x):
        raise InputError(f"These texts need y, their {wanted.target}.")
    columns: Arguments = (
        {} if frames.is_table(x) else _named(x, wanted.inputs, (*wanted.inputs, *wanted.optional))
    )
    columns |= {} if y is None or not wanted.target else {wanted.target: y}
    settings = {
        "batch_size": size or BATCH_SIZE,
        "shuffle": bool(shuffle),
        "sample_weight": weights,
    }
    return given | {"x": dataset(model, x if frames.is_table(x) else None, **settings, **columns)}


def _columns_for(model: keras.Model, x: Any) -> Columns:
    if frames.is_table(x):
        return columns_of(model, frames.columns_of(x))
    whole = all(isinstance(row, str | bytes) for row in frames.as_list(x)[:1])
    return columns_of(model, ["text"] if whole else [])


def _named(x: Any, required: tuple[str, ...], names: tuple[str, ...]) -> dict[str, list[Any]]:
    """Columns by name. A tuple holds columns; a list or an array holds rows, which may be pairs."""
    if frames.is_table(x):
        return frames.choose(x, required, names[len(required) :], {})
    if isinstance(x, tuple) and not isinstance(x[0], str | bytes):
        columns = [frames.as_list(column) for column in x]
    elif (rows := frames.as_list(x)) and isinstance(rows[0], list | tuple) and names != ("words",):
        if len({len(row) if isinstance(row, list | tuple) else 0 for row in rows}) > 1:
            raise InputError("Some rows of x have more texts than others.")
        columns = [list(column) for column in zip(*rows, strict=True)]
    else:
        columns = [rows]
    if not len(required) <= len(columns) <= len(names):
        raise InputError(
            f"x has {len(columns)} texts in each row; the model takes {' and '.join(names)}."
        )
    return dict(zip(names, columns, strict=False))


def _split(model: keras.Model, rows: Arguments, share: float) -> tuple[Arguments, tuple[Any, ...]]:
    """As in Keras, the last rows are held out."""
    wanted = _columns_for(model, x := rows["x"])
    table = (
        frames.columns_of(x)
        if frames.is_table(x)
        else _named(x, wanted.inputs, (*wanted.inputs, *wanted.optional))
    )
    cut = int((total := count_rows(**table)) * (1 - share))
    if not 0 < cut < total:
        raise InputError(f"A validation_split of {share} leaves one part of {total} rows empty.")

    def part(span: slice) -> Arguments:
        rest = {
            k: None if v is None else frames.as_list(v)[span] for k, v in rows.items() if k != "x"
        }
        return {"x": {name: column[span] for name, column in table.items()}} | rest

    return part(slice(cut)), tuple(part(slice(cut, None)).values())


def _signature(model: keras.Model) -> tuple[str, ...]:
    """The most texts that a row may have."""
    return max(TASKS[model.TASK].signatures(model.options()).values(), key=len)


def _encode(
    model: keras.Model, texts: list[Any], prefix: str
) -> tuple[dict[str, tf.Tensor], tf.Tensor]:
    needed = TASKS[model.TASK].signatures(model.options())["serving_default"]
    if not len(needed) <= len(texts) <= len(_signature(model)):
        raise InputError(
            f"This model takes {' and '.join(needed)}, not {len(texts)} texts in a row."
        )
    first = tf.strings.join([prefix, texts[0]]) if prefix else texts[0]
    return model._encode(first, [*texts, None][1])


def _tokenized(
    model: keras.Model, data: tf.data.Dataset, size: int | None, labelled: bool, prefix: str = ""
) -> Any:
    """A dataset of strings, whose elements are `x`, `(x, y)` or `(x, y, sample_weight)`."""
    task, names = TASKS[model.TASK], _signature(model)
    if (tf.nest.flatten(data.element_spec)[0].shape.rank == 0) != bool(size):
        raise InputError(
            "Batch a dataset once: with its own `batch`, or else by giving batch_size."
        )
    if labelled and not task.graph_targets:
        raise InputError(
            f"A {type(model).__name__}'s targets are made along with its tokens, so it cannot "
            "learn from a tf.data dataset of strings. Give it lists, or use kbl.dataset."
        )

    @tf.autograph.experimental.do_not_convert  # which would change the type of our errors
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
        if not (labelled and task.graph_targets):
            return inputs
        if not rest:
            raise InputError("This dataset has no labels: its elements must be (texts, labels).")
        return inputs, task.graph_targets(model, rest[0]), *rest[1:]

    return ready_for_fit((data.batch(size) if size else data).map(tokens))


def _with_class_weight(model: keras.Model, given: Arguments, by_name: bool) -> Arguments:
    """Keras would take a row of tags, or of several labels, for one class in one-hot form.

    With `by_name`, as in the labels of texts, a number is a name where the names are numbers.
    """
    loss, labels = model.default_loss()[0], getattr(model, "labels", [])
    if not isinstance(loss, CrossEntropy | BinaryCrossEntropy):
        raise InputError(f"This {type(model).__name__} has no classes for class_weight to weigh.")
    table = np.ones(len(labels), "float32")
    if not hasattr(given["class_weight"], "items"):
        raise InputError('class_weight takes a dict. kbl.dataset has class_weights="balanced".')
    numbered = by_name and all(name.removeprefix("-").isdecimal() for name in labels)
    for key, weight in given["class_weight"].items():
        key = str(key) if numbered else key
        if not (key in labels if isinstance(key, str) else key in range(len(labels))):
            raise InputError(f"class_weight has {key!r}; the labels are {labels}.")
        table[labels.index(key) if isinstance(key, str) else key] = weight

    x, spec = given["x"], getattr(given["x"], "element_spec", ())
    has_weights = given.get("sample_weight") is not None or (is_dataset(x) and len(spec) > 2)
    if getattr(model, "kind", None) == "multi-class" and not has_weights:
        return given | {"class_weight": dict(enumerate(table.tolist()))}

    def weigh(y: Any, before: Any = None) -> Any:
        if isinstance(loss, BinaryCrossEntropy):
            weights = ops.where(ops.greater(y, 0), table, 1.0)
        else:
            weights = ops.take(table, ops.maximum(ops.cast(y, "int32"), 0))
        return weights if before is None else weighted(weights, before)

    if is_dataset(x):
        given["x"] = x.map(lambda inputs, y, *before: (inputs, y, weigh(y, *before)))
    elif given.get("y") is not None:
        given["sample_weight"] = ops.convert_to_numpy(weigh(given["y"], given.get("sample_weight")))
    else:
        raise InputError("With a generator, yield sample weights in place of class_weight.")
    return given | {"class_weight": None}
