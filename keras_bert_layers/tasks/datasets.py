"""The `tf.data` pipeline of any model."""

from __future__ import annotations

import logging
from collections.abc import Collection, Mapping
from dataclasses import replace
from inspect import Parameter, signature
from typing import Any

import numpy as np

from keras_bert_layers.backend import keras, tf
from keras_bert_layers.data import frames
from keras_bert_layers.data.names import USUAL, name_key
from keras_bert_layers.errors import InputError, argument, first_few, refuse_unknown
from keras_bert_layers.fitting.batching import Batches, Buckets, Examples
from keras_bert_layers.tasks import own_examples
from keras_bert_layers.tasks.inputs import Column, tokenizer_of
from keras_bert_layers.tasks.spec import TASKS, Columns
from keras_bert_layers.text.tokenizer import Tokenizer

log = logging.getLogger(__name__)

MOST_UNKNOWN = 0.5  # of the tokens


def dataset(
    model: keras.Model,
    table: Any = None,
    *,
    batch_size: int = 32,
    shuffle: bool = True,
    seed: int = 0,
    buckets: Buckets = None,
    sample_weight: Any = None,
    **columns: Any,
) -> tf.data.Dataset:
    """Batches for `model.fit` and `model.evaluate`, each padded to its longest row.

    Args:
        model: the model that they are for, which decides the columns.
        table: a DataFrame or a dict of columns, which are taken by name. A keyword may then name
            one, as in `labels="stars"`.
        batch_size: the global one, which a strategy divides among its replicas.
        shuffle: whether each epoch has a new order.
        seed: of that order, and of a Pretrainer's pairs and masks.
        buckets: pad to these lengths, as XLA and TPUs need. For a task model or on a TPU, rows
            with no weight also fill up the last batch.
        sample_weight: a weight for each row. For a model of your own, perhaps a dict by output.
        **columns: for a Classifier, `text`, `labels`, and perhaps `text_pair` and `class_weights`.
            For a Tagger, `words` and `tags`, a list of each for every sentence; or `text` and
            `entities`, each as `kbl.predict` gives it or as `(start, end, type)`. For a
            QuestionAnswerer, `question`, `context` and `answers`, each `(text, start)` or None.
            For an Embedder, `text` and `text_pair`, and perhaps `negative` or scores as `labels`.
            For a Pretrainer, `corpus` (files, folders, globs, or a list of documents); perhaps
            `store` (a folder to keep its tokens in), `steps`, `max_length`, `mask_rate`,
            `whole_words`, `encoding`, and `column` for the texts of a table. For a model of your
            own, each input by its name, with `text` and perhaps `text_pair`, `tokenizer` and
            `max_length` in place of the token inputs; and `labels`, as numbers, or a dict of them
            by output.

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
    check_batch_size(batch_size, model.distribute_strategy)
    task = TASKS.get(getattr(model, "TASK", ""))
    make = task.examples if task and task.examples else own_examples.examples
    named = [name for name, value in columns.items() if value is not None]
    wanted = columns_of(
        model, [*named, *(frames.columns_of(table) if frames.is_table(table) else ())]
    )
    keywords = [p for p in signature(make).parameters.values() if p.kind == Parameter.KEYWORD_ONLY]
    known = [*wanted.inputs, *wanted.optional, *(keyword.name for keyword in keywords)]
    refuse_unknown(columns, [*dict.fromkeys(known), "sample_weight", "batch_size"], "This dataset")

    if table is not None:
        columns = _from_table(model, table, wanted, columns | {"sample_weight": sample_weight})
        sample_weight = columns.pop("sample_weight")
    required = [keyword.name for keyword in keywords if keyword.default is Parameter.empty]
    for name in wanted.inputs if make is own_examples.examples else required:
        if columns.get(name) is None:
            raise InputError(f"This model's data needs {argument(name)}.")
    for name in columns.keys() & {*wanted.inputs, *wanted.optional, wanted.target or ""}:
        if not (columns[name] is None or isinstance(columns[name], str | Mapping)):
            columns[name] = frames.as_list(in_label_order(model, columns[name]))

    examples = make(model, **columns)
    if sample_weight is not None:
        examples = _weighted(examples, sample_weight)
    warn_of_lost_text(tokenizer_of(model, columns.get("tokenizer")), examples)
    return examples.epoch(batch_size, seed if shuffle else None, buckets)


def columns_of(model: keras.Model, named: Collection[str] = ()) -> Columns:
    """The form of a model's data. Where it has two, that of the columns `named`."""
    task = TASKS.get(getattr(model, "TASK", ""))
    if not (task and task.examples):
        return own_examples.columns_of(model)
    usual, other = task.columns, task.other_columns
    if other is None or usual.target in named:
        return usual
    synonyms = {*usual.inputs}.union(*USUAL.get(usual.inputs[0], ()))
    fits = other.target in named or (other.inputs[0] in named and synonyms.isdisjoint(named))
    return other if fits else usual


