"""From questions and their answers to windows with the slots at which those start and end."""

import logging
from typing import Any

import numpy as np

from keras_bert_layers.backend import tf
from keras_bert_layers.data.rows import Rows
from keras_bert_layers.errors import argument, first_few
from keras_bert_layers.fitting.batching import Examples, collect
from keras_bert_layers.fitting.losses import IGNORED
from keras_bert_layers.tasks.qa.answers import OUTPUTS, make_windows
from keras_bert_layers.text.tokenizer import Tokenizer

log = logging.getLogger(__name__)

CHUNK_CHARACTERS = 1_000_000  # of contexts, cut into windows at a time


def in_windows(rows: Rows, tokenizer: Tokenizer, max_length: int) -> Examples:
    """An example for each window. One without the whole answer points at [CLS].

    A question whose answer no window holds has no target in any.
    """
    question, context, spans = rows["question"], rows["context"], np.zeros((len(rows), 2), int)
    for row, answers in enumerate(rows["target"]):
        found = ((x.start, x.start + len(x.text)) for x in answers or () if x.start is not None)
        spans[row] = next(found, (-1, -1) if answers else (0, 0))

    def encode(chunk: slice) -> tuple[Any, Any]:
        places = {text: place for place, text in enumerate(dict.fromkeys(context[chunk]))}
        shared = np.array([places[text] for text in context[chunk]], np.int32)
        cut = make_windows(tokenizer, question[chunk], list(places), max_length, shared)
        splits, owner = cut.tokens.ids.row_splits.numpy(), cut.row.numpy()
        starts, ends = cut.tokens.starts.values.numpy(), cut.tokens.ends.values.numpy()
        tokens = [
            (a + ends[a:b].searchsorted(start, "right"), a + starts[a:b].searchsorted(end) - 1)
            for a, b, (start, end) in zip(
                splits[shared], splits[shared + 1], spans[chunk], strict=True
            )
        ]
        first, last = np.array(tokens)[owner].T - cut.context.start.numpy()
        inside = (first >= 0) & (first <= last) & (last < cut.context.length.numpy())
        held = np.bincount(owner, inside) > 0
        elsewhere = np.where(held | (spans[chunk, 1] == 0), 0, IGNORED)[owner]
        slots = (np.int32(np.where(inside, x + cut.slot.numpy(), elsewhere)) for x in (first, last))
        targets = dict(zip(OUTPUTS, map(tf.constant, slots), strict=True))
        return cut.inputs, (targets, cut.truncated, held, cut.row + chunk.start)

    at_once = max(CHUNK_CHARACTERS // max([1000, *map(len, context)]), 1)
    token_ids, segment_ids, (targets, cut, held, origins) = collect(len(rows), encode, at_once)
    if long := int(np.sum(cut)):
        log.warning("%d of %d questions were truncated.", long, len(rows))
    if absent := [rows.lines[row] for row in np.flatnonzero(spans[:, 1] < 0)]:
        where = rows.origin.at(first_few(absent))
        log.warning("%s: left out of training, as the answer is not in its context.", where)
    if lost := np.flatnonzero((spans[:, 1] > 0) & ~held.numpy()).tolist():
        log.warning(
            "%d of %d answers fit whole in no window of %d tokens, so they are left out; "
            "a higher %s helps. The first is to: %s",
            *(len(lost), len(rows), max_length, argument("max_length"), question[lost[0]]),
        )
    return Examples(token_ids, segment_ids, targets, origins=origins.numpy())
