"""The `tf.data` pipeline of any model."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any
from weakref import ref

import numpy as np

from keras_bert_layers.backend import keras, tf
from keras_bert_layers.data.opening import SETTINGS, as_table, is_source
from keras_bert_layers.data.reading import read_rows
from keras_bert_layers.data.rows import Rows
from keras_bert_layers.data.table import Reading
from keras_bert_layers.errors import InputError, argument, first_few, refuse_unknown
from keras_bert_layers.fitting import class_weights as by_class
from keras_bert_layers.fitting.batching import Batches, Buckets, Examples, check_batch_size
from keras_bert_layers.models import own_examples
from keras_bert_layers.models.compiling import on_tpu
from keras_bert_layers.models.feeds import FEEDS, Feed, Made
from keras_bert_layers.models.settling import WithOptions
from keras_bert_layers.models.training_batches import TrainingBatches
from keras_bert_layers.models.wrapping.wrapped import is_wrapped
from keras_bert_layers.tasks.abilities import DrawsExamples, WeighsClasses
from keras_bert_layers.tasks.custom import NEEDS_WRAP, task_of
from keras_bert_layers.tasks.inputs import Column, checked_tensors, tokenizer_of
from keras_bert_layers.tasks.lost_text import warn_of_lost_text

Keywords = dict[str, Any]  # of `dataset`: columns, and settings for reading them


@dataclass(frozen=True)
class Batching:
    """`dataset`'s arguments that are about batches, and not about rows."""

    batch_size: int
    seed: int | None  # None keeps the rows' order
    buckets: Buckets = None


def dataset(
    model: keras.Model,
    table: object = None,
    *,
    batch_size: int = 32,
    shuffle: bool = True,
    seed: int = 0,
    buckets: Buckets = None,
    sample_weight: object = None,
    **columns: object,
) -> tf.data.Dataset:
    """Batches for `model.fit` and `model.evaluate`, each padded to its longest row.

    A task model's `fit` plans its own shapes from these. For a model of your own that Keras will
    compile with XLA, as it does on a GPU, all the batches have one length.

    Args:
        model: the model that they are for, which decides the columns.
        table: a file, or a table in memory: a dict of columns, a list of records, a
            `tf.data.Dataset`, or one of pandas, Polars, Arrow or Hugging Face. TFRecords may be a
            folder, a glob or a list of shards. Its columns are chosen as the command chooses
            them. A keyword may name one, as in `labels="stars"`.
        batch_size: the global one, which a strategy divides among its replicas.
        shuffle: whether each epoch has a new order.
        seed: of that order, and of a Pretrainer's pairs and masks.
        buckets: pad only to these lengths. On a TPU every batch is padded to the largest. There,
            and for a task model, rows with no weight also fill up the last batch.
        sample_weight: a weight for each row. For a model of your own, perhaps a dict by output.
        **columns: for a Classifier, `text`, `labels`, and perhaps `text_pair` and `class_weights`.
            For a Tagger, `words` and `tags`, a list of each for every sentence; or `text` and
            `entities`, each as `kbl.predict` gives it or as `(start, end, type)`. For a
            QuestionAnswerer, `question`, `context` and `answers`, each `(text, start)` or None.
            For a MultiTask, `text` or `words`, and `labels` as a dict by head.
            For an Embedder, `text` and `text_pair`, and perhaps `negative` or scores as `labels`.
            For a Pretrainer, `corpus` (files, folders, globs, a list of documents, or what
            `kbl corpus` wrote); perhaps `store` (a folder to keep its tokens in), `steps`,
            `max_length`, `mask_rate`, `whole_words`, `encoding`, and `column` for the texts of a
            table. For a model of your own, each input by its name, with `text` and perhaps
            `text_pair`, `tokenizer` and `max_length` in place of the token inputs; and `labels`, as
            numbers, or a dict of them by output. For a file, also `encoding`; for one of spans,
            `offsets`; and for a folder of judgements, `split`.

    Returns:
        One epoch of `(inputs, targets)`. With any weights, or with buckets for any model but a
        Pretrainer, each batch also has the rows' weights.

    Example:
        >>> model = kbl.Classifier(encoder, ["bad", "good"])
        >>> [(x, y)] = kbl.dataset(model, text=["Cold.", "Fine tea."], labels=["bad", "good"])
        >>> x["token_ids"].shape, y.shape
        (TensorShape([2, 5]), TensorShape([2]))
    """
    if not isinstance(model, keras.Model):
        raise InputError(f"There is no training data for a {type(model).__name__}.")
    batching = Batching(batch_size, seed if shuffle else None, buckets)
    # What a trained model answers changes only in `fit`. A new one has no answers to keep, and its
    # first dataset may reach `fit` in a form that no longer shows its rows.
    settles = isinstance(model, WithOptions) and model.openness.new and not model.openness.settled
    return dataset_for(model, table, columns | {"sample_weight": sample_weight}, batching, settles)


