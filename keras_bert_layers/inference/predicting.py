"""`kbl.predict`: answers as plain Python values, from a model or from an export."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from keras_bert_layers.backend import keras
from keras_bert_layers.checkpoints import GivenHead, load_as_stored
from keras_bert_layers.data import memory
from keras_bert_layers.data.opening import as_table, holds_table
from keras_bert_layers.data.reading import stream_rows
from keras_bert_layers.data.types import Answer, column_of
from keras_bert_layers.errors import InputError, UnknownArgument, refuse_unknown
from keras_bert_layers.inference.manifest import find_export
from keras_bert_layers.inference.predictor import Predictor
from keras_bert_layers.io.places import PathLike
from keras_bert_layers.io.progress import progress
from keras_bert_layers.models.given_labels import with_labels
from keras_bert_layers.models.rebuilding_heads import with_dimensions
from keras_bert_layers.models.task_model import TaskModel
from keras_bert_layers.text.tokenizer import Texts, Tokenizer

STANDARD = ("text", "text_pair", "question", "context", "words")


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
    if isinstance(model, TaskModel) and not model.task.further_inputs:  # which may have these names
        model = with_dimensions(model, columns.pop("dimensions", None))
        model = with_labels(model, columns.pop("labels", None), columns.pop("kind", None))
    predictor = Predictor.of(model, tokenizer, max_length, precision)
    if "prompt" not in predictor.inputs["serving_default"]:  # else a user's own model has it
        predictor = predictor.with_prompt(columns.pop("prompt", None))
    if "batch_size" in columns:
        raise UnknownArgument("kbl.predict chooses its own batches; leave out `batch_size=`.")
    schema = predictor.task.schema(labelled=False)
    known = [*schema.all_inputs, *["words"] * schema.words, "encoding", "max_length"]
    refuse_unknown(columns.keys() - {*STANDARD}, known, "kbl.predict")
    memory.require_fixed_order(text, *columns.values())
    table = text if holds_table(text) else None
    given = columns if table is not None else {"text": text} | columns
    sentences = memory.as_list(given.get("words", ())) if table is None else []
    if sentences and isinstance(sentences[0], str):
        raise InputError('words must hold a list for each sentence, as in [["in", "Oslo"]].')
    rows = list(stream_rows(as_table(table, schema, keywords=given), schema))
    for name, column in predictor.task.columns().items():  # now, while rows have their numbers
        column.tensor(name, column_of(rows, name))
    return list(progress("Predicting", predictor.stream(rows), unit="rows", total=len(rows)))


def opened(model: keras.Model | PathLike, labels: Any = None, kind: str | None = None) -> Any:
    """A checkpoint as its model. A model stays as it is, and so does the name of an export.

    `labels` and `kind` are for the head of an adapter whose files do not state them.
    """
    if isinstance(model, str | Path) and not find_export(model):
        return load_as_stored(model, GivenHead(labels, kind))
    return model
