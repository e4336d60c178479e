"""Unicode's NFC, from tables: decompose, sort the marks, then compose.

ICU's op would follow the server's version of Unicode, and takes quadratic time to sort marks.
"""

import unicodedata

import tensorflow as tf

from keras_bert_layers.text import flat
from keras_bert_layers.text.characters import CODE_POINTS, characters_of, decompositions
from keras_bert_layers.text.flat import Characters
from keras_bert_layers.text.vectors import following, indices, previous

MOST_JOINED = 3  # a composed character is a base and up to this many more
CLASSES = 256  # of combining marks


class Composition:
    """NFC. A composed character's offsets cover the characters that it was made of."""

    def __init__(self) -> None:
        parts = decompositions("NFD")
        composed = {c for c in parts if unicodedata.is_normalized("NFC", c)}
        pairs = {(unicodedata.normalize("NFC", parts[c][:-1]), parts[c][-1]): c for c in composed}
        marks = characters_of("reorders")
        # Text with none of these characters is already in NFC.
        unstable = {*marks, *(parts.keys() - composed), *(second for _, second in pairs)}
        self.decompose = flat.Translation(parts)
        self.pairs = flat.Table({_key(ord(a), ord(b)): ord(c) for (a, b), c in pairs.items()})
        self.classes = flat.Table({ord(c): unicodedata.combining(c) for c in marks})
        self.unstable = flat.Table(dict.fromkeys(map(ord, unstable), 1))

    def __call__(self, text: Characters) -> Characters:
        may_change = tf.reduce_any(self.unstable.get(text.codes, 0) > 0)  # most text does not
        return tf.cond(may_change, lambda: self._normalised(text), lambda: text)

    def _normalised(self, text: Characters) -> Characters:
        text = self._sorted(self.decompose(text))
        for _ in range(MOST_JOINED):
            text = self._joined(text)
        return text

    def _sorted(self, text: Characters) -> Characters:
        """Sort each run of combining marks by class. Offsets do not move, so they stay in order."""
        classes = self.classes.get(text.codes, 0)
        run = tf.cumsum(tf.cast((classes == 0) | flat.opens_row(text), tf.int64))
        marks = indices(classes > 0)
        keys = tf.gather(run * CLASSES + tf.cast(classes, tf.int64), marks)
        order = tf.math.top_k(-keys, tf.size(keys)).indices  # which keeps equal keys in order
        moved = tf.gather(text.codes, tf.gather(marks, order))
        return text._replace(codes=tf.tensor_scatter_nd_update(text.codes, marks[:, None], moved))

    def _joined(self, text: Characters) -> Characters:
        """Compose each base with the first later character that fits it and is not blocked."""
        classes = self.classes.get(text.codes, 0)
        opens = flat.opens_row(text)
        is_base = (classes == 0) | opens
        size = tf.size(classes)
        latest_base = tf.gather(indices(is_base), tf.cumsum(tf.cast(is_base, tf.int32)) - 1)
        base = previous(latest_base, 0)
        codes = tf.cast(flat.plain(text.codes), tf.int64)
        composed = self.pairs.get(_key(tf.gather(codes, base), codes), 0)
        before = previous(classes, 0)
        index = tf.range(size)
        fits = (composed > 0) & ~opens & ((before == 0) | (before < classes))
        first = tf.math.unsorted_segment_min(tf.where(fits, index, size), base, size)
        taken = index == tf.gather(first, base)
        codes = tf.where(first < size, tf.gather(composed, tf.minimum(first, size - 1)), text.codes)
        ends = tf.where(following(taken, False), following(text.ends, 0), text.ends)
        return flat.keep(text._replace(codes=codes, ends=ends), ~taken)[0]


def _key(first: tf.Tensor, second: tf.Tensor) -> tf.Tensor:
    return first * CODE_POINTS + second
