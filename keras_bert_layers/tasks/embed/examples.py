from __future__ import annotations

import logging
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice, repeat
from typing import Any

import numpy as np

from keras_bert_layers.backend import tf
from keras_bert_layers.data.names import NO, YES, is_number
from keras_bert_layers.data.pairs import Pairs, read_pairs
from keras_bert_layers.errors import InputError, argument, quote
from keras_bert_layers.fitting.batching import Examples, collect
from keras_bert_layers.io.places import PathLike
from keras_bert_layers.layers.shapes import count_rows
from keras_bert_layers.models.encoder import Encoder
from keras_bert_layers.tasks import own_examples
from keras_bert_layers.tasks.classify.labels import REGRESSION, encode_targets, numeral
from keras_bert_layers.tasks.embed.model import Embedder, prompt_names
from keras_bert_layers.tasks.inputs import Column
from keras_bert_layers.tasks.spec import Options
from keras_bert_layers.text.tokenizer import as_strings

log = logging.getLogger(__name__)

COLUMNS = ("text", "text_pair", "negative", "label")  # that a user may name


def examples(
    model: Embedder,
    *,
    text: Sequence[str],
    text_pair: Sequence[str] | None = None,
    negative: Sequence[str] | None = None,
    labels: Any = None,
) -> Examples:
    """Pairs, with a `negative` or a score in `labels` or neither; or single texts with labels."""
    rows = count_rows(text=text, text_pair=text_pair, negative=negative, labels=labels)
    if negative is not None and (text_pair is None or labels is not None):
        raise InputError(
            f"{argument('negative')} goes with {argument('text_pair')}, and no labels."
        )
    if text_pair is None:
        return own_examples.examples(model, text=text, labels=labels)
    columns = [text, text_pair, *([] if negative is None else [negative])]
    first, later = (model.prompts.get(name, "") for name in prompt_names(model, labels is not None))

    def tokenized(column: Sequence[str], prefix: str) -> tuple[Any, ...]:
        def encode(chunk: slice) -> tuple[Any, Any]:
            return model._encode(tf.strings.join([prefix, as_strings(column[chunk])]), None)

        return collect(rows, encode)

    ids, _, cut = zip(
        *(tokenized(x, later if n else first) for n, x in enumerate(columns)), strict=True
    )
    if count := int(np.sum(cut)):
        log.warning(
            "%d of %d texts were truncated to %d tokens.", count, np.size(cut), model.max_length
        )
    numbers: dict[str, int] = {}
    keys = [[numbers.setdefault(x, len(numbers) + 1) for x in column] for column in columns]
    targets = {"texts": tf.constant(np.transpose(keys), tf.int32)}
    if labels is not None:
        targets["score"] = Column("float32").tensor("labels", labels)
    return replace(end_to_end(ids, targets), compared=negative is None)


def end_to_end(ids: Sequence[tf.RaggedTensor], targets: Any) -> Examples:
    """Rows of several texts, given the token ids of each column."""
    segments = tf.concat([tf.ones_like(x) * number for number, x in enumerate(ids)], axis=1)
    return Examples(tf.concat(ids, axis=1), segments, targets)


def read(path: PathLike, model: Embedder | None, options: Options) -> Pairs:
    data = read_pairs(path, options.get("encoding"), **{key: options.get(key) for key in COLUMNS})
    if (scores := scores_of(data)) is not None and not np.ptp(scores):
        raise InputError(f"{path} has the same score on every row. Remove that column.")
    return data


def scores_of(data: Pairs) -> np.ndarray | None:
    marks = dict.fromkeys(YES, "1") | dict.fromkeys(NO, "0")
    data = replace(data, label=[marks.get(str(x).strip().casefold(), x) for x in data.label])
    for row, cell in enumerate(data.label):
        if not is_number(numeral(str(cell))):
            raise InputError(f"{data.place(row)}: a pair's score is a number, not {quote(cell)}.")
    return encode_targets(data, REGRESSION, ()) if data.label else None


def new_model(encoder: Encoder, data: Pairs, max_length: int | None, options: Options) -> Embedder:
    return continued(Embedder(encoder, normalize=True), data, max_length, options)


def continued(old: Embedder, data: Pairs, max_length: int | None, options: Options) -> Embedder:
    loss = "scores, for CoSENT" if data.label else "in-batch negatives"
    log.info("%s: %d pairs, with %s.", data.path, len(data.text), loss)
    columns = data.text, data.text_pair or (), data.label or data.negative or repeat("")
    for row in islice(zip(*columns, strict=False), 3):
        log.info("  %s", " + ".join(map(quote, filter(None, row))))
    changes: dict[str, Any] = {"max_length": max_length, "pooling": options.get("pooling")}
    changes["prompts"] = old.prompts | dict(options.get("add_prompt") or ())
    model = Embedder(old.encoder, **old.options() | {k: x for k, x in changes.items() if x})
    for name, layer in old.head.items():
        model.head[name].set_weights(layer.get_weights())
    return model


def from_file(model: Embedder, data: Pairs, options: Options) -> Examples:
    texts: Any = {"text": data.text, "text_pair": data.text_pair, "negative": data.negative}
    return examples(model, **texts, labels=scores_of(data))
