"""Texts as code points, and pieces cut from them that are always valid UTF-8."""

from __future__ import annotations

from keras_bert_layers.backend import tf
from keras_bert_layers.text.characters import unicode_facts


def ragged(values: tf.Tensor, splits: tf.Tensor) -> tf.RaggedTensor:
    return tf.RaggedTensor.from_row_splits(values, splits, validate=False)


def decode(texts: tf.Tensor) -> tf.RaggedTensor:
    """Decode (rows,) strings to code points. Invalid bytes become U+FFFD."""
    result = tf.raw_ops.UnicodeDecode(input=texts, input_encoding="UTF-8", Tsplits=tf.int32)
    return ragged(result.char_values, result.row_splits)


def encode(codes: tf.Tensor, rows: tf.Tensor) -> tf.Tensor:
    return tf.raw_ops.UnicodeEncode(input_values=codes, input_splits=rows, output_encoding="UTF-8")


def among(codes: tf.Tensor, kind: str) -> tf.Tensor:
    """Whether each code point is of one of the kinds in `unicode.json`."""
    edges = [edge for first, last in unicode_facts()[kind] for edge in (first, last + 1)]
    return tf.raw_ops.Bucketize(input=codes, boundaries=edges) % 2 == 1


def excerpts(texts: tf.Tensor, rows: tf.Tensor, starts: tf.Tensor, ends: tf.Tensor) -> tf.Tensor:
    """Slice `texts[row][start:end]` for each row, start and end, counting in code points."""
    return _excerpts(decode(texts), rows, starts, ends)


def clip(texts: tf.Tensor, characters: int) -> tuple[tf.Tensor, tf.Tensor]:
    """Keep the first `characters` of each text, and say which had more, without decoding those."""

    def cut() -> tuple[tf.Tensor, tf.Tensor]:
        codes = decode(tf.strings.substr(texts, 0, 4 * (characters + 1)))
        sizes = codes.row_lengths()
        rows = tf.range(tf.size(sizes))
        return _excerpts(codes, rows, 0, tf.minimum(sizes, characters)), sizes > characters

    def whole() -> tuple[tf.Tensor, tf.Tensor]:
        codes = decode(texts)
        return encode(codes.values, codes.row_splits), more_bytes

    more_bytes = tf.strings.length(texts) > characters
    return tf.cond(tf.reduce_any(more_bytes), cut, whole)


def _excerpts(
    codes: tf.RaggedTensor, rows: tf.Tensor, starts: tf.Tensor | int, ends: tf.Tensor
) -> tf.Tensor:
    origin = tf.gather(codes.row_splits, rows)
    index = tf.ragged.range(origin + starts, origin + ends, row_splits_dtype=tf.int32)
    return encode(tf.gather(codes.values, index.values), index.row_splits)