def in_label_order(model: keras.Model, column: Any) -> Any:
    """A DataFrame with a column for each label, in the model's order. Others stay as they are."""
    labels, columns = getattr(model, "labels", ()), getattr(column, "columns", ())
    exact = {*map(str, columns)} == {*labels}
    key = str if exact else lambda name: str(name).strip().casefold()
    found, wanted = {key(name): name for name in columns}, [*map(key, labels)]
    if len(columns) < 2 or found.keys().isdisjoint(wanted):
        return column
    if found.keys() != {*wanted} or len(columns) != len(labels):
        raise InputError(
            f"The labels' columns are {first_few([*columns], 30)}, but the model's labels are "
            f"{first_few(labels, 30)}. Give one column for each."
        )
    return column[[found[name] for name in wanted]]


def _from_table(
    model: keras.Model, table: Any, wanted: Columns, given: dict[str, Any]
) -> dict[str, Any]:
    if not frames.is_table(table):
        raise InputError(
            f"The second argument is for a DataFrame or a dict of columns, not a "
            f"{type(table).__name__}. Pass a column by name, as in {argument(wanted.inputs[0])}."
        )
    outputs, target = own_examples.output_names(model), wanted.target
    if target == "labels" and given.get(target) is None and not hasattr(model, "TASK"):
        present = frames.columns_of(table).keys()
        if outputs and present >= {*outputs}:
            given[target] = {name: name for name in outputs}
    named = {*map(name_key, frames.columns_of(table))}
    if not wanted.needs_target and given.get(target or "") is None:
        target = target if any(named & tier for tier in USUAL["labels"]) else None
    required = (*wanted.inputs, *([target] if target else ()))
    return frames.choose(table, required, (*wanted.optional, "sample_weight"), given)


def _weighted(examples: Batches, given: Any) -> Examples:
    if not isinstance(examples, Examples):
        raise InputError("Pretraining draws its own rows, so it takes no sample_weight.")
    origins = np.arange(len(examples)) if examples.origins is None else examples.origins
    rows, before = origins[-1] + 1, examples.weights

    def for_each_window(values: Any) -> Any:
        weights = Column("float32").tensor("sample_weight", values).numpy()
        if len(weights) != rows or (weights < 0).any():
            raise InputError(f"sample_weight needs {rows} numbers, none of them negative.")
        if callable(before):
            return lambda rows: before(rows) * tf.gather(weights[origins], rows)[:, None]
        return weights[origins] if before is None else (before.T * weights[origins]).T

    if not isinstance(given, Mapping):
        return replace(examples, weights=for_each_window(given))
    names = list(examples.targets) if isinstance(examples.targets, Mapping) else []
    if stray := [name for name in given if name not in names]:
        raise InputError(f"sample_weight has {stray[0]!r}, but there are no labels of that name.")
    weights = {name: for_each_window(given.get(name, np.ones(rows))) for name in names}
    return replace(examples, weights=weights)


def warn_of_lost_text(tokenizer: Tokenizer, examples: Batches) -> None:
    if isinstance(examples, Examples):
        if examples.truncated:
            counts = f"{examples.truncated:,} of {len(examples):,}"
            log.warning("%s rows were truncated to %d tokens.", counts, examples.max_length)
        ids = examples.token_ids.values
        unknown = np.count_nonzero(ids == tokenizer.special.unk)
        warn_of_unknown(tokenizer, unknown / max(len(ids) - 2 * len(examples), 1))


def check_batch_size(batch_size: int, strategy: tf.distribute.Strategy) -> None:
    replicas = strategy.num_replicas_in_sync
    if batch_size < 1 or batch_size % replicas:
        raise InputError(
            f"A batch size of {batch_size} cannot be divided among {replicas} replicas. "
            f"Use a multiple of {replicas}."
        )


def warn_of_unknown(tokenizer: Tokenizer, rate: float) -> None:
    if rate > 0.01:
        hint = "Is it meant for this language?"
        if not (tokenizer.lowercase or tokenizer.pipeline):
            sign = (
                "It has no capitals:" if "A" not in tokenizer.ids else f"{hint} If it is uncased,"
            )
            hint = f"{sign} load it with {argument('lowercase', True)}."
        found = f"{100 * rate:.1f}% of the tokens are [UNK] in this vocabulary."
        if rate > MOST_UNKNOWN:
            raise InputError(f"{found} The model could not read most of this text. {hint}")
        log.warning("%s %s", found, hint)
