"""A question's windows of its context, and the best span among their logits."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from keras_bert_layers.backend import Tensor, tf
from keras_bert_layers.tasks.task import Tensors
from keras_bert_layers.text.code_points import excerpts
from keras_bert_layers.text.splitter import Tokens, visible, word_spans
from keras_bert_layers.text.template import Span, gather_or_zero, windows
from keras_bert_layers.text.tokenizer import Texts, Tokenizer

OUTPUTS = ("start_logits", "end_logits")
MAX_QUESTION = 64  # tokens
OVERLAP = 128  # tokens that two windows share
NEVER = -1e9  # as a logit


class Windows(NamedTuple):
    """Each question with each window of its context."""

    inputs: Tensors
    row: tf.Tensor  # the question of each window
    context: Span  # the part of the context that each holds
    slot: tf.Tensor  # where the context starts in the inputs
    tokens: Tokens  # of the whole contexts
    truncated: tf.Tensor  # for each question


def make_windows(
    tokenizer: Tokenizer,
    question: Texts,
    context: Texts,
    max_length: int,
    context_of: np.ndarray | None = None,
) -> Windows:
    """Pair each question with overlapping windows of its context.

    With `context_of`, each context is given once, and that has the index of each question's.
    """
    template = tokenizer.template
    room = template.room(max_length, pair=True)
    whole = Span.of(tokenizer.split(question, special_tokens=False).ids)
    asked = whole.cut(min(MAX_QUESTION, room // 2))
    tokens = tokenizer.split(context, special_tokens=False)
    size = room - asked.length
    contexts = Span.of(tokens.ids)
    if context_of is not None:
        contexts = contexts.rows(context_of)
    pieces, row = windows(contexts, size, tf.minimum(OVERLAP, size // 2))
    questions = asked.rows(row)
    inputs = template.pack(questions, pieces)
    truncated = whole.length > asked.length
    return Windows(inputs, row, pieces, template.slot_after(questions), tokens, truncated)


def best_answer(
    outputs: Tensors, cut: Windows, context: Tensor, longest: int, may_abstain: bool
) -> Tensors:
    """Find the span whose two logits have the highest sum in any window, widened to whole words.

    Its score is the product of their probabilities among that window's context and [CLS], which
    stands for no answer. It neither starts nor ends at a token of white space.
    """
    rows = tf.size(context)
    slots = tf.range(tf.shape(cut.inputs["token_ids"])[1])[None]
    inside = (slots >= cut.slot[:, None]) & (slots < (cut.slot + cut.context.length)[:, None])
    token = tf.where(inside, slots + (cut.context.start - cut.slot)[:, None], -1)
    may_bound = gather_or_zero(visible(cut.tokens, context), token)
    starts, ends = (tf.where(may_bound, outputs[name], NEVER) for name in OUTPUTS)
    first, last, best = _best_spans(starts, ends, longest)
    no_answer = tf.add_n([outputs[name][:, 0] for name in OUTPUTS])
    allowed = (tf.where(inside | (slots == 0), outputs[name], NEVER) for name in OUTPUTS)
    log_total = tf.add_n([tf.reduce_logsumexp(logits, 1) for logits in allowed])

    # For each question: the window with the best span, and the one that most expects an answer.
    chosen = _first_best(best, cut.row, rows)
    surest = _first_best(-no_answer, cut.row, rows)
    to_beat = tf.gather(no_answer, surest) if may_abstain else NEVER / 2
    found = tf.gather(best, chosen) > to_beat
    of_span = tf.gather(best - log_total, chosen)
    of_none = tf.gather(no_answer - log_total, surest)
    log_score = tf.where(found, of_span, of_none)

    _, word_starts, word_ends = word_spans(cut.tokens)
    word_of = tf.cumsum(tf.cast(cut.tokens.begins_word.values, tf.int32)) - 1

    def offset(slot: tf.Tensor, of_words: tf.Tensor) -> tf.Tensor:
        token = tf.gather(slot - cut.slot + cut.context.start, chosen)
        return gather_or_zero(tf.gather(of_words, word_of), tf.where(found, token, -1))

    start = offset(first, word_starts)
    end = offset(last, word_ends)
    return {
        "answer": excerpts(context, tf.range(rows), start, end),
        "start": start,
        "end": end,
        "score": tf.where(found | may_abstain, tf.exp(log_score), 0.0),
    }


def _best_spans(starts: tf.Tensor, ends: tf.Tensor, longest: int) -> tuple[tf.Tensor, ...]:
    """Return each window's best span: its first and last slot, and the sum of their logits."""
    length = tf.shape(starts)[1]
    ends = tf.pad(ends, [[0, 0], [0, longest]], constant_values=NEVER)
    following = tf.gather(ends, tf.range(length)[:, None] + tf.range(longest), axis=1)
    sums = tf.reshape(starts[:, :, None] + following, (tf.shape(starts)[0], length * longest))
    top = tf.math.top_k(sums, 1)
    place = top.indices[:, 0]
    first = place // longest
    return first, first + place % longest, top.values[:, 0]


def _first_best(values: tf.Tensor, row: tf.Tensor, rows: tf.Tensor) -> tf.Tensor:
    """Return, for each row, the first of its windows with the highest value."""
    beaten = values < tf.gather(tf.math.unsorted_segment_max(values, row, rows), row)
    index = tf.range(tf.size(row))
    return tf.math.unsorted_segment_min(tf.where(beaten, tf.size(row), index), row, rows)
