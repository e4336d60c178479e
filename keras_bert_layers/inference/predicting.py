"""`kbl.predict`: answers as plain Python values, from a model or from an export."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from keras_bert_layers.backend import keras
from keras_bert_layers.checkpoints import GivenHead, load_as_stored
from keras_bert_layers.data import memory
from keras_bert_layers.data.opening import as_table, holds_table
from keras_bert_layers.data.reading import stream_rows
from keras_bert_layers.data.schema import Schema
from keras_bert_layers.data.types import Answer, Row, column_of
from keras_bert_layers.errors import InputError, UnknownArgument, refuse_unknown
from keras_bert_layers.inference.manifest import find_export
from keras_bert_layers.inference.predictor import Predictor
from keras_bert_layers.io.places import PathLike
from keras_bert_layers.io.progress import progress
from keras_bert_layers.models.given_labels import GivenLabels, with_labels
from keras_bert_layers.models.rebuilding_heads import with_dimensions
from keras_bert_layers.models.task_model import TaskModel
from keras_bert_layers.tasks.task import DEFAULT, Task
from keras_bert_layers.text.tokenizer import Texts, Tokenizer

STANDARD_INPUTS = ("text", "text_pair", "question", "context", "words")


def predict(
    model: keras.Model | PathLike,
    text: Texts | None = None,
    *,
    max_length: int | None = None,
    tokenizer: Tokenizer | None = None,
    precision: str | None = None,
    **columns: Any,
) -> list[Answer]:
    """Answer texts, with the very graph that an export serves.

    Args:
        model: a model, or the name or path of a checkpoint or of an export. A checkpoint is loaded
            on each call, so load it once yourself. The last export stays in memory.
        text: a string or a list of them; or a table, as `kbl.dataset` takes it. A file is a `Path`.
        max_length: tokens in a row or window; by default the model's.
        tokenizer: for a model of your own that carries none.
        precision: "mixed_float16" or "mixed_bfloat16" is meant for many rows on a GPU, as XLA
            first compiles the model. By default a model computes as it was built: in exact float32.
        **columns: `text_pair` beside `text`, which may be one query for a list of passages; or
            `question` and `context`; or for a Tagger
            `words`, a list for each sentence. For an Embedder, `prompt`, the name of one of its
            prompts or "none"; `dimensions`, to cut its vectors to so many values; or `labels` and
            perhaps `kind`, which make it a Classifier. Those two also describe an adapter's head,
            as in `kbl.load`. For a model of your own, its further inputs.

    Returns:
        A dict for each row. It also has `"truncated": True` if the row hit a limit, and
        `"unreadable": True` if the vocabulary lacks most of one of its texts.

        - Classifier: `label`, `score`, and `scores` by label; and `abstained`, if it has
          `abstain_below`. Multi-label has `labels` and `scores`, and regression has `score`.
        - Tagger: `entities`, each with `type`, `text`, `start`, `end` and `score`. Given
          `words`, also `tags`.
        - QuestionAnswerer: `answer`, `start`, `end` and `score`.
        - Embedder: `embedding`.
        - MultiTask: each head's fields, under its name.
        - Pretrainer: `masks`, a list of `token` and `score` for each [MASK]. For pairs, also
          `is_next`.
        - A model of your own: its outputs by name. A lone one is `output`.

    Example:
        >>> [row] = kbl.predict("google/bert_uncased_L-2_H-128_A-2", "Thank [MASK] very much.")
        >>> row["masks"][0][0]["token"]
        'you'
    """
    model = opened(model, columns.get("labels"), columns.get("kind"))
    # The further inputs of a user's model may have the names of these keywords.
    if isinstance(model, TaskModel) and not model.task.further_inputs:
        model = with_dimensions(model, columns.pop("dimensions", None))
        model = with_labels(model, columns.pop("labels", None), columns.pop("kind", None))
    predictor = Predictor.of(model, tokenizer, max_length, precision)
    if "prompt" not in predictor.inputs[DEFAULT]:  # else it is an input of a user's own model
        predictor = predictor.with_prompt(columns.pop("prompt", None))
    rows = _read_rows(predictor.task, text, columns)
    answers = predictor.stream(rows)
    return list(progress("Predicting", answers, unit="rows", total=len(rows)))


def opened(
    model: keras.Model | PathLike, labels: GivenLabels = None, kind: str | None = None
) -> keras.Model | PathLike:
    """Load a checkpoint. A model, or the name of an export, is returned as it is.

    `labels` and `kind` are for the head of an adapter whose files do not state them.
    """
    if isinstance(model, str | Path) and not find_export(model):
        return load_as_stored(model, GivenHead(labels, kind))
    return model


def _read_rows(task: Task, text: Texts | None, columns: Mapping[str, object]) -> list[Row]:
    """Read the arguments of `predict` as rows, and check them all before any is answered."""
    schema = task.schema(labelled=False)
    _refuse_unknown_keywords(columns, schema)
    memory.require_fixed_order(text, *columns.values())
    if holds_table(text):
        table = as_table(text, schema, keywords=columns)
    else:
        _require_lists_of_words(columns.get("words", ()))
        table = as_table(None, schema, keywords={"text": text, **columns})
    rows = list(stream_rows(table, schema))
    for name, column in task.columns().items():
        column.tensor(name, column_of(rows, name))  # raises here, where a bad row has its number
    return rows


def _refuse_unknown_keywords(columns: Mapping[str, object], schema: Schema) -> None:
    if "batch_size" in columns:
        raise UnknownArgument("kbl.predict chooses its own batches; leave out `batch_size=`.")
    known = list(schema.all_inputs)
    if schema.words:
        known.append("words")
    known += ["encoding", "max_length"]
    refuse_unknown(columns.keys() - set(STANDARD_INPUTS), known, "kbl.predict")


def _require_lists_of_words(words: object) -> None:
    sentences = memory.as_list(words)
    if sentences and isinstance(sentences[0], str):
        raise InputError('words must hold a list for each sentence, as in [["in", "Oslo"]].')
