"""The splitters of BERT's relatives. We find the words, and SentencePiece's op cuts each one.

The op is called directly, by a private name: tensorflow-text's class holds a resource, which every
model and export that has a tokenizer would have to track.
"""

import hashlib
import struct
from collections.abc import Sequence

import tensorflow as tf
from tensorflow_text.python.ops.sentencepiece_tokenizer import gen_sentencepiece_tokenizer as ops

from keras_bert_layers.errors import InputError
from keras_bert_layers.text import flat, vectors
from keras_bert_layers.text.characters import CODE_POINTS
from keras_bert_layers.text.code_points import among, decode, encode, ragged
from keras_bert_layers.text.flat import Characters, opens_stretch
from keras_bert_layers.text.normalizers import BLANK, normalizer
from keras_bert_layers.text.pipelines import ALPHABET, SPACE, Pipeline
from keras_bert_layers.text.sentencepiece_files import BPE, CONTROL, NORMAL, UNIGRAM, UNKNOWN
from keras_bert_layers.text.splitter import TokenIds, Tokens
from keras_bert_layers.text.vectors import following, indices, owners, previous, splits_at

# The op needs hundreds of bytes for each byte of text, and aborts the process when it cannot have
# them. So it gets about this many at a time, and a word of more characters is cut in parts.
AT_ONCE = 1 << 17


def _cutter(model: bytes) -> flat.Cut:
    """Make the function that cuts words into pieces with a SentencePiece model."""
    name = hashlib.sha256(model).hexdigest()  # under which a process keeps it, once parsed

    # A tf.function, so that an export holds the model once for all of its signatures.
    @tf.function(input_signature=[tf.TensorSpec([None], tf.string)], autograph=False)
    def cut(words: tf.Tensor) -> tuple[tf.RaggedTensor, tf.Tensor]:
        handle = ops.sentencepiece_op(model=model, shared_name=name)
        group = vectors.bounds_of(tf.strings.length(words))[:-1] // AT_ONCE
        bounds = tf.concat([[0], splits_at(group != previous(group, 0))], 0)

        def cut_group(
            n: tf.Tensor, arrays: list[tf.TensorArray]
        ) -> tuple[tf.Tensor, list[tf.TensorArray]]:
            ids, splits, _, ends = ops.sentencepiece_tokenize_with_offsets_op(
                handle, words[bounds[n] : bounds[n + 1]], 0, 1.0, False, False, False
            )
            found = (tf.cast(x, tf.int32) for x in (ids, splits[1:] - splits[:-1], ends))
            return n + 1, [a.write(n, x) for a, x in zip(arrays, found, strict=True)]

        count = tf.size(bounds) - 1
        empty = [tf.TensorArray(tf.int32, count, infer_shape=False) for _ in range(3)]
        _, arrays = tf.while_loop(
            lambda n, _: n < count, cut_group, (0, empty), parallel_iterations=1
        )
        ids, sizes, ends = (tf.reshape(array.concat(), [-1]) for array in arrays)
        return ragged(ids, vectors.bounds_of(sizes)), ends

    return cut


class _SentencePiece:
    """The base of the Unigram and byte-level splitters, which differ in how they find words."""

    def __init__(self, pipeline: Pipeline, special_tokens: Sequence[str]) -> None:
        self.pipeline = pipeline
        self.normalizers = [normalizer(step) for step in pipeline.normalizers]
        self.normal_forms = self._normal_forms(pipeline.normalized)
        self._cut = _cutter(_model_proto(pipeline, special_tokens))

    def __call__(self, texts: tf.Tensor, verbatim: TokenIds, added: TokenIds) -> Tokens:
        decoded = decode(texts)
        literals = {**added, **verbatim}
        forms = self.normal_forms
        typed = {token: index for token, index in literals.items() if token not in forms}
        later = {forms[token]: index for token, index in literals.items() if forms.get(token)}
        text = self._normalised(self._matched(Characters.of(decoded), typed))
        text, begins = self._words(self._matched(text, later))
        word = owners(splits_at(begins))
        place_in_word = tf.range(tf.size(word)) - tf.gather(indices(begins), word)
        begins = place_in_word % AT_ONCE == 0
        tokens = flat.tokens_of(text, splits_at(begins), decoded.row_splits, self._cut)
        return _with_finer_words(self._trimmed(tokens), decoded)

    def words(self, texts: tf.Tensor) -> tf.Tensor:
        raise InputError("Only a WordPiece vocabulary can be learned, or given more words.")

    def _words(self, text: Characters) -> tuple[Characters, tf.Tensor]:
        """Respell the text as the vocabulary does, and mark the characters that begin a word."""
        raise NotImplementedError

    def _trimmed(self, tokens: Tokens) -> Tokens:
        return tokens

    def _normalised(self, text: Characters) -> Characters:
        for step in self.normalizers:
            text = step(text)
        return text

    def _normal_forms(self, tokens: Sequence[str]) -> dict[str, str]:
        """Map each of some whole tokens to its spelling in normalised text."""
        if not tokens:
            return {}
        with tf.init_scope():
            text = self._normalised(Characters.of(decode(tf.constant(tokens))))
            forms = encode(text.codes, text.splits).numpy()
        return {token: form.decode() for token, form in zip(tokens, forms, strict=True)}

    def _matched(self, text: Characters, tokens: TokenIds) -> Characters:
        text = flat.match_literals(text, tokens)
        if any(index in self.pipeline.takes_spaces for index in tokens.values()):
            return self._without_taken_spaces(text)
        return text

    def _without_taken_spaces(self, text: Characters) -> Characters:
        """Remove the white space before each whole token that has `lstrip`."""
        white = among(text.codes, "white")
        row = owners(text.splits)
        after = tf.gather(splits_at(~white), tf.cumsum(tf.cast(~white, tf.int32), exclusive=True))
        ids, rows = (tf.gather(tf.concat([x, [-1]], 0), after) for x in (text.codes, row))
        takes = tf.reduce_any(ids[:, None] - CODE_POINTS == self.pipeline.takes_spaces, axis=1)
        taken = white & takes & (rows == row)
        size = tf.size(row)
        if not self.pipeline.byte_level:  # whose offsets leave spaces out
            owner = tf.where(taken, after, tf.range(size))
            text = text._replace(starts=tf.math.unsorted_segment_min(text.starts, owner, size))
        return flat.keep(text, ~taken)[0]


