"""A batch of texts as one flat vector of characters, on which every splitter works.

Each character carries the span of the input that it came from, which is how tokens get offsets
into the original text.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf
import tensorflow_text

from keras_bert_layers.text.characters import CODE_POINTS
from keras_bert_layers.text.code_points import encode, ragged
from keras_bert_layers.text.splitter import TokenIds, Tokens
from keras_bert_layers.text.vectors import OnHost, bounds_of, count_at, indices, owners, previous

# From words to the ids of each one's pieces, and the byte of its word at which each piece ends.
Cut = Callable[[tf.Tensor], tuple[tf.RaggedTensor, tf.Tensor]]


class Characters(NamedTuple):
    """A batch of text. A code of `CODE_POINTS + id` stands for a whole token, matched literally."""

    codes: tf.Tensor
    starts: tf.Tensor  # in the flat input
    ends: tf.Tensor
    splits: tf.Tensor  # where each row begins, and the last one ends

    @classmethod
    def of(cls, codes: tf.RaggedTensor) -> "Characters":
        index = tf.range(tf.size(codes.values))
        return cls(codes.values, index, index + 1, codes.row_splits)


def tokens_of(text: Characters, word_splits: tf.Tensor, rows: tf.Tensor, cut: Cut) -> Tokens:
    """Cut words into pieces. `rows` are the splits of the text as it was typed."""
    first = word_splits[:-1]
    pieces, byte_ends = cut(encode(plain(text.codes), word_splits))
    piece_splits = tf.cast(pieces.row_splits, tf.int32)
    word = owners(piece_splits)

    # Pieces tile their words, and words the text: each piece starts where the last ended.
    byte_bounds = bounds_of(utf8_sizes(plain(text.codes)))
    byte_ends += tf.gather(tf.gather(byte_bounds, first), word)
    ends = tf.gather(owners(byte_bounds), byte_ends - 1) + 1
    starts = previous(ends, 0)

    literal = tf.gather(text.codes, starts) - CODE_POINTS
    splits = tf.gather(piece_splits, tf.searchsorted(word_splits, text.splits))
    origin = tf.gather(rows, owners(splits))
    columns = (
        tf.where(literal >= 0, literal, pieces.values),
        tf.gather(text.starts, starts) - origin,
        tf.gather(text.ends, ends - 1) - origin,
        starts == tf.gather(first, word),
    )
    return Tokens(*(ragged(column, splits) for column in columns))


def match_literals(text: Characters, tokens: TokenIds) -> Characters:
    """Replace each occurrence of a token by one stand-in character."""
    return replace(text, {token: CODE_POINTS + index for token, index in tokens.items()})


def replace(text: Characters, tokens: Mapping[str, int]) -> Characters:
    """Replace each occurrence of a string, leftmost and longest first, by the code that it has."""
    if not tokens:
        return text
    ordered: Sequence[str] = sorted(tokens, key=len, reverse=True)
    pattern = "|".join("".join(f"\\x{{{ord(c):x}}}" for c in token) for token in ordered)
    # Older servers' regex op stops at NUL, and no token may match into an earlier stand-in.
    codes = tf.where((text.codes == 0) | (text.codes >= CODE_POINTS), 1, text.codes)
    parts, begins, ends = tensorflow_text.regex_split_with_offsets(
        encode(codes, text.splits), pattern, keep_delim_regex_pattern=pattern
    )
    row = owners(tf.cast(parts.row_splits, tf.int32))
    token = _find(parts.values, ordered)
    found = indices(token >= 0)

    byte_bounds = bounds_of(utf8_sizes(codes))
    origin = tf.gather(tf.gather(byte_bounds, text.splits), row)
    first, after = (
        tf.searchsorted(byte_bounds, tf.gather(origin + tf.cast(b.values, tf.int32), found))
        for b in (begins, ends)
    )
    new = tf.gather([tokens[name] for name in ordered], tf.gather(token, found))
    size = tf.size(codes) + 1
    swallowed = tf.cumsum(count_at(first + 1, size) - count_at(after, size))[:-1] > 0
    codes = tf.tensor_scatter_nd_update(text.codes, first[:, None], new)
    ends = tf.tensor_scatter_nd_update(text.ends, first[:, None], tf.gather(text.ends, after - 1))
    return keep(text._replace(codes=codes, ends=ends), ~swallowed)[0]


def _find(strings: tf.Tensor, known: Sequence[str]) -> tf.Tensor:
    """Return each string's index in `known`, or -1."""
    # This searches sorted hashes, because a lookup table would be a resource to track.
    wanted, hashes = (tf.strings.to_hash_bucket_fast(x, 1 << 62) for x in (strings, known))
    order = tf.math.top_k(-hashes, len(known)).indices
    place = tf.minimum(tf.searchsorted(tf.gather(hashes, order), wanted), len(known) - 1)
    index = tf.gather(order, place)
    return tf.where(tf.gather(known, index) == strings, index, -1)


