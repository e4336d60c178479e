"""SentencePiece's compiled normalisation, as the `tokenizers` library applies it.

That library looks up a grapheme of under six bytes as a whole, and uses its shortest prefix that
is in the map. In a longer grapheme, it looks up each character alone.
"""

import numpy as np
import tensorflow as tf

from keras_bert_layers.errors import InputError
from keras_bert_layers.text.characters import CODE_POINTS
from keras_bert_layers.text.code_points import among
from keras_bert_layers.text.flat import Characters, opens_row, repeat, utf8_sizes
from keras_bert_layers.text.vectors import OnHost, following, indices, previous

MAX_KEY_BYTES = 5  # and so at most three characters
MAX_PATHS = 100_000  # of one length. SentencePiece's own map has a tenth of that
BITS = 21  # in a code point


class CharacterMap:
    """The `Precompiled` normalizer, which replaces up to three characters at a time."""

    def __init__(self, compiled: bytes) -> None:
        try:
            found = {_key(*map(ord, k)): v for k, v in _entries(compiled).items() if len(k) < 4}
        except (IndexError, ValueError) as error:
            raise InputError(f"The tokenizer's precompiled_charsmap is damaged: {error}") from error
        found[np.iinfo(np.int64).max] = "?"  # a sentinel, so that no search runs past the end
        keys = sorted(found)
        forms = [found[key] for key in keys]
        sizes = np.array([len(form) for form in forms], np.int32)
        self.keys = OnHost(np.array(keys, np.int64))
        with tf.init_scope():
            self.sizes = tf.constant(sizes)
            self.starts = tf.constant(np.cumsum(sizes, dtype=np.int32) - sizes)
            self.codes = tf.constant([*map(ord, "".join(forms))])

    def __call__(self, text: Characters) -> Characters:
        codes = tf.where(text.codes >= CODE_POINTS, 0, text.codes)  # as a control, with no entry
        joins = among(codes, "marks") & ~previous(among(codes, "controls"), True)
        ends_crlf = (codes == ord("\n")) & (previous(codes, 0) == ord("\r"))
        joins = (joins | ends_crlf) & ~opens_row(text)
        grapheme = tf.cumsum(tf.cast(~joins, tf.int32)) - 1
        lengths = tf.ones_like(codes)
        byte_sizes = utf8_sizes(codes)
        count = tf.gather(tf.math.segment_sum(lengths, grapheme), grapheme)
        size = tf.gather(tf.math.segment_sum(byte_sizes, grapheme), grapheme)

        first = tf.cast(codes, tf.int64)
        second = following(first, tf.constant(0, tf.int64))
        third = following(second, tf.constant(0, tf.int64))
        entry = self._find(_key(first))
        leads = ~joins & (size <= MAX_KEY_BYTES)  # begins a grapheme that is looked up whole
        for length, key in (2, _key(first, second)), (3, _key(first, second, third)):
            entry = tf.where((entry < 0) & leads & (count >= length), self._find(key), entry)
        whole = leads & (entry >= 0)
        safe = tf.maximum(entry, 0)
        swallowed = joins & tf.gather(tf.gather(whole, indices(~joins)), grapheme)
        times = tf.where(swallowed, 0, tf.where(entry < 0, 1, tf.gather(self.sizes, safe)))

        new, source, place = repeat(text, times)
        mapped = tf.gather(self.codes, tf.gather(tf.gather(self.starts, safe), source) + place)
        # The new characters of a grapheme take the places of its old ones, in turn.
        old = source + tf.minimum(place, tf.gather(tf.where(whole, count - 1, 0), source))
        codes = tf.where(tf.gather(entry, source) < 0, new.codes, mapped)
        return Characters(codes, tf.gather(text.starts, old), tf.gather(text.ends, old), new.splits)

    def _find(self, keys: tf.Tensor) -> tf.Tensor:
        """Return each key's entry, or -1."""
        known = self.keys()
        place = tf.searchsorted(known, keys)
        return tf.where(tf.gather(known, place) == keys, place, -1)


def _key(first: tf.Tensor, second: tf.Tensor = 0, third: tf.Tensor = 0) -> tf.Tensor:
    return first + second * (1 << BITS) + third * (1 << 2 * BITS)


def _entries(compiled: bytes) -> dict[str, str]:
    """Read the short keys of a double-array trie in Darts-clone's layout, with their texts."""
    size = int.from_bytes(compiled[:4], "little")
    units = np.frombuffer(compiled, "<u4", size // 4, 4).astype(np.int64)
    texts = compiled[4 + size :]
    offsets = (units >> 10) << ((units & 0x200) >> 6)
    labels = np.arange(1, 256)
    nodes = offsets[:1]
    paths = [b""]
    found = {}
    for _ in range(MAX_KEY_BYTES):
        children = nodes[:, None] ^ labels
        parent, label = np.nonzero(units[children] & 0x800000FF == labels)
        if len(parent) > MAX_PATHS:
            raise ValueError("it has too many entries")
        children = children[parent, label]
        nodes = children ^ offsets[children]
        edges = zip(parent.tolist(), label.tolist(), strict=True)
        paths = [paths[path] + bytes([byte + 1]) for path, byte in edges]
        for leaf in np.flatnonzero(units[children] & 0x100):
            start = units[nodes[leaf]] & 0x7FFFFFFF
            found[paths[leaf].decode()] = texts[start : texts.index(0, start)].decode()
    return found
