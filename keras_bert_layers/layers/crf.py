"""A linear-chain conditional random field (Lafferty et al. 2001) over a tagger's logits."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from keras_bert_layers.backend import Tensor, ops, register, tf
from keras_bert_layers.layers.base import BertLayer, Shape
from keras_bert_layers.layers.tags import allowed

# Scores are the weights times this. At the encoder's learning rate, they would hardly move.
GAIN = 30.0
FORBIDDEN = -1e4
LEAST_LOGIT = -50.0  # below a token's best. It keeps the sum over paths above zero


@register
class Transitions(BertLayer):
    """Holds a score for each tag after each tag. The logits pass through it unchanged."""

    PARTS = ("transitions",)

    def __init__(self, labels: Sequence[str], **kwargs: object) -> None:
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
    """Make scores for `decode` that rule out invalid sequences, and favour none of the others."""
    return tf.where(allowed(tuple(labels)), 0.0, FORBIDDEN)


def negative_log_likelihood(logits: Tensor, tags: Tensor, scores: Tensor) -> Tensor:
    """Return each row's loss, given logits (rows, slots, tags). Negative tags are skipped."""
    tags = tf.cast(tags, tf.int32)
    size = scores.shape[0]
    logits -= tf.stop_gradient(tf.reduce_max(logits, -1, keepdims=True))
    logits = tf.pad(logits, [[0, 0], [0, 0], [1, 0]])  # a column for the edge, which no slot takes
    emissions = tf.exp(tf.maximum(logits, LEAST_LOGIT)) * (1 - tf.one_hot(0, size))
    gold = tf.one_hot(tf.where(tags < 0, -1, tags + 1), size)
    transitions = tf.exp(scores)

    def step(state: tuple[Tensor, ...], slot: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        """Advance the forward algorithm, whose sums `paths` are scaled to add up to 1."""
        paths, last_tag, loss = state
        emission, tag = slot
        real = tf.reduce_sum(tag, -1, keepdims=True) > 0
        longer = paths @ transitions * emission
        total = tf.reduce_sum(longer, -1, keepdims=True)
        cost = tf.math.log(total) - tf.reduce_sum(last_tag @ scores * tag, -1, keepdims=True)
        advanced = longer / total, tag, loss + cost
        return tuple(tf.where(real, new, old) for new, old in zip(advanced, state, strict=True))

    edge = tf.one_hot(tf.zeros(tf.shape(tags)[:1], tf.int32), size)
    by_slot = tuple(tf.transpose(x, (1, 0, 2)) for x in (emissions, gold))
    paths, last_tag, loss = tf.foldl(step, by_slot, (edge, edge, tf.zeros_like(edge[:, :1])))
    loss += tf.math.log(paths @ transitions[:, :1]) - last_tag @ scores[:, :1]
    return loss[:, 0] - tf.reduce_sum(logits * gold, (1, 2))


def decode(logits: tf.RaggedTensor, scores: Tensor) -> tuple[Tensor, Tensor]:
    """Return each row's likeliest tags (Viterbi) and each such tag's probability, both flat."""
    lattice = _Lattice(logits, scores)
    places, tags, probabilities = lattice.backward(*lattice.forward())
    in_order = tf.math.invert_permutation(places)
    return tf.gather(tags, in_order), tf.gather(probabilities, in_order)


class _Lattice:
    """The two passes of `decode`. Rows go longest first, so each step has only the first rows."""

    def __init__(self, logits: tf.RaggedTensor, scores: Tensor) -> None:
        self.logits = logits.values
        self.lengths, order = tf.math.top_k(logits.row_lengths(), tf.cast(logits.nrows(), tf.int32))
        self.starts = tf.gather(logits.row_splits, order)
        self.steps = tf.maximum(tf.reduce_max(self.lengths), 1)
        self.from_start = scores[0, 1:]
        self.transitions = scores[1:, 1:]
        self.to_end = scores[1:, 0]
        self.zeros = tf.zeros_like(self.lengths, tf.float32)[:, None] * self.from_start

    def forward(self) -> tuple[Tensor, tf.TensorArray, tf.TensorArray]:
        """Return the best paths' last scores, each step's back pointers, and its log sums."""

        def advance(
            step: Tensor,
            best: Tensor,
            total: Tensor,
            pointers: tf.TensorArray,
            totals: tf.TensorArray,
        ) -> tuple[Tensor, ...]:
            emission = tf.gather(self.logits, self._places(step))
            entering = tf.where(step == 0, self.from_start, self.transitions)
            rows = tf.shape(emission)[0]
            arriving = best[:rows, :, None] + entering
            summed = tf.reduce_logsumexp(total[:rows, :, None] + entering, 1) + emission
            summed = tf.nn.log_softmax(summed)
            pointers = pointers.write(step, tf.argmax(arriving, 1, tf.int32))
            totals = totals.write(step, summed)
            top = tf.reduce_max(arriving, 1) + emission
            top -= tf.reduce_max(top, 1, keepdims=True)  # so that a long text loses no digits
            return step + 1, _with_first(best, top), _with_first(total, summed), pointers, totals

        size = self.from_start.shape[0]
        arrays = self._array(tf.int32, size), self._array(tf.float32, size)
        start = 0, self.zeros, self.zeros, *arrays
        _, best, _, pointers, totals = tf.while_loop(lambda n, *_: n < self.steps, advance, start)
        return best, pointers, totals

    def backward(
        self, best: Tensor, pointers: tf.TensorArray, totals: tf.TensorArray
    ) -> list[Tensor]:
        """Return each token's place in the flat logits, its tag, and that tag's probability."""

        def retreat(
            step: Tensor, tags: Tensor, rest: Tensor, *arrays: tf.TensorArray
        ) -> tuple[Tensor, ...]:
            places = self._places(step)
            rows = tf.size(places)
            tag = tags[:rows]
            after = rest[:rows]
            probability = tf.gather(tf.nn.softmax(totals.read(step) + after), tag, batch_dims=1)
            results = places, tag, probability
            written = [array.write(step, x) for array, x in zip(arrays, results, strict=True)]
            onward = self.transitions + (tf.gather(self.logits, places) + after)[:, None]
            onward = tf.nn.log_softmax(tf.reduce_logsumexp(onward, 2))
            before = tf.gather(pointers.read(step), tag, batch_dims=1)
            return step - 1, _with_first(tags, before), _with_first(rest, onward), *written

        last_tags = tf.argmax(best + self.to_end, 1, tf.int32)
        arrays = self._array(tf.int32), self._array(tf.int32), self._array(tf.float32)
        start = self.steps - 1, last_tags, self.zeros + self.to_end, *arrays
        _, _, _, *written = tf.while_loop(lambda step, *_: step >= 0, retreat, start)
        return [tf.reshape(array.concat(), [-1]) for array in written]

    def _places(self, step: Tensor) -> Tensor:
        """Return where a step's tokens are in the flat logits."""
        rows = tf.math.count_nonzero(self.lengths > step, dtype=tf.int32)
        return self.starts[:rows] + step

    def _array(self, dtype: tf.DType, *shape: int) -> tf.TensorArray:
        return tf.TensorArray(dtype, self.steps, infer_shape=False, element_shape=(None, *shape))


def _with_first(state: Tensor, new: Tensor) -> Tensor:
    """Replace the first rows of a loop's state."""
    return tf.ensure_shape(tf.concat([new, state[tf.shape(new)[0] :]], 0), state.shape)