def dataset_for(
    model: keras.Model,
    table: object,
    columns: Keywords,
    batching: Batching,
    settles: bool,
    reading: Reading | None = None,
) -> tf.data.Dataset:
    """As `dataset`. If it `settles`, the rows first decide the options that the model left open."""
    check_batch_size(batching.batch_size, model.distribute_strategy)
    if not (table is None or is_source(table) or isinstance(table, Rows)):
        raise InputError(
            f"The second argument is for a file or a table, not a {type(table).__name__}. Pass a "
            f"column by name, as in {argument(task_of(model).schema(True).inputs[0])}."
        )
    task = task_of(model)
    if isinstance(task, DrawsExamples):
        if columns.pop("sample_weight", None) is not None:
            raise InputError("Pretraining draws its own rows, so it takes no sample_weight.")
        return _batches(model, task.draw_examples(model, table, columns), batching)
    rows, chosen = _listed(model, table, columns, reading)
    if not isinstance(model, WithOptions):
        examples = _weighted(own_examples.examples(model, rows, **chosen), rows)
        warn_of_lost_text(tokenizer_of(model, chosen["tokenizer"]), examples)
        return _batches(model, examples, batching)
    return _of_task_model(model, rows, chosen, batching, settles)


def _of_task_model(
    model: keras.Model, rows: Rows, chosen: Keywords, batching: Batching, settles: bool
) -> tf.data.Dataset:
    if settles:
        model.settle(rows)
    try:
        examples = examples_of(model, model.task.with_targets(rows), **chosen)
    except InputError:
        if settles:
            model.unsettle()
        raise
    again = partial(_of_task_model, rows=rows, chosen=chosen, batching=batching, settles=False)
    made = Made(rows, ref(model), model.task, model.tokenizer, settles, again)
    return _batches(model, examples, batching, made)


def _batches(
    model: keras.Model, examples: Batches, batching: Batching, made: Made | None = None
) -> tf.data.Dataset:
    buckets = batching.buckets
    if on_tpu(model):
        buckets = (max(buckets or [examples.max_length]),)
    elif model.jit_compile and not buckets:  # Keras's own step, which would compile each length
        if isinstance(examples, Examples):
            examples = replace(examples, padded_to=examples.max_length)
        else:
            buckets = (examples.max_length,)
    batches = examples.epoch(batching.batch_size, batching.seed, buckets)
    FEEDS[batches] = Feed(examples, batching.batch_size, batching.seed, buckets, made=made)
    return batches


def examples_of(
    model: keras.Model, rows: Rows, class_weights: str | Mapping[Any, float] | None = None
) -> Examples:
    """Return a task model's training data, from rows that have their targets."""
    further = checked_tensors(model.task.columns(), rows)
    examples = _weighted(model.task.examples(rows, model.tokenizer), rows)
    if examples.origins is not None:
        further = {name: tf.gather(x, examples.origins) for name, x in further.items()}
    # Only a compiled step needs full batches, and a BatchNormalization would count their filling.
    can_compile = not (is_wrapped(model) and model.encoder.obstacle_to_xla())
    examples = replace(examples, further=further, full_batches=can_compile)
    if class_weights is not None:
        several = has_several_labels(model)
        targets = (batch.targets for batch in TrainingBatches.of(examples))
        table = by_class.table_of(class_weights, model.labels, targets, several)
        examples = replace(examples, weigh=partial(by_class.weigh, table, several))
    warn_of_lost_text(model.tokenizer, examples)
    return examples


