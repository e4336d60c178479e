"""What the CRF and the span head minimise."""

from keras_bert_layers.backend import Tensor, keras, tf
from keras_bert_layers.fitting.losses import real_targets
from keras_bert_layers.fitting.objectives import Batch, Objective, Sums, Term
from keras_bert_layers.layers.crf import negative_log_likelihood
from keras_bert_layers.layers.pointer import IMPOSSIBLE, onwards


class Likelihood(Objective):
    """The negative log-likelihood of each row's tags, over the number of tags."""

    exclusive = True

    def __init__(self) -> None:
        self.terms = {"": Term()}

    def counts(self, batch: Batch) -> list[Tensor]:
        return [tf.reduce_sum(real_targets(batch.targets, batch.row_weights))]

    def sums(self, model: keras.Model, batch: Batch, training: bool) -> tuple[list[Sums], Tensor]:
        logits = model(batch.inputs, training=training)
        losses = negative_log_likelihood(logits, batch.targets, model.head["crf"].scores())
        return [(tf.reduce_sum(losses * batch.row_weights), 0.0)], logits


class Ranking(Objective):
    """In each row and for each type, entities should score above zero and all other spans below.

    Unlike a mean of binary losses, this one is not swamped by the spans that are no entities.
    Targets are (B, L, MOST_FROM_TOKEN): 1 more than the flat index of (length - 1, type), or 0.
    """

    exclusive = True

    def __init__(self) -> None:
        self.terms = {"": Term()}

    def counts(self, batch: Batch) -> list[Tensor]:
        return [tf.reduce_sum(batch.row_weights)]

    def sums(self, model: keras.Model, batch: Batch, training: bool) -> tuple[list[Sums], Tensor]:
        logits = model(batch.inputs, training=training)
        codes = tf.cast(batch.targets, tf.int32)
        longest, types = logits.shape[2:]
        every = tf.reshape(tf.range(longest * types) + 1, (longest, types))
        is_entity = tf.reduce_any(codes[..., None, None] == every, axis=2)
        real = real_spans(codes, longest)
        too_low = tf.reduce_logsumexp(tf.where(real & is_entity, -logits, IMPOSSIBLE), (1, 2))
        too_high = tf.reduce_logsumexp(tf.where(real & ~is_entity, logits, IMPOSSIBLE), (1, 2))
        by_type = tf.add_n([tf.math.softplus(too_low), tf.math.softplus(too_high)])
        losses = tf.reduce_sum(by_type, axis=1)
        return [(tf.reduce_sum(losses * batch.row_weights), 0.0)], logits


def real_spans(codes: Tensor, longest: int) -> Tensor:
    """Return which spans start and end in the text: (B, L, longest, 1)."""
    text = codes[..., 0] >= 0
    return (text[..., None] & (onwards(tf.cast(text, tf.int32), longest) > 0))[..., None]
