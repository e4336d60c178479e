"""BERT's splitter, as a graph: decode, normalise, split into words, then WordPiece."""

import numpy as np
import tensorflow as tf
import tensorflow_text
from tensorflow_text.core.pybinds import pywrap_fast_wordpiece_tokenizer_model_builder as builder

from keras_bert_layers.text import flat
from keras_bert_layers.text.characters import JOINS, PAGE, SEPARATES, STANDS_ALONE, CharacterTable
from keras_bert_layers.text.code_points import decode, encode
from keras_bert_layers.text.flat import Characters
from keras_bert_layers.text.splitter import TokenIds, Tokens
from keras_bert_layers.text.vectors import OnHost, owners, previous, splits_at

MAX_WORD_CHARACTERS = 100  # a longer word is [UNK]


class WordPiece:
    """BERT's `Splitter`.

    It calls tensorflow-text's private model builder, as the public class turns each byte of the
    model into a Python integer, which is slow for a large vocabulary.
    """

    def __init__(self, ids: TokenIds, table: CharacterTable, unknown: str) -> None:
        self.unknown_id = ids[unknown]
        self.normalise = table.normalise
        # The op needs distinct, non-empty entries. No word holds a space, so fillers never match.
        entries = [f" {index}" for index in range(max(ids.values()) + 1)]
        for token, index in ids.items():
            if token:
                entries[index] = token
        model = builder.build_fast_wordpiece_model(
            entries, 4 * MAX_WORD_CHARACTERS + 1, "##", unknown, True, False
        )
        with tf.init_scope():  # eager constants, which an export stores once for all signatures
            self.table = {name: tf.constant(array) for name, array in vars(table).items()}
        self.model = OnHost(np.frombuffer(model, np.uint8))

    def __call__(self, texts: tf.Tensor, verbatim: TokenIds, added: TokenIds) -> Tokens:
        decoded = decode(texts)
        text, roles = self._normalise(flat.match_literals(Characters.of(decoded), verbatim))
        normalised = {self.normalise(token): index for token, index in added.items()}
        if normalised:
            text, roles = self._normalise(flat.match_literals(text, normalised))
        text, word_splits = _split_words(text, roles)
        return flat.tokens_of(text, word_splits, decoded.row_splits, self._cut)

    def words(self, texts: tf.Tensor) -> tf.Tensor:
        text, word_splits = _split_words(*self._normalise(Characters.of(decode(texts))))
        return encode(text.codes, word_splits)

    def _normalise(self, text: Characters) -> tuple[Characters, tf.Tensor]:
        table = self.table
        code = flat.plain(text.codes)
        entry = tf.gather(table["entries"], tf.gather(table["pages"], code // PAGE) + code % PAGE)
        text, source, place = flat.repeat(text, tf.gather(table["sizes"], entry))
        form = tf.gather(tf.gather(table["starts"], entry), source) + place
        new, roles = (tf.gather(table[name], form) for name in ("codes", "roles"))
        return text._replace(codes=tf.where(new < 0, text.codes, new)), roles

    def _cut(self, words: tf.Tensor) -> tuple[tf.RaggedTensor, tf.Tensor]:
        too_long = tf.strings.length(words, unit="UTF8_CHAR") > MAX_WORD_CHARACTERS
        splitter = tensorflow_text.FastWordpieceTokenizer(
            model_buffer=self.model(), token_out_type=tf.int32
        )
        pieces, _, ends = splitter.tokenize_with_offsets(tf.where(too_long, " ", words))
        whole = tf.gather(tf.strings.length(words), owners(tf.cast(pieces.row_splits, tf.int32)))
        unknown = pieces.values == self.unknown_id
        return pieces, tf.where(unknown, whole, tf.cast(ends.values, tf.int32))


def _split_words(text: Characters, roles: tf.Tensor) -> tuple[Characters, tf.Tensor]:
    """Remove the spaces from a text. Also returns the bounds of its words."""
    begins = flat.opens_row(text) | (previous(roles, SEPARATES) != JOINS) | (roles == STANDS_ALONE)
    text, kept = flat.keep(text, roles != SEPARATES)
    return text, splits_at(tf.gather(begins, kept))
