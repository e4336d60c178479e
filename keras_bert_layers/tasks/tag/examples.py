"""From texts with spans to windows of tokens with a head's targets."""

from __future__ import annotations

from itertools import chain

import numpy as np

from keras_bert_layers.backend import tf
from keras_bert_layers.data.formats.spans import Entity
from keras_bert_layers.data.rows import Rows
from keras_bert_layers.data.source import SkippedRows
from keras_bert_layers.errors import argument
from keras_bert_layers.fitting.batching import Examples, collect
from keras_bert_layers.fitting.losses import IGNORED
from keras_bert_layers.layers.pointer import MOST_FROM_TOKEN
from keras_bert_layers.layers.tags import allowed, marks_spans
from keras_bert_layers.tasks.tag import schemes
from keras_bert_layers.tasks.tag.alignment import TextTokens, aligned
from keras_bert_layers.tasks.tag.tag_set import TagSet
from keras_bert_layers.tasks.tag.words import Annotated
from keras_bert_layers.tasks.task import Tensors
from keras_bert_layers.text.template import Span, windows
from keras_bert_layers.text.tokenizer import Tokenizer

INSIDE_A_TOKEN = "they begin or end inside a token, or have none"


def in_windows(task: TagSet, rows: Rows, tokenizer: Tokenizer) -> Examples:
    """Make an example of each window. A row with no target counts as one with no entities."""
    given = zip(rows["text"], rows["target"], strict=True)
    texts = [target or Annotated(text, (), 0) for text, target in given]
    template = tokenizer.template
    skipped = SkippedRows(rows.origin)
    targets_of = _span_targets if task.max_entity_length else _tag_targets

    def encode(chunk: slice) -> tuple[Tensors, tuple[tf.RaggedTensor, tf.Tensor]]:
        found = list(aligned(tokenizer, texts[chunk]))
        ids = tf.RaggedTensor.from_row_lengths(
            np.fromiter(chain.from_iterable(tokens.ids for _, tokens in found), np.int32),
            [len(tokens.ids) for _, tokens in found],
        )
        targets = np.concatenate([targets_of(task, row, tokens, skipped) for row, tokens in found])
        pieces, owners = windows(Span.of(ids), *task.window(template, task.max_length))
        return template.pack(pieces), (_by_window(task, targets, pieces), owners + chunk.start)

    token_ids, segment_ids, (targets, origins) = collect(len(texts), encode)
    skipped.warn()
    return Examples(token_ids, segment_ids, targets, origins=origins.numpy())


def _by_window(task: TagSet, targets: np.ndarray, pieces: Span) -> tf.RaggedTensor:
    """Cut the tokens' targets into a row for each window, with none for [CLS] and [SEP]."""
    special = np.full((1, *targets.shape[1:]), IGNORED, np.int32)
    starts = pieces.start.numpy()
    ends = (pieces.start + pieces.length).numpy()
    parts = []
    for start, end in zip(starts, ends, strict=True):
        parts += [special, _in_window(task, targets, start, end), special]
    lengths = tf.cast(pieces.length + 2, tf.int64)
    return tf.RaggedTensor.from_row_lengths(np.concatenate(parts), lengths)


def _tag_targets(
    task: TagSet, row: Annotated, tokens: TextTokens, skipped: SkippedRows
) -> np.ndarray:
    """Return a label for each token that begins a word, in the tokenizer's sense.

    Raw text has no other words, so each part of `2031-04-09` needs a tag of its own.
    White space gets none.
    """
    begins = tokens.begins_character if task.inside_words else tokens.begins_word
    spans = marks_spans(task.labels)
    units = np.flatnonzero(begins[:-1])
    units = units[np.logical_or.reduceat(np.array(tokens.visible, bool), units)]
    taken = np.zeros(len(units), bool)
    unsure = np.zeros(len(units), bool)  # in an entity that tags cannot show
    found = []
    cure = f"which needs {argument('head', 'spans')}"
    longest_first = sorted(row.entities, key=lambda entity: entity.start - entity.end)
    for entity in longest_first:
        touched = tokens.touched(entity)
        first, after = np.searchsorted(units, touched)
        cause = None
        if not spans:  # a word's tag is that of whatever starts in it
            if not row.words and after - first != 1:
                cause = "the model's tags name single words"
        elif not tokens.place(entity):
            cause = INSIDE_A_TOKEN
        elif not (begins[touched[0]] and begins[touched[1]]):
            cause = f"they begin or end inside a word, {cure}"
        elif taken[first:after].any():
            cause = f"they overlap a longer one, {cure}"
        if cause:
            skipped.add(cause, row.line, row.text[entity.start : entity.end])
            first_touched = first if begins[touched[0]] else first - 1
            unsure[first_touched:after] = True
        else:
            taken[first:after] = True
            found.append(Entity(entity.type, first, after))

    if spans:
        names = schemes.spell(found, len(units), task.labels)
    else:
        names = [name[2:] or name for name in schemes.spell(found, len(units))]  # without `B-`
    index = {name: position for position, name in enumerate(task.labels)}
    labels = [index.get(name, IGNORED) for name in names]
    targets = np.full(len(tokens.ids), IGNORED, np.int32)
    targets[units] = np.where(unsure & ~taken, IGNORED, labels)
    return targets


def _span_targets(
    task: TagSet, row: Annotated, tokens: TextTokens, skipped: SkippedRows
) -> np.ndarray:
    """Return for each token a code for each entity that starts there, and then zeros."""
    targets = np.zeros((len(tokens.ids), MOST_FROM_TOKEN), np.int32)
    for entity in row.entities:
        first, after = tokens.place(entity) or (0, 0)
        if first == after:
            cause = INSIDE_A_TOKEN
        elif after - first > (task.max_entity_length or 0):
            cause = f"they have over {task.max_entity_length} tokens"
        elif targets[first].all():
            cause = f"{MOST_FROM_TOKEN} others start at the same token"
        else:
            code = (after - first - 1) * len(task.labels) + task.labels.index(entity.type)
            targets[first, targets[first].argmin()] = code + 1
            continue
        skipped.add(cause, row.line, row.text[entity.start : entity.end])
    return targets


def _in_window(task: TagSet, targets: np.ndarray, start: int, end: int) -> np.ndarray:
    """A CRF's window must be a valid sequence, so it leaves out an entity that its edge cuts."""
    part = targets[start:end]
    if task.head != "crf":
        return part
    part = part.copy()
    moves = allowed(tuple(task.labels))  # the first row and column stand for the two ends
    may_start = moves[0]
    may_end = [row[0] for row in moves]
    for direction, valid in [(1, may_start), (-1, may_end)]:
        for at in np.flatnonzero(part >= 0)[::direction]:
            if valid[part[at] + 1]:
                break
            part[at] = IGNORED
    return part