def has_several_labels(model: keras.Model) -> bool:
    """Whether a row may have several labels. Raises if the model has no classes to weigh."""
    task = model.task
    classes = None
    if isinstance(task, WeighsClasses):
        classes = task.classes_per_target()
    if classes is None:
        raise InputError(f"This {type(model).__name__} has no classes to weigh.")
    return classes == "several"


def _listed(
    model: keras.Model, table: object, given: Keywords, reading: Reading | None
) -> tuple[Rows, Keywords]:
    """Read the rows. Also returns the keywords that say how to make examples of them."""
    task = task_of(model)
    schema = task.schema(labelled=True)
    own = not isinstance(model, WithOptions)  # a user's own model, or a bare encoder
    if own and "corpus" in given.keys() - schema.raw:
        raise InputError(NEEDS_WRAP)
    options = ["tokenizer", "max_length"] if own else []
    options += task.dataset_keywords
    columns = list(schema.all_inputs)
    if schema.label:
        columns += schema.label.keywords
    known = [*columns, "label", *options, *SETTINGS, "sample_weight", "batch_size"]
    refuse_unknown(given, known, "This dataset")
    chosen = {name: given.pop(name, None) for name in options}
    if table is None and task.pair_optional and given.get("text_pair") is None:
        schema = schema._replace(inputs=("text",))  # single texts, which learn vectors
    if isinstance(table, Rows):
        return table, chosen
    if not own and "labels" in given:
        given["labels"] = in_label_order(model, given["labels"])
    opened = as_table(table, schema, reading, keywords=given)
    if own and table is not None and given.get("labels") is None:
        own_examples.take_labels_by_output(model, opened)
    return read_rows(opened, schema), chosen


def in_label_order(model: keras.Model, column: Any) -> object:
    """Put a DataFrame with a column for each label in the model's order. Leave anything else."""
    labels = getattr(model, "labels", ())
    columns = getattr(column, "columns", ())
    if len(columns) and task_of(model).labels_by_output:
        return {name: column[name] for name in columns}
    exact = {str(name) for name in columns} == set(labels)
    key = str if exact else _folded
    found = {key(name): name for name in columns}
    wanted = [key(label) for label in labels]
    if len(columns) < 2 or found.keys().isdisjoint(wanted):
        return column
    if found.keys() != set(wanted) or len(columns) != len(labels):
        raise InputError(
            f"The labels' columns are {first_few(list(columns), 30)}, but the model's labels are "
            f"{first_few(labels, 30)}. Give one column for each."
        )
    return column[[found[name] for name in wanted]]


def _folded(name: object) -> str:
    return str(name).strip().casefold()


def _weighted(examples: Examples, rows: Rows) -> Examples:
    """Add the rows' `sample_weight`, which a user's own model may have for each output."""
    origins = np.arange(len(examples)) if examples.origins is None else examples.origins

    def for_each_window(values: object) -> np.ndarray:
        weights = Column("float32").tensor("sample_weight", values).numpy()
        if (weights < 0).any():
            raise rows.error(int(weights.argmin()), "a sample_weight cannot be negative.")
        return weights[origins]

    if "sample_weight" in rows:
        return replace(examples, weights=for_each_window(rows["sample_weight"]))
    given = rows.by_output("sample_weight")
    if not given:
        return examples
    names = list(examples.targets) if isinstance(examples.targets, Mapping) else []
    stray = [name for name in given if name not in names]
    if stray:
        raise InputError(f"sample_weight has {stray[0]!r}, but there are no labels of that name.")
    weights = {name: for_each_window(given.get(name, np.ones(len(rows)))) for name in names}
    return replace(examples, weights=weights)
