"""From texts with spans to windows of tokens with a head's targets."""

from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np

from keras_bert_layers.backend import tf
from keras_bert_layers.data.conll import Sentence
from keras_bert_layers.data.source import Origin
from keras_bert_layers.data.spans import Annotated, Entity, Losses, entities_in
from keras_bert_layers.errors import InputError, argument
from keras_bert_layers.fitting.batching import Examples, collect
from keras_bert_layers.fitting.losses import IGNORED
from keras_bert_layers.layers.pointer import MOST_FROM_TOKEN
from keras_bert_layers.layers.shapes import count_rows
from keras_bert_layers.layers.tags import marks_spans
from keras_bert_layers.tasks.spec import Options
from keras_bert_layers.tasks.tag import schemes
from keras_bert_layers.tasks.tag.alignment import TextTokens, aligned
from keras_bert_layers.tasks.tag.model import Tagger, window_size
from keras_bert_layers.tasks.tag.reading import Tagged, from_sentences, from_texts
from keras_bert_layers.text.template import Span, windows

Sentences = Sequence[Sequence[str]]  # of words, or of their tags
INSIDE_A_TOKEN = "they begin or end inside a token, or have none"


def examples(
    model: Tagger,
    *,
    words: Sentences | None = None,
    tags: Sentences | None = None,
    text: Sequence[str] | None = None,
    entities: Sequence[Any] | None = None,
) -> Examples:
    """Tags may be in any scheme. Texts longer than the model's `max_length` are windowed."""
    count_rows(words=words, tags=tags, text=text, entities=entities)
    if words is not None and tags is not None and text is None and entities is None:
        return from_file(model, _from_words(model, words, tags), {})
    if text is None or entities is None or words is not None or tags is not None:
        raise InputError(
            f"Give {argument('words')} and {argument('tags')}, or else {argument('text')} and "
            f"{argument('entities')}."
        )
    losses, rows = Losses(Origin("The data", "text")), []
    for number, (body, given) in enumerate(zip(text, entities, strict=True), 1):
        if not isinstance(body := body.decode() if isinstance(body, bytes) else body, str):
            raise losses.origin.error(number, f"{body!r} is not a text.")
        given = given["entities"] if isinstance(given, dict) and "entities" in given else given
        rows.append(Annotated(body, entities_in(body, given, number, losses), number))
    losses.warn()
    return from_file(model, from_texts(losses.origin, rows, model), {})


def _from_words(model: Tagger, words: Sentences, tags: Sentences) -> Tagged:
    sentences = []
    for number, (sentence, names) in enumerate(zip(words, tags, strict=True), 1):
        if isinstance(sentence, str) or isinstance(names, str) or len(sentence) != len(names):
            raise InputError(f"Sentence {number} must be a list of words with one tag for each.")
        if not all(isinstance(name, str) for name in names):
            raise InputError(f"Sentence {number}: tags are names, such as {model.labels[-1]!r}.")
        sentences.append(Sentence(tuple(sentence), tuple(names), (number,) * max(len(names), 1)))
    return from_sentences(Origin("The data", "sentence"), sentences, model)


def from_file(model: Tagger, data: Tagged, options: Options) -> Examples:
    template, losses = model.tokenizer.template, Losses(data.origin)
    make = _span_targets if model.max_entity_length else _tag_targets

    def encode(chunk: slice) -> tuple[Any, Any]:
        rows = list(aligned(model.tokenizer, data.texts[chunk]))
        ids = tf.RaggedTensor.from_row_lengths(
            np.fromiter(chain.from_iterable(tokens.ids for _, tokens in rows), np.int32),
            [len(tokens.ids) for _, tokens in rows],
        )
        targets = np.concatenate([make(model, *row, losses) for row in rows])
        pieces, row = windows(Span.of(ids), *window_size(model, template, model.max_length))
        edge = np.full((1, *targets.shape[1:]), IGNORED, np.int32)  # for [CLS] and [SEP]
        bounds = zip(pieces.start.numpy(), (pieces.start + pieces.length).numpy(), strict=True)
        parts = (part for a, b in bounds for part in (edge, _in_window(model, targets, a, b), edge))
        slots = np.concatenate(list(parts))
        ragged = tf.RaggedTensor.from_row_lengths(slots, tf.cast(pieces.length + 2, tf.int64))
        return template.pack(pieces), (ragged, row + chunk.start)

    token_ids, segment_ids, (targets, origins) = collect(len(data.texts), encode)
    losses.warn()
    return Examples(token_ids, segment_ids, targets, origins=origins.numpy())


