"""From questions and their answers to windows with the slots at which those start and end."""

from __future__ import annotations

import logging
from collections.abc import Sequence

import numpy as np

from keras_bert_layers.backend import tf
from keras_bert_layers.data.rows import Rows
from keras_bert_layers.errors import argument, first_few
from keras_bert_layers.fitting.batching import Examples, collect
from keras_bert_layers.fitting.losses import IGNORED
from keras_bert_layers.tasks.qa.answers import OUTPUTS, Windows, make_windows
from keras_bert_layers.tasks.qa.reading import GoldAnswer
from keras_bert_layers.tasks.task import Tensors
from keras_bert_layers.text.tokenizer import Tokenizer

log = logging.getLogger(__name__)

CHUNK_CHARACTERS = 1_000_000  # of contexts, cut into windows at a time
NO_ANSWER = (0, 0)  # as an answer's offsets
NOT_IN_CONTEXT = (-1, -1)


def in_windows(rows: Rows, tokenizer: Tokenizer, max_length: int) -> Examples:
    """Make an example of each window. One without the whole answer points at [CLS].

    A question whose answer no window holds has no target in any.
    """
    questions = rows["question"]
    contexts = rows["context"]
    offsets = np.array([_offsets(gold) for gold in rows["target"]], int)

    def encode(chunk: slice) -> tuple[Tensors, object]:
        index_of = {text: index for index, text in enumerate(dict.fromkeys(contexts[chunk]))}
        context_of = np.array([index_of[text] for text in contexts[chunk]], np.int32)
        windows = make_windows(tokenizer, questions[chunk], list(index_of), max_length, context_of)
        targets, held = _targets(windows, context_of, offsets[chunk])
        return windows.inputs, (targets, windows.truncated, held, windows.row + chunk.start)

    longest = max([1000, *map(len, contexts)])
    at_once = max(CHUNK_CHARACTERS // longest, 1)
    token_ids, segment_ids, extras = collect(len(rows), encode, at_once)
    targets, truncated, held, origins = extras
    if np.any(truncated):
        log.warning("%d of %d questions were truncated.", np.sum(truncated), len(rows))
    _warn_of_lost_answers(rows, offsets, held.numpy(), max_length)
    return Examples(token_ids, segment_ids, targets, origins=origins.numpy())


def _offsets(gold: Sequence[GoldAnswer] | None) -> tuple[int, int]:
    """Return the start and end of the first answer that the context holds."""
    if not gold:
        return NO_ANSWER
    for text, start in gold:
        if start is not None:
            return start, start + len(text)
    return NOT_IN_CONTEXT


def _targets(
    windows: Windows, context_of: np.ndarray, offsets: np.ndarray
) -> tuple[Tensors, np.ndarray]:
    """Return each window's two target slots, and whether any window holds each answer."""
    question_of = windows.row.numpy()
    tokens = _answer_tokens(windows, context_of, offsets)
    first, last = tokens[question_of].T - windows.context.start.numpy()
    inside = (first >= 0) & (first <= last) & (last < windows.context.length.numpy())
    held = np.bincount(question_of, inside) > 0
    points_at_cls = held | (offsets[:, 1] == 0)
    otherwise = np.where(points_at_cls, 0, IGNORED)[question_of]
    targets = {}
    for name, token in zip(OUTPUTS, (first, last), strict=True):
        slots = np.where(inside, token + windows.slot.numpy(), otherwise)
        targets[name] = tf.constant(slots.astype(np.int32))
    return targets, held


def _answer_tokens(windows: Windows, context_of: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Return each answer's first and last token, counted through all the contexts."""
    splits = windows.tokens.ids.row_splits.numpy()
    starts = windows.tokens.starts.values.numpy()
    ends = windows.tokens.ends.values.numpy()
    tokens = []
    for context, (start, end) in zip(context_of, offsets, strict=True):
        own = slice(splits[context], splits[context + 1])
        first = ends[own].searchsorted(start, "right")
        last = starts[own].searchsorted(end) - 1
        tokens.append((own.start + first, own.start + last))
    return np.array(tokens)


def _warn_of_lost_answers(
    rows: Rows, offsets: np.ndarray, held: np.ndarray, max_length: int
) -> None:
    absent = [rows.lines[row] for row in np.flatnonzero(offsets[:, 1] < 0)]
    if absent:
        where = rows.origin.at(first_few(absent))
        log.warning("%s: left out of training, as the answer is not in its context.", where)
    lost = np.flatnonzero((offsets[:, 1] > 0) & ~held).tolist()
    if lost:
        log.warning(
            "%d of %d answers fit whole in no window of %d tokens, so they are left out; "
            "a higher %s helps. The first is to: %s",
            *(len(lost), len(rows), max_length, argument("max_length"), rows["question"][lost[0]]),
        )
