"""A question's windows of its context, and the best span among their logits."""

from __future__ import annotations

from typing import Any, NamedTuple

from keras_bert_layers.backend import Tensor, tf
from keras_bert_layers.tasks.task import Tensors
from keras_bert_layers.text.code_points import excerpts
from keras_bert_layers.text.splitter import Tokens, visible, word_spans
from keras_bert_layers.text.template import Span, gather_or_zero, windows
from keras_bert_layers.text.tokenizer import Texts, Tokenizer

OUTPUTS = ("start_logits", "end_logits")
MAX_QUESTION = 64  # tokens
OVERLAP = 128
NEVER = -1e9


class Windows(NamedTuple):
    """Each question with each window of its context."""

    inputs: Tensors
    row: tf.Tensor
    context: Span
    slot: tf.Tensor  # where the context starts in the inputs
    tokens: Tokens  # of the whole contexts
    truncated: tf.Tensor  # for each question


def make_windows(
    tokenizer: Tokenizer, question: Texts, context: Texts, max_length: int, shared: Any = None
) -> Windows:
    """With `shared`, each context is given once, and that has each question's place among them."""
    template, room = tokenizer.template, tokenizer.template.room(max_length, pair=True)
    whole = Span.of(tokenizer.split(question, special_tokens=False).ids)
    asked = whole.cut(min(MAX_QUESTION, room // 2))
    tokens = tokenizer.split(context, special_tokens=False)
    size, passages = room - asked.length, Span.of(tokens.ids)
    each = passages if shared is None else passages.rows(shared)
    pieces, row = windows(each, size, tf.minimum(OVERLAP, size // 2))
    inputs, slot = template.pack(asked.rows(row), pieces), template.slot_after(asked.rows(row))
    return Windows(inputs, row, pieces, slot, tokens, whole.length > asked.length)


def best(
    outputs: Tensors, cut: Windows, context: Tensor, longest: int, may_abstain: bool
) -> Tensors:
    """The span whose two logits have the highest sum in any window, widened to whole words.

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
    null = tf.add_n([outputs[name][:, 0] for name in OUTPUTS])
    allowed = (tf.where(inside | (slots == 0), outputs[name], NEVER) for name in OUTPUTS)
    norm = tf.add_n([tf.reduce_logsumexp(logits, 1) for logits in allowed])

    # For each question: the window with the best span, and the one that most expects an answer.
    chosen, surest = _first_best(best, cut.row, rows), _first_best(-null, cut.row, rows)
    floor = tf.gather(null, surest) if may_abstain else NEVER / 2
    found = tf.gather(best, chosen) > floor
    score = tf.where(found, tf.gather(best - norm, chosen), tf.gather(null - norm, surest))

    _, word_starts, word_ends = word_spans(cut.tokens)
    word_of = tf.cumsum(tf.cast(cut.tokens.begins_word.values, tf.int32)) - 1

    def offset(slot: tf.Tensor, of_words: tf.Tensor) -> tf.Tensor:
        token = tf.gather(slot - cut.slot + cut.context.start, chosen)
        return gather_or_zero(tf.gather(of_words, word_of), tf.where(found, token, -1))

    start, end = offset(first, word_starts), offset(last, word_ends)
    return {
        "answer": excerpts(context, tf.range(rows), start, end),
        "start": start,
        "end": end,
        "score": tf.where(found | may_abstain, tf.exp(score), 0.0),
    }


def _best_spans(starts: tf.Tensor, ends: tf.Tensor, longest: int) -> tuple[tf.Tensor, ...]:
    """For each window, the first and last slot of its best span, and the sum of their logits."""
    length = tf.shape(starts)[1]
    ends = tf.pad(ends, [[0, 0], [0, longest]], constant_values=NEVER)
    following = tf.gather(ends, tf.range(length)[:, None] + tf.range(longest), axis=1)
    sums = tf.reshape(starts[:, :, None] + following, (tf.shape(starts)[0], length * longest))
    best, place = (x[:, 0] for x in tf.math.top_k(sums, 1))
    return place // longest, place // longest + place % longest, best


def _first_best(values: tf.Tensor, row: tf.Tensor, rows: tf.Tensor) -> tf.Tensor:
    """For each row, the first of its windows with the highest value."""
    beaten = values < tf.gather(tf.math.unsorted_segment_max(values, row, rows), row)
    index = tf.range(tf.size(row))
    return tf.math.unsorted_segment_min(tf.where(beaten, tf.size(row), index), row, rows)
