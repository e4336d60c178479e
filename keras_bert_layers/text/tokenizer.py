"""BERT's WordPiece tokenizer: its settings, and the way into its graph."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from keras_bert_layers.errors import InputError
from keras_bert_layers.storage import PathLike
from keras_bert_layers.text.characters import CharacterTable, character_table

if TYPE_CHECKING:
    from keras_bert_layers.text.wordpiece import Tokens, WordPiece

SPECIAL_TOKENS = ("[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]")
_SURROGATE = re.compile("[\ud800-\udfff]")


class SpecialIds(NamedTuple):
    pad: int
    unk: int
    cls: int
    sep: int
    mask: int


@dataclass(frozen=True)
class Tokenizer:
    """Text to token ids, as TensorFlow ops: the same in `tf.data`, `predict` and exports.

    Args:
        vocabulary: the tokens, in order of id.
        lowercase: by default, true when the vocabulary has no capital letters.
        strip_accents: by default, the same as `lowercase`.
        split_chinese: whether each Chinese character is a word of its own.
        max_length: inputs are cut to this many tokens, [CLS] and [SEP] included.
        added_tokens: entries that are found whole anywhere in the normalised text.
        verbatim_tokens: entries that are found whole in the text as it was typed.
    """

    vocabulary: Sequence[str] = field(repr=False)
    lowercase: bool | None = field(default=None, kw_only=True)
    strip_accents: bool | None = field(default=None, kw_only=True)
    split_chinese: bool = field(default=True, kw_only=True)
    max_length: int = field(default=512, kw_only=True)
    added_tokens: Sequence[str] = field(default=(), kw_only=True)
    verbatim_tokens: Sequence[str] = field(default=(), kw_only=True)

    def __post_init__(self) -> None:
        for name in ("vocabulary", "added_tokens", "verbatim_tokens"):
            object.__setattr__(self, name, tuple(getattr(self, name)))
        needed = (*SPECIAL_TOKENS, *self.added_tokens, *self.verbatim_tokens)
        if missing := [token for token in needed if token not in self.ids]:
            raise InputError(f"The vocabulary lacks {', '.join(missing)}.")
        if self.max_length < 3:
            raise InputError(f"A maximum length of {self.max_length} leaves no room for text.")
        if self.lowercase is None:
            words = (token for token in self.vocabulary if token[:1] not in "[<")
            cased = any(word.isascii() and word != word.lower() for word in words)
            object.__setattr__(self, "lowercase", not cased)

    @classmethod
    def load(cls, source: PathLike, *, revision: str | None = None, **changes: Any) -> "Tokenizer":
        """The tokenizer of a Hub name, a checkpoint or a `vocab.txt`, with any settings changed."""
        from keras_bert_layers.checkpoints import load_tokenizer

        return load_tokenizer(source, revision).replace(**changes)

    def replace(self, **changes: Any) -> Self:
        """A copy with other settings."""
        return replace(self, **changes) if changes else self

    def __call__(
        self,
        text: Any,
        text_pair: Any = None,
        *,
        max_length: int | None = None,
        special_tokens: bool = True,
    ) -> dict[str, Any]:
        """The model's inputs for a batch of texts or pairs, padded to the longest.

        With `special_tokens=False`, a typed `[SEP]` or `[MASK]` is ordinary text.
        """
        return self.encode(text, text_pair, max_length, special_tokens)[0]

    def tokenize_with_offsets(
        self, texts: Any, *, special_tokens: bool = True
    ) -> tuple[Any, Any, Any]:
        """Ragged `(ids, starts, ends)`, without [CLS] and [SEP]. Offsets count code points."""
        return self.split(texts, special_tokens)[:3]

    def get_config(self) -> dict[str, Any]:
        values = {item.name: getattr(self, item.name) for item in fields(self)}
        # One string: Keras would walk a list of 30,000 entries several times over.
        return values | {"vocabulary": "\n".join(self.vocabulary)}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        return cls(**config | {"vocabulary": config["vocabulary"].split("\n")})

    @cached_property
    def ids(self) -> dict[str, int]:
        """Each token's id. Of two equal entries the later one counts, as in transformers."""
        return {token: index for index, token in enumerate(self.vocabulary)}

    @cached_property
    def special(self) -> SpecialIds:
        return SpecialIds(*(self.ids[token] for token in SPECIAL_TOKENS))

    def split(self, texts: Any, special_tokens: bool) -> "Tokens":
        verbatim = [*self.verbatim_tokens, *(SPECIAL_TOKENS if special_tokens else ())]
        return self.graph(
            as_strings(texts),
            {token: self.ids[token] for token in verbatim},
            {self._table.normalise(token): self.ids[token] for token in self.added_tokens},
        )

    def encode(
        self, text: Any, text_pair: Any, max_length: int | None, special_tokens: bool
    ) -> tuple[dict[str, Any], Any]:
        """The model's inputs, and which rows were truncated."""
        from keras_bert_layers.text.packing import Span, truncate_and_pack

        first = Span.of(self.split(text, special_tokens).ids)
        second = None if text_pair is None else Span.of(self.split(text_pair, special_tokens).ids)
        if second and not first.length.shape.is_compatible_with(second.length.shape):
            sizes = first.length.shape[0], second.length.shape[0]
            raise InputError("text has {} rows, but text_pair has {}.".format(*sizes))
        return truncate_and_pack(self.special, first, second, max_length or self.max_length)

    @cached_property
    def vocabulary_tensor(self) -> Any:
        import tensorflow as tf

        with tf.init_scope():
            return tf.constant(self.vocabulary)

    @property
    def _table(self) -> CharacterTable:
        strip = self.lowercase if self.strip_accents is None else self.strip_accents
        return character_table(bool(self.lowercase), bool(strip), self.split_chinese)

    @cached_property
    def graph(self) -> "WordPiece":
        from keras_bert_layers.text.wordpiece import WordPiece

        added = {*self.added_tokens, *self.verbatim_tokens}
        base = len(self.vocabulary)
        while self.vocabulary[base - 1] in added:  # appended tokens are no pieces of words
            base -= 1
        ids = {token: index for token, index in self.ids.items() if index < base}
        return WordPiece(ids, "[UNK]", self._table)


def as_strings(texts: Any) -> Any:
    """A string, a sequence of strings or a tensor, as a (rows,) tensor."""
    import tensorflow as tf

    if not tf.is_tensor(texts):
        rows = [texts] if isinstance(texts, str | bytes) else list(texts)
        for index, row in enumerate(rows):
            if not isinstance(row, str | bytes):
                raise InputError(f"Row {index} is {row!r}, not a text.")
        # A lone surrogate becomes one deleted character, so that later offsets stay right.
        rows = [_SURROGATE.sub("\ufffd", row) if isinstance(row, str) else row for row in rows]
        texts = tf.constant(rows, tf.string)
    return tf.reshape(texts, [-1])