def repeat(text: Characters, times: tf.Tensor) -> tuple[Characters, tf.Tensor, tf.Tensor]:
    """Repeat each character a number of times.

    Returns:
        The new text; the index of the character that each copy came from; and each copy's number.
    """
    bounds = bounds_of(times)
    source = owners(bounds)
    codes, starts, ends = (tf.gather(column, source) for column in text[:3])
    place = tf.range(tf.size(source)) - tf.gather(bounds, source)
    return Characters(codes, starts, ends, tf.gather(bounds, text.splits)), source, place


class Table:
    """A dict of integers in the graph. It uses binary search, as a hash table is a resource."""

    def __init__(self, entries: Mapping[int, int]) -> None:
        sentinel = (np.iinfo(np.int64).max, 0)  # so that no search runs past the end
        keys, values = zip(*sorted(entries.items()), sentinel, strict=True)
        self.keys = OnHost(np.array(keys, np.int64))
        with tf.init_scope():
            self.values = tf.constant(values, tf.int32)

    def get(self, keys: tf.Tensor, default: int) -> tf.Tensor:
        keys = tf.cast(keys, tf.int64)
        known = self.keys()
        at = tf.searchsorted(known, keys)
        return tf.where(tf.gather(known, at) == keys, tf.gather(self.values, at), default)


class Translation:
    """Replaces single characters by strings, like `str.translate`."""

    def __init__(self, forms: Mapping[str, str]) -> None:
        self.entries = Table({ord(c): entry for entry, c in enumerate(forms, 1)})
        sizes = np.array([1, *map(len, forms.values())], np.int32)  # entry 0 changes nothing
        with tf.init_scope():
            self.sizes = tf.constant(sizes)
            self.starts = tf.constant(np.cumsum(sizes, dtype=np.int32) - sizes)
            self.codes = tf.constant([-1, *map(ord, "".join(forms.values()))])

    def __call__(self, text: Characters) -> Characters:
        entry = self.entries.get(text.codes, 0)
        text, source, place = repeat(text, tf.gather(self.sizes, entry))
        new = tf.gather(self.codes, tf.gather(tf.gather(self.starts, entry), source) + place)
        return text._replace(codes=tf.where(new < 0, text.codes, new))


def opens_row(text: Characters) -> tf.Tensor:
    """Mark the first character of each row."""
    return count_at(text.splits, tf.size(text.codes) + 1)[:-1] > 0


def opens_stretch(text: Characters) -> tf.Tensor:
    """Mark where stretches begin. A stretch is one whole token, or the text between two."""
    whole = text.codes >= CODE_POINTS
    return opens_row(text) | whole | previous(whole, True)


def keep(text: Characters, chosen: tf.Tensor) -> tuple[Characters, tf.Tensor]:
    """Keep only the chosen characters. Also returns their indices in the old text."""
    kept = indices(chosen)
    codes, starts, ends = (tf.gather(column, kept) for column in text[:3])
    return Characters(codes, starts, ends, tf.searchsorted(kept, text.splits)), kept


def plain(codes: tf.Tensor) -> tf.Tensor:
    """Replace each whole token's stand-in by a full stop, which is one word and one piece."""
    return tf.where(codes >= CODE_POINTS, ord("."), codes)


def utf8_sizes(codes: tf.Tensor) -> tf.Tensor:
    return tf.raw_ops.Bucketize(input=codes, boundaries=[0, 0x80, 0x800, 0x10000])