class Unigram(_SentencePiece):
    """The `Splitter` of XLM-R, DeBERTa and ALBERT."""

    def _words(self, text: Characters) -> tuple[Characters, tf.Tensor]:
        opens = opens_stretch(text)
        only_spaces = self.pipeline.only_spaces
        if only_spaces:
            white = text.codes == BLANK
        else:
            white = among(text.codes, "white")
        white |= text.codes == ord(SPACE)
        alone = white & following(opens | white, True) & only_spaces  # a space before no word
        begins = (opens | previous(white, True)) & ~white
        needs_mark = begins & (text.codes < CODE_POINTS)
        times = tf.cast(~white | alone, tf.int32) + tf.cast(needs_mark, tf.int32)
        text, source, place = flat.repeat(text, times)
        begins = tf.gather(begins | alone, source) & (place == 0)
        codes = tf.where(begins & (text.codes < CODE_POINTS), ord(SPACE), text.codes)
        return text._replace(codes=codes), begins


class ByteLevel(_SentencePiece):
    """The `Splitter` of RoBERTa and ModernBERT."""

    def __init__(self, pipeline: Pipeline, special_tokens: Sequence[str]) -> None:
        super().__init__(pipeline, special_tokens)
        with tf.init_scope():
            margins = zip(*map(_margins, pipeline.vocabulary), strict=True)
            self.leading_spaces, self.trailing_spaces = map(tf.constant, margins)

    def _words(self, text: Characters) -> tuple[Characters, tf.Tensor]:
        if self.pipeline.adds_space:
            text = _with_prefix_space(text)
        begins = _begins_as_in_gpt2(text)
        sizes = flat.utf8_sizes(flat.plain(text.codes))
        text, source, place = flat.repeat(text, sizes)
        size = tf.gather(sizes, source)
        bits = flat.plain(text.codes) // tf.gather([1, 1 << 6, 1 << 12, 1 << 18], size - 1 - place)
        lead = tf.gather([0, 0, 0xC0, 0xE0, 0xF0], size)  # UTF-8's marker of a character's size
        byte = tf.where(place == 0, lead + bits, 0x80 + bits % 64)
        codes = tf.where(text.codes < CODE_POINTS, tf.gather(ALPHABET, byte), text.codes)
        return text._replace(codes=codes), tf.gather(begins, source) & (place == 0)

    def _trimmed(self, tokens: Tokens) -> Tokens:
        """Move each token's offsets inwards, past the spaces at its two ends."""
        ids = tokens.ids
        starts = tokens.starts.values
        ends = tokens.ends.values
        starts = tf.minimum(starts + tf.gather(self.leading_spaces, ids.values), ends)
        ends = tf.maximum(ends - tf.gather(self.trailing_spaces, ids.values), starts)
        return tokens._replace(starts=ids.with_values(starts), ends=ids.with_values(ends))


