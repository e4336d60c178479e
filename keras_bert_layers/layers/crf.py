"""A linear-chain conditional random field (Lafferty et al. 2001) over a tagger's logits."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from keras_bert_layers.backend import Tensor, ops, register, tf
from keras_bert_layers.layers.base import BertLayer, Shape
from keras_bert_layers.layers.tags import allowed

# Scores are the weights times this. At the encoder's rate, they would hardly move in a whole run.
GAIN = 30.0
FORBIDDEN = -1e4
LEAST_LOGIT = -50.0  # below a token's best. It keeps the sum over paths above zero


@register
class Transitions(BertLayer):
    """Holds a score for each tag after each tag. The logits pass through it unchanged."""

    PARTS = ("transitions",)

    def __init__(self, labels: Sequence[str], **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.labels = tuple(labels)
        self.allowed = np.array(allowed(self.labels))

    def build(self, input_shape: Shape) -> None:
        self.transitions = self.new_weight("transitions", self.allowed.shape)
        self.built = True

    def call(self, logits: Tensor) -> Tensor:
        return ops.cast(logits, "float32")

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape

    def scores(self) -> Tensor:
        """(1 + tags, 1 + tags): from the text's start or a tag, to its end or a tag."""
        return ops.where(self.allowed, GAIN * ops.cast(self.transitions, "float32"), FORBIDDEN)


def even_scores(labels: Sequence[str]) -> Tensor:
    """Scores for `decode` that rule out invalid sequences, and favour none of the others."""
    return tf.where(allowed(tuple(labels)), 0.0, FORBIDDEN)


def negative_log_likelihood(logits: Tensor, tags: Tensor, scores: Tensor) -> Tensor:
    """(rows,), from logits (rows, slots, tags). The chain skips slots whose tag is negative."""
    tags, size = tf.cast(tags, tf.int32), scores.shape[0]
    logits -= tf.stop_gradient(tf.reduce_max(logits, -1, keepdims=True))
    logits = tf.pad(logits, [[0, 0], [0, 0], [1, 0]])  # a column for the edge, which no slot takes
    odds = tf.exp(tf.maximum(logits, LEAST_LOGIT)) * (1 - tf.one_hot(0, size))
    chosen, moves = tf.one_hot(tf.where(tags < 0, -1, tags + 1), size), tf.exp(scores)

    def step(state: tuple[Tensor, ...], slot: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        """`paths` are the forward algorithm's sums, scaled to add up to 1."""
        (paths, last, loss), (odds, tag) = state, slot
        real, longer = tf.reduce_sum(tag, -1, keepdims=True) > 0, paths @ moves * odds
        total = tf.reduce_sum(longer, -1, keepdims=True)
        cost = tf.math.log(total) - tf.reduce_sum(last @ scores * tag, -1, keepdims=True)
        new = longer / total, tag, loss + cost
        return tuple(tf.where(real, x, old) for x, old in zip(new, state, strict=True))

    edge = tf.one_hot(tf.zeros(tf.shape(tags)[:1], tf.int32), size)
    by_slot = tuple(tf.transpose(x, (1, 0, 2)) for x in (odds, chosen))
    paths, last, loss = tf.foldl(step, by_slot, (edge, edge, tf.zeros_like(edge[:, :1])))
    loss += tf.math.log(paths @ moves[:, :1]) - last @ scores[:, :1]
    return loss[:, 0] - tf.reduce_sum(logits * chosen, (1, 2))


def decode(logits: tf.RaggedTensor, scores: Tensor) -> tuple[Tensor, Tensor]:
    """Flat: each row's likeliest sequence of tags (Viterbi), and each of those tags' probability.

    Rows go longest first, so that at each step the rows that are left are the first ones.
    """
    lengths, order = tf.math.top_k(logits.row_lengths(), tf.cast(logits.nrows(), tf.int32))
    starts, steps = tf.gather(logits.row_splits, order), tf.maximum(tf.reduce_max(lengths), 1)
    first, moves, last = scores[0, 1:], scores[1:, 1:], scores[1:, 0]

    def places(step: Tensor) -> Tensor:
        return starts[: tf.math.count_nonzero(lengths > step, dtype=tf.int32)] + step

    def update(state: Tensor, new: Tensor) -> Tensor:
        return tf.ensure_shape(tf.concat([new, state[tf.shape(new)[0] :]], 0), state.shape)

    def forward(step: Tensor, best: Tensor, total: Tensor, *kept: Any) -> Any:
        here = tf.gather(logits.values, places(step))
        entering = tf.where(step == 0, first, moves)
        rows = tf.shape(here)[0]
        arriving = best[:rows, :, None] + entering
        summed = tf.nn.log_softmax(tf.reduce_logsumexp(total[:rows, :, None] + entering, 1) + here)
        kept = kept[0].write(step, tf.argmax(arriving, 1, tf.int32)), kept[1].write(step, summed)
        top = tf.reduce_max(arriving, 1) + here
        top -= tf.reduce_max(top, 1, keepdims=True)  # so that a long text loses no digits
        return step + 1, update(best, top), update(total, summed), *kept

    def array(dtype: Any, *shape: int) -> tf.TensorArray:
        return tf.TensorArray(dtype, steps, infer_shape=False, element_shape=(None, *shape))

    zeros, size = tf.zeros_like(lengths, tf.float32)[:, None] * first, first.shape[0]
    state = 0, zeros, zeros, array(tf.int32, size), array(tf.float32, size)
    _, best, _, pointers, totals = tf.while_loop(lambda step, *_: step < steps, forward, state)

    def backward(step: Tensor, tag: Tensor, rest: Tensor, *kept: Any) -> Any:
        rows = tf.size(where := places(step))
        now, after = tag[:rows], rest[:rows]
        chance = tf.gather(tf.nn.softmax(totals.read(step) + after), now, batch_dims=1)
        kept = tuple(x.write(step, new) for x, new in zip(kept, (where, now, chance), strict=True))
        onward = moves + (tf.gather(logits.values, where) + after)[:, None]
        onward = tf.nn.log_softmax(tf.reduce_logsumexp(onward, 2))
        before = tf.gather(pointers.read(step), now, batch_dims=1)
        return step - 1, update(tag, before), update(rest, onward), *kept

    ending = steps - 1, tf.argmax(best + last, 1, tf.int32), zeros + last
    arrays = array(tf.int32), array(tf.int32), array(tf.float32)
    kept = tf.while_loop(lambda step, *_: step >= 0, backward, (*ending, *arrays))[3:]
    where, tags, chances = (tf.reshape(x.concat(), [-1]) for x in kept)
    back = tf.math.invert_permutation(where)
    return tf.gather(tags, back), tf.gather(chances, back)
