"""What an embedder learns from: pairs, triplets, scored pairs, or the vectors that it should give.

A row of pairs or triplets holds its texts end to end, each in a segment of its own. Its targets are
`texts`, a number for each that equal texts share, and perhaps a `score`. Where a row has
no negative, that number is 0.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

from keras_bert_layers.backend import Size, Tensor, keras, ops, static_shapes_required, tf
from keras_bert_layers.errors import InputError, argument
from keras_bert_layers.fitting.batching import Examples
from keras_bert_layers.fitting.objectives import Batch, Coupled
from keras_bert_layers.layers.shapes import at_most
from keras_bert_layers.tasks.task import Tensors

SCALE = 20.0  # of cosines, as logits
NEVER = -1e4  # a logit that no softmax chooses


def compare(a: Tensor, b: Tensor, similarity: str) -> Tensor:
    """Return the similarity of each vector in `a` (..., m, size) to each in `b` (..., n, size)."""
    if similarity == "cosine":
        a = tf.math.l2_normalize(a, axis=-1)
        b = tf.math.l2_normalize(b, axis=-1)
    if similarity in ("cosine", "dot"):
        return tf.matmul(a, b, transpose_b=True)
    gaps = tf.expand_dims(a, -2) - tf.expand_dims(b, -3)
    if similarity == "manhattan":
        return -tf.reduce_sum(tf.abs(gaps), axis=-1)
    return -tf.sqrt(tf.reduce_sum(tf.square(gaps), axis=-1) + 1e-12)  # 0 has no finite gradient


def check_sizes(sizes: Iterable[int], whole: int) -> None:
    """Check that vectors of `whole` values can be cut to each of the sizes."""
    for size in sizes:
        if not (type(size) is int and 0 < size <= whole):
            raise InputError(
                f"This model's vectors have {whole} values, so {argument('dimensions')} must be "
                f"from 1 to that, not {size!r}."
            )


class Similarity(Coupled):
    """An embedder's loss: in-batch negatives, CoSENT for scored pairs, or a squared error.

    With `dimensions`, it adds the loss of each such prefix of the vectors, which makes them
    Matryoshka vectors (Kusupati et al. 2022). A prefix is normalised if the whole is.
    """

    def __init__(
        self, similarity: str = "cosine", normalized: bool = True, dimensions: Sequence[int] = ()
    ) -> None:
        super().__init__()
        self.similarity = similarity
        self.normalized = normalized
        self.dimensions = dimensions
        # Vectors of any length need no scale to give a sharp softmax.
        self.scale = SCALE if similarity == "cosine" or normalized else 1.0

    def couples(self, batch: Batch) -> bool:
        return isinstance(batch.targets, Mapping)

    def vectors(self, model: keras.Model, batch: Batch, training: bool) -> Tensor:
        if batch.targets is None:
            raise InputError("An Embedder learns from pairs of texts, or from target vectors.")
        if tf.is_tensor(batch.targets):
            return model(batch.inputs, training=training)
        count = self._text_count(batch)
        if not static_shapes_required():  # each text is then only as wide as it must be
            each = (_text(batch.inputs, n) for n in range(count))
            return tf.stack([model(inputs, training=training) for inputs in each], axis=1)
        texts = _all_texts(batch.inputs, count, model.max_length)
        rows, _, width = ops.shape(texts["token_ids"])
        flat = {name: tf.reshape(x, (rows * count, width)) for name, x in texts.items()}
        vectors = model(flat, training=training)
        return tf.reshape(vectors, (rows, count, vectors.shape[1]))

    def model_mask(self, model: keras.Model, batch: Batch) -> Tensor:
        if batch.targets is None or tf.is_tensor(batch.targets):
            return super().model_mask(model, batch)
        return _all_texts(batch.inputs, self._text_count(batch), model.max_length)["padding_mask"]

    def _text_count(self, batch: Batch) -> int:
        """Return how many texts each row has."""
        if self.couples(batch):
            return batch.targets["texts"].shape[1]
        return batch.targets.gradient.shape[1]

    def total(self, vectors: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
        if tf.is_tensor(targets):
            if targets.shape[1:] != vectors.shape[1:]:
                raise InputError(f"A single text's label must be a vector of {vectors.shape[1]}.")
            gaps = tf.square(vectors - tf.cast(targets, tf.float32))
            return tf.reduce_sum(tf.reduce_mean(gaps, axis=1) * weights)
        whole = vectors.shape[2]
        check_sizes(self.dimensions, whole)
        prefixes = [vectors[..., :size] for size in sorted(set(self.dimensions) - {whole})]
        if self.normalized:
            prefixes = [tf.math.l2_normalize(prefix, axis=-1) for prefix in prefixes]
        return tf.add_n([self._at_one_size(x, targets, weights) for x in (vectors, *prefixes)])

    def _at_one_size(self, vectors: Tensor, targets: Tensors, weights: Tensor) -> Tensor:
        if "score" in targets:
            logits = self.scale * compare(vectors[:, :1], vectors[:, 1:2], self.similarity)[:, 0, 0]
            return _cosent(logits, targets["score"], weights) * tf.reduce_sum(weights)
        others = tf.reshape(tf.transpose(vectors[:, 1:], (1, 0, 2)), (-1, vectors.shape[2]))
        logits = self.scale * compare(vectors[:, 0], others, self.similarity)
        return tf.reduce_sum(_in_batch(logits, targets["texts"], weights > 0) * weights)


def _all_texts(inputs: Tensors, count: int, max_length: int) -> Tensors:
    """Return each row's texts at one width, (rows, count, width), for one pass to take all."""
    width = at_most(ops.shape(inputs["token_ids"])[1], max_length)
    texts = [_text(inputs, number, width) for number in range(count)]
    return {name: tf.stack([text[name] for text in texts], axis=1) for name in texts[0]}