def _with_prefix_space(text: Characters) -> Characters:
    """Put a space before each stretch of text that does not start with one."""
    lacks = opens_stretch(text) & (text.codes != BLANK) & (text.codes < CODE_POINTS)
    text, source, place = flat.repeat(text, 1 + tf.cast(lacks, tf.int32))
    new = tf.gather(lacks, source) & (place == 0)
    # It stands where a typed one would, so that trimming it leaves the right offset.
    starts = text.starts - tf.cast(new, tf.int32)
    ends = tf.where(new, text.starts, text.ends)
    return Characters(tf.where(new, BLANK, text.codes), starts, ends, text.splits)


def _margins(piece: str) -> tuple[int, int]:
    """Count the spaces at each end of a piece, which its offsets leave out."""
    if not piece.strip(" "):  # An added run of spaces stands before its last, apart from any word.
        return len(piece) - 1, len(piece)
    space = chr(ALPHABET[BLANK])
    return len(piece) - len(piece.lstrip(space)), len(piece) - len(piece.rstrip(space))


def _begins_as_in_gpt2(text: Characters) -> tf.Tensor:
    """Mark where words begin, as GPT-2's regular expression does.

    A word is an English contraction, or a run of letters, digits, white space or all else.
    The last white character before a word is split off, and if it is a space it joins that word.
    GPT-2 says this with a look-ahead, which TensorFlow's regular expressions lack.
    """
    codes = text.codes
    opens = opens_stretch(text)
    white = among(codes, "white")
    closes = following(opens, True)
    letter = among(codes, "letters")
    number = among(codes, "numbers")
    kind = tf.where(white, 0, tf.where(letter, 1, tf.where(number, 2, 3)))
    changes = (kind != previous(kind, 0)) & (previous(codes, 0) != BLANK)
    begins = opens | changes | (white & ~following(white, True) & ~closes)

    second = tf.where(closes, 0, following(codes, 0))
    third = tf.where(closes, 0, following(second, 0))
    quote = begins & (codes == ord("'"))
    short = quote & tf.reduce_any(second[:, None] == [*b"stmd"], axis=1)
    ending = (second * 256 + tf.minimum(third, 255))[:, None]
    long = quote & tf.reduce_any(ending == [a * 256 + b for a, b in (b"re", b"ve", b"ll")], axis=1)
    inside = previous(short | long, False)
    return (begins & ~inside) | previous(previous(short | previous(long, False), False), False)


def _with_finer_words(tokens: Tokens, typed: tf.RaggedTensor) -> Tokens:
    """Also begin a word at a token next to punctuation or a Chinese character, as BERT does."""
    alone = among(typed.values, "punctuation") | among(typed.values, "chinese")
    origin = tf.gather(typed.row_splits, owners(tokens.ids.row_splits))
    starts = origin + tokens.starts.values
    ends = origin + tokens.ends.values
    edge = tf.concat([alone | previous(alone, False), [False]], 0)
    fresh = (starts > previous(starts, 0)) & (starts >= previous(ends, 0))
    begins = tokens.begins_word.values | (fresh & tf.gather(edge, starts))
    return tokens._replace(begins_word=tokens.ids.with_values(begins))


def _model_proto(pipeline: Pipeline, special_tokens: Sequence[str]) -> bytes:
    """Serialize a SentencePiece ModelProto that has the same ids, and does no normalising."""
    ids = {piece: index for index, piece in enumerate(pipeline.vocabulary)}
    unknown_id = ids[special_tokens[1]]
    pieces = []
    for index, (piece, score) in enumerate(zip(pipeline.vocabulary, pipeline.scores, strict=True)):
        usable = ids[piece] == index and piece and "\0" not in piece
        if index == unknown_id:
            kind = UNKNOWN
        elif usable and score is not None and piece not in special_tokens:
            kind = NORMAL
        else:
            kind = CONTROL
        # Pieces must differ. No word holds a space, so these names never match.
        name = piece if kind == NORMAL else f" {index}"
        fields = _field(1, name.encode()) + _field(2, float(score or 0)) + _field(3, kind)
        pieces.append(_field(1, fields))
    model_type = BPE if pipeline.byte_level else UNIGRAM
    trainer_spec = _field(2, _field(3, model_type))
    # With add_dummy_prefix, remove_extra_whitespaces and escape_whitespaces all off.
    normalizer_spec = _field(3, b"".join(_field(number, 0) for number in (3, 4, 5)))
    return b"".join(pieces) + trainer_spec + normalizer_spec


def _field(number: int, value: int | float | bytes) -> bytes:
    """Serialize one field of a protocol buffer: a small integer, a float or bytes."""
    if isinstance(value, float):
        return struct.pack("<Bf", number << 3 | 5, value)
    if isinstance(value, int):
        return bytes([number << 3, value])
    size = len(value)
    head = [number << 3 | 2]
    while size > 127:
        head.append(size & 127 | 128)
        size >>= 7
    return bytes([*head, size]) + value
