"""Cutting pieces out of raw text by code point, so that the result is always valid UTF-8."""

import tensorflow as tf

from keras_bert_layers.text.wordpiece import decode, encode


def excerpts(texts: tf.Tensor, rows: tf.Tensor, starts: tf.Tensor, ends: tf.Tensor) -> tf.Tensor:
    """`texts[row][start:end]` for each row, start and end."""
    return _excerpts(decode(texts), rows, starts, ends)


def clip(texts: tf.Tensor, characters: int) -> tuple[tf.Tensor, tf.Tensor]:
    """The first `characters` of each text, and whether it had more. The rest is never decoded."""
    codes = decode(tf.strings.substr(texts, 0, 4 * (characters + 1)))
    sizes = codes.row_lengths()
    rows = tf.range(tf.size(sizes))
    return _excerpts(codes, rows, 0, tf.minimum(sizes, characters)), sizes > characters


def _excerpts(
    codes: tf.RaggedTensor, rows: tf.Tensor, starts: tf.Tensor | int, ends: tf.Tensor
) -> tf.Tensor:
    origin = tf.gather(codes.row_splits, rows)
    index = tf.ragged.range(origin + starts, origin + ends, row_splits_dtype=tf.int32)
    return encode(tf.gather(codes.values, index.values), index.row_splits)