def _text(inputs: Tensors, number: int, width: Size | None = None) -> Tensors:
    """Return the inputs for one of each row's texts. By default, as wide as the longest."""
    real = inputs["padding_mask"] > 0
    segments = inputs["segment_ids"]
    start = tf.reduce_sum(tf.cast(real & (segments < number), tf.int32), 1, keepdims=True)
    length = tf.reduce_sum(tf.cast(real & (segments == number), tf.int32), 1, keepdims=True)
    if width is None:
        width = tf.maximum(tf.reduce_max(length), 1)
    mask = tf.cast(tf.range(width) < length, tf.int32)
    ids = tf.gather(inputs["token_ids"], (start + tf.range(width)) * mask, batch_dims=1)
    return {"token_ids": ids, "segment_ids": tf.zeros_like(ids), "padding_mask": mask}


def _in_batch(logits: Tensor, texts: Tensor, real: Tensor) -> Tensor:
    """Each first text must pick its second from all later texts (Henderson et al. 2017)."""
    count = texts.shape[1]
    keys = tf.reshape(tf.transpose(texts[:, 1:]), [-1])
    # No negative is the first text itself, or a text that any row pairs with that one.
    alike = tf.cast((texts[:, :1] == texts[:, 0]) & real, tf.float32)
    paired = alike @ tf.cast(texts[:, 1:2] == keys, tf.float32) > 0
    own = tf.range(tf.size(real))[:, None] == tf.range(tf.size(keys))
    exists = tf.tile(real, [count - 1]) & (keys > 0)
    is_negative = exists & ~paired & (texts[:, :1] != keys)
    counted = own | is_negative
    right = tf.reduce_sum(tf.where(own, logits, 0.0), axis=1)
    return tf.reduce_logsumexp(tf.where(counted, logits, NEVER), axis=1) - right


def _cosent(logits: Tensor, scores: Tensor, weights: Tensor) -> Tensor:
    """Of any two pairs, the one with the higher score must be the more similar (Su 2022)."""
    both = weights[:, None] * weights
    gaps = logits[:, None] - logits + tf.math.log(tf.maximum(both, 1e-30))
    counted = (scores[:, None] < scores) & (both > 0)
    return tf.math.softplus(tf.reduce_logsumexp(tf.where(counted, gaps, NEVER)))


def end_to_end(ids: Sequence[tf.RaggedTensor], targets: Tensors) -> Examples:
    """Make examples of several texts each, given the token ids of each column."""
    segments = tf.concat([tf.ones_like(x) * number for number, x in enumerate(ids)], axis=1)
    return Examples(tf.concat(ids, axis=1), segments, targets)
