"""The tokenizer: its settings, and the splitter and template that they make."""

from __future__ import annotations

import logging
import re
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, fields, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from keras_bert_layers.backend import HOST, tf
from keras_bert_layers.errors import InputError, argument
from keras_bert_layers.io.model_files import refuse_pointers
from keras_bert_layers.io.places import PathLike
from keras_bert_layers.io.sources import opened
from keras_bert_layers.io.storage import reading
from keras_bert_layers.text import pipelines
from keras_bert_layers.text.characters import character_table
from keras_bert_layers.text.splitter import Splitter, Tokens
from keras_bert_layers.text.template import Span, SpecialIds, Template
from keras_bert_layers.text.tokenizer_files import settings_at
from keras_bert_layers.text.vocabulary import SPECIAL_TOKENS, is_uncased

log = logging.getLogger(__name__)

Texts = Any  # a string, a sequence of strings, or a tensor of them
_SURROGATE = re.compile("[\ud800-\udfff]")


@dataclass(frozen=True)
class Tokenizer:
    """Text to token ids, as TensorFlow ops: the same in `tf.data`, `predict` and exports.

    Every loaded model carries its own, as `model.tokenizer`.

    Args:
        vocabulary: the tokens, in order of id.
        lowercase: by default, true when hardly any entry starts with a capital.
        strip_accents: by default, the same as `lowercase`.
        split_chinese: whether each Chinese character is a word of its own.
        max_length: inputs are cut to this many tokens, [CLS] and [SEP] included.
        added_tokens: entries that are found whole anywhere in the normalised text.
        verbatim_tokens: entries that are found whole in the text as it was typed.
        pipeline: for byte-level BPE or Unigram in place of WordPiece, the text of its
            `tokenizer.json`, which then decides how text is normalised. `load` supplies it.
        segments: False puts a pair's second text in segment 0 too. So do `two_separators`, and
            a `pipeline` whose template has one segment.
        special_tokens: the tokens for padding, the unknown, a row's start, a text's end and a
            mask. By default they are BERT's, or RoBERTa's with a `pipeline`.
        two_separators: whether two stand between a pair's texts, as in MPNet. A `pipeline`
            decides this itself.

    Example:
        >>> tokenizer = kbl.Tokenizer(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "tea", "##s"])
        >>> tokenizer(["Teas", "tea"])["token_ids"].numpy().tolist()
        [[2, 5, 6, 3], [2, 5, 3, 0]]
    """

    vocabulary: Sequence[str] = field(repr=False)
    _: KW_ONLY
    lowercase: bool | None = None
    strip_accents: bool | None = None
    split_chinese: bool = True
    max_length: int = 512
    added_tokens: Sequence[str] = ()
    verbatim_tokens: Sequence[str] = ()
    pipeline: str | None = field(default=None, repr=False)
    segments: bool = True
    special_tokens: Sequence[str] = ()
    two_separators: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "special_tokens", self.special_tokens or self._usual_tokens)
        for name in ("vocabulary", "added_tokens", "verbatim_tokens", "special_tokens"):
            object.__setattr__(self, name, tuple(getattr(self, name)))
        if len(self.special_tokens) != len(SpecialIds._fields):
            raise InputError(f"special_tokens must be five: {', '.join(SpecialIds._fields)}.")
        needed = (*self.special_tokens, *self.added_tokens, *self.verbatim_tokens)
        missing = [token for token in needed if token not in self.ids]
        if missing:
            raise InputError(f"The vocabulary lacks {', '.join(missing)}.")
        if self.max_length < 3:
            raise InputError(f"A maximum length of {self.max_length} leaves no room for text.")
        if self._parsed:
            self._check_against(self._parsed)
            object.__setattr__(self, "lowercase", self._parsed.lowercase)
        elif self.lowercase is None:
            object.__setattr__(self, "lowercase", self._inferred_lowercase())

    def _check_against(self, parsed: pipelines.Pipeline) -> None:
        """Refuse settings that contradict the pipeline, which cannot be changed."""
        other_case = self.lowercase not in (None, parsed.lowercase)
        if other_case or self.strip_accents or not self.split_chinese:
            raise InputError("Only WordPiece has lowercase, strip_accents and split_chinese.")
        if list(self.vocabulary) != parsed.vocabulary:
            raise InputError("Only a WordPiece tokenizer's vocabulary can be changed.")
        _, unk, cls, sep, _ = self.special_tokens
        other_tokens = (cls, sep) != parsed.layout[:2] or parsed.unknown not in (None, unk)
        if other_tokens or self.two_separators:
            raise InputError("Only WordPiece's special tokens and separators can be changed.")

    def _inferred_lowercase(self) -> bool:
        lowercase = is_uncased(self.vocabulary)
        if lowercase is None:
            raise InputError(
                "Nothing states the tokenizer's casing, and its vocabulary fits either: it has "
                "capital letters, but hardly a word with one. Pass "
                f"{argument('lowercase', True)} or {argument('lowercase', False)}, or set "
                "do_lower_case in a Hugging Face folder's tokenizer_config.json."
            )
        return lowercase

    @classmethod
    def load(cls, source: PathLike, *, revision: str | None = None, **changes: Any) -> Tokenizer:
        """Read a tokenizer without reading any weights.

        Args:
            source: a Hugging Face Hub name, a checkpoint in any format, or a `vocab.txt`.
            revision: a branch, tag or commit on the Hub.
            **changes: arguments of `Tokenizer`, which override what the files say.

        Returns:
            The tokenizer.

        Example:
            >>> kbl.Tokenizer.load("google/bert_uncased_L-2_H-128_A-2", max_length=64).ids["tea"]
            5572
        """
        with opened(source, revision) as path:
            refuse_pointers(path, weights=False)
            tokenizer = cls.at(path, changes.get("lowercase"))
        if tokenizer is None:
            raise InputError(
                f"{source} has no tokenizer: no tokenizer.json, vocab.txt or merges.txt, nor "
                "DeBERTa's spm.model or ALBERT's spiece.model."
            )
        return tokenizer.replace(**changes)

    @classmethod
    def at(cls, path: Path, lowercase: bool | None) -> Self | None:
        # Reads a local checkpoint's tokenizer, if any. `lowercase` applies if no file states it.
        settings = settings_at(path)
        if settings is None:
            return None
        unstated = settings.get("lowercase") is None and "pipeline" not in settings
        if unstated:
            settings["lowercase"] = lowercase
        with reading(path):
            tokenizer = cls(**settings)
        if unstated and lowercase is None:
            log.info(
                "No file states this tokenizer's casing. By its vocabulary it is %s; "
                "%s overrides that.",
                "uncased" if tokenizer.lowercase else "cased",
                argument("lowercase", not tokenizer.lowercase),
            )
        return tokenizer

    def replace(self, **changes: Any) -> Self:
        """Change some settings.

        Args:
            **changes: arguments of `Tokenizer`.

        Returns:
            A copy. This tokenizer stays as it is.

        Example:
            >>> encoder.tokenizer.replace(max_length=64).max_length
            64
        """
        if not changes:
            return self
        return replace(self, **changes)

    def __call__(
        self,
        text: Texts,
        text_pair: Texts | None = None,
        *,
        max_length: int | None = None,
        special_tokens: bool = True,
    ) -> dict[str, tf.Tensor]:
        """Make a model's inputs.

        Args:
            text: a string, a list of them, or a string tensor.
            text_pair: a second text for each row.
            max_length: the tokens that a row is cut to; by default the tokenizer's.
            special_tokens: False reads a typed `[SEP]` or `[MASK]` as ordinary text.

        Returns:
            `token_ids`, `segment_ids` and `padding_mask`: int32, (rows, longest row).

        Example:
            >>> encoder.tokenizer("Good tea", "Yes")["segment_ids"].numpy().tolist()
            [[0, 0, 0, 0, 1, 1]]
        """
        return self.encode(text, text_pair, max_length, special_tokens)[0]

    def tokenize_with_offsets(
        self, texts: Texts, *, special_tokens: bool = True
    ) -> tuple[tf.RaggedTensor, tf.RaggedTensor, tf.RaggedTensor]:
        """Split whole texts, and say where each token came from.

        Args:
            texts: a string, a list of them, or a string tensor.
            special_tokens: False reads a typed `[SEP]` or `[MASK]` as ordinary text.

        Returns:
            Ragged `ids`, `starts` and `ends`, without [CLS] and [SEP]. Offsets count code points.

        Example:
            >>> ids, starts, ends = encoder.tokenizer.tokenize_with_offsets(["Zoë  left"])
            >>> starts.to_list(), ends.to_list()
            ([[0, 5]], [[3, 9]])
        """
        return self.split(texts, special_tokens)[:3]

    def get_config(self) -> dict[str, object]:
        values = {item.name: getattr(self, item.name) for item in fields(self)}
        usual = {"pipeline": None, "segments": True, "two_separators": False}
        unless_set = [*usual.items(), ("special_tokens", self._usual_tokens)]
        values = {key: x for key, x in values.items() if (key, x) not in unless_set}
        # One string: Keras would walk a list of 30,000 entries several times over.
        return values | {"vocabulary": "\n".join(self.vocabulary)}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        return cls(**config | {"vocabulary": config["vocabulary"].split("\n")})

    @cached_property
    def ids(self) -> dict[str, int]:
        """Each token's id. Of two equal entries the later one counts, as in transformers."""
        return {token: index for index, token in enumerate(self.vocabulary)}

    @property
    def _usual_tokens(self) -> tuple[str, ...]:
        if self.pipeline:
            return pipelines.SPECIAL_TOKENS
        return SPECIAL_TOKENS

    @cached_property
    def _parsed(self) -> pipelines.Pipeline | None:
        if not self.pipeline:
            return None
        return pipelines.parse(self.pipeline)

    @property
    def strips_accents(self) -> bool:
        if self.strip_accents is None:
            return bool(self.lowercase)
        return bool(self.strip_accents)

    @property
    def word_pieces(self) -> Sequence[str]:
        added = {*self.added_tokens, *self.verbatim_tokens}
        size = len(self.vocabulary)
        while self.vocabulary[size - 1] in added:  # appended tokens are no pieces of words
            size -= 1
        return self.vocabulary[:size]

    @cached_property
    def special(self) -> SpecialIds:
        return SpecialIds(*(self.ids[token] for token in self.special_tokens))

    @property
    def template(self) -> Template:
        if self._parsed:
            _, _, two_separators, segments = self._parsed.layout
        else:
            two_separators = self.two_separators
            segments = not two_separators
        return Template(self.special, two_separators, self.segments and segments)

    def split(self, texts: Texts, special_tokens: bool) -> Tokens:
        verbatim = list(self.verbatim_tokens)
        if special_tokens:
            verbatim += self.special_tokens
        verbatim_ids = {token: self.ids[token] for token in verbatim}
        added_ids = {token: self.ids[token] for token in self.added_tokens}
        with tf.device(HOST):  # on a GPU, each step between two string ops would cost two copies
            return self.splitter(as_strings(texts), verbatim_ids, added_ids)

    def encode(
        self, text: Texts, text_pair: Texts | None, max_length: int | None, special_tokens: bool
    ) -> tuple[dict[str, tf.Tensor], tf.Tensor]:
        """The model's inputs, and which rows were truncated."""
        first, second = self.spans(text, text_pair, special_tokens)
        return self.template.truncate_and_pack(first, second, max_length or self.max_length)

    def spans(
        self, text: Texts, text_pair: Texts | None, special_tokens: bool
    ) -> tuple[Span, Span | None]:
        first = Span.of(self.split(text, special_tokens).ids)
        if text_pair is None:
            return first, None
        second = Span.of(self.split(text_pair, special_tokens).ids)
        if not first.length.shape.is_compatible_with(second.length.shape):
            raise InputError(
                f"text has {first.length.shape[0]} rows, "
                f"but text_pair has {second.length.shape[0]}."
            )
        return first, second

    @cached_property
    def vocabulary_tensor(self) -> tf.Tensor:
        readable = self._parsed.readable if self._parsed else str
        with tf.init_scope():
            return tf.constant([*map(readable, self.vocabulary)])

    @cached_property
    def splitter(self) -> Splitter:
        with tf.init_scope(), tf.device(HOST):
            return self._new_splitter()

    def _new_splitter(self) -> Splitter:
        # These need TensorFlow at once.
        from keras_bert_layers.text.sentencepiece import ByteLevel, Unigram
        from keras_bert_layers.text.wordpiece import WordPiece

        if self._parsed:
            splitter_class = ByteLevel if self._parsed.byte_level else Unigram
            return splitter_class(self._parsed, self.special_tokens)
        size = len(self.word_pieces)
        ids = {token: index for token, index in self.ids.items() if index < size}
        table = character_table(bool(self.lowercase), self.strips_accents, self.split_chinese)
        return WordPiece(ids, table, self.vocabulary[self.special.unk])


def as_strings(texts: Texts) -> tf.Tensor:
    """Convert a string, a sequence of strings or a tensor to a (rows,) string tensor."""
    if not isinstance(texts, list) and tf.is_tensor(texts):
        return tf.reshape(texts, [-1])
    if isinstance(texts, Mapping) or hasattr(texts, "columns"):
        raise InputError("Expected texts, not a whole table. Pass one of its columns.")
    if getattr(texts, "shape", ())[1:] == (1,):
        texts = texts[:, 0]
    rows = [texts] if isinstance(texts, str | bytes) else list(texts)
    for index, row in enumerate(rows):
        if not isinstance(row, (str, bytes)):
            raise InputError(f"Row {index} is {row!r}, not a text.")
    return tf.constant([_as_utf8(row) for row in rows], tf.string)


def _as_utf8(text: str | bytes) -> bytes:
    if isinstance(text, bytes):
        return text
    try:
        return text.encode()
    except UnicodeEncodeError:
        # A lone surrogate becomes one deleted character, so that later offsets stay right.
        return _SURROGATE.sub("\ufffd", text).encode()