def _tag_targets(model: Tagger, row: Annotated, tokens: TextTokens, losses: Losses) -> np.ndarray:
    """A label for each token that begins a word, in the tokenizer's sense.

    Raw text has no other words, so each part of `2031-04-09` needs a tag of its own.
    """
    begins = tokens.begins_character if model.inside_words else tokens.begins_word
    units, spans = np.flatnonzero(begins[:-1]), marks_spans(model.labels)
    taken, unsure, found = np.zeros(len(units), bool), np.zeros(len(units), bool), []
    cure = f"which needs {argument('head', 'spans')}"
    for entity in sorted(row.entities, key=lambda e: e.start - e.end):  # the longest first
        touched, cause = tokens.touched(entity), None
        first, after = np.searchsorted(units, touched)
        if not spans:  # a word's tag is that of whatever starts in it
            cause = (
                None if row.words or after - first == 1 else "the model's tags name single words"
            )
        elif not tokens.place(entity):
            cause = INSIDE_A_TOKEN
        elif not (begins[touched[0]] and begins[touched[1]]):
            cause = f"they begin or end inside a word, {cure}"
        elif taken[first:after].any():
            cause = f"they overlap a longer one, {cure}"
        if cause:
            losses.add(cause, row.line, row.text[entity.start : entity.end])
            unsure[first - (not begins[touched[0]]) : after] = True
        else:
            taken[first:after] = True
            found.append(Entity(entity.type, first, after))
    names = schemes.spell(found, len(units), model.labels if spans else ())
    index = {name: position for position, name in enumerate(model.labels)}
    labels = [index.get(name if spans else name[2:] or name, IGNORED) for name in names]
    targets = np.full(len(tokens.ids), IGNORED, np.int32)
    targets[units] = np.where(unsure & ~taken, IGNORED, labels)
    return targets


def _span_targets(model: Tagger, row: Annotated, tokens: TextTokens, losses: Losses) -> np.ndarray:
    """For each token, a code for each entity that starts there, and then zeros."""
    targets = np.zeros((len(tokens.ids), MOST_FROM_TOKEN), np.int32)
    for entity in row.entities:
        first, after = tokens.place(entity) or (0, 0)
        if first == after:
            cause = INSIDE_A_TOKEN
        elif after - first > model.max_entity_length:
            cause = f"they have over {model.max_entity_length} tokens"
        elif targets[first].all():
            cause = f"{MOST_FROM_TOKEN} others start at the same token"
        else:
            code = (after - first - 1) * len(model.labels) + model.labels.index(entity.type)
            targets[first, targets[first].argmin()] = code + 1
            continue
        losses.add(cause, row.line, row.text[entity.start : entity.end])
    return targets


def _in_window(model: Tagger, targets: np.ndarray, start: int, end: int) -> np.ndarray:
    """A CRF's window must be a valid sequence, so it leaves out an entity that its edge cuts."""
    part = targets[start:end]
    if "crf" in model.head:
        part, allowed = part.copy(), model.head["crf"].allowed
        for order, valid in [(1, allowed[0]), (-1, [row[0] for row in allowed])]:
            for at in np.flatnonzero(part >= 0)[::order]:
                if valid[part[at] + 1]:
                    break
                part[at] = IGNORED
    return part
