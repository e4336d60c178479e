"""The template: how tokens become a model's padded rows, with [CLS], [SEP] and windows."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import NamedTuple

from keras_bert_layers.backend import Tensor, tf
from keras_bert_layers.errors import InputError

INPUT_NAMES = ("token_ids", "segment_ids", "padding_mask")


class SpecialIds(NamedTuple):
    pad: int
    unk: int
    cls: int
    sep: int
    mask: int


class Span(NamedTuple):
    """A slice of the flat token `ids` for each row: `length` tokens from `start`."""

    ids: tf.Tensor
    start: tf.Tensor
    length: tf.Tensor

    @classmethod
    def of(cls, ids: tf.RaggedTensor) -> Span:
        splits = tf.cast(ids.row_splits, tf.int32)
        return cls(ids.values, splits[:-1], splits[1:] - splits[:-1])

    def cut(self, length: tf.Tensor) -> Span:
        return self._replace(length=tf.minimum(self.length, length))

    def rows(self, index: tf.Tensor) -> Span:
        return Span(self.ids, tf.gather(self.start, index), tf.gather(self.length, index))


class Template(NamedTuple):
    """BERT's layout of a row: `[CLS] first [SEP]`, then perhaps `second [SEP]` in segment 1.

    With `two_separators` it is RoBERTa's, which has two between the texts. Without
    `segments`, every token is in segment 0.
    """

    special: SpecialIds
    two_separators: bool = False
    segments: bool = True

    def room(self, max_length: int, pair: bool = False) -> int:
        """Return how many tokens of text fit in a row, beside the special tokens."""
        if pair:
            return max_length - (3 + self.two_separators)
        return max_length - 2

    def slot_after(self, first: Span | None = None) -> tf.Tensor | int:
        """Return where a row's first text starts; or, given that text, where its second does."""
        if first is None:
            return 1
        return first.length + 2 + self.two_separators

    def pack(self, first: Span, second: Span | None = None) -> dict[str, tf.Tensor]:
        """Build the model's inputs, padded to the longest row."""
        if second is None:
            boundary = first.length[:, None] + 2
            total = boundary
        else:
            boundary = first.length[:, None] + (2 + self.two_separators)
            total = boundary + second.length[:, None] + 1
        slot = tf.range(tf.maximum(tf.reduce_max(total), 2))[None]
        ids = tf.where(slot < total, self.special.sep, self.special.pad)
        ids = tf.where(slot == 0, self.special.cls, ids)
        for span, offset in [(first, 1), (second, boundary)]:
            if span is not None:
                inside = (slot >= offset) & (slot < offset + span.length[:, None])
                index = tf.where(inside, span.start[:, None] + slot - offset, -1)
                ids = tf.where(inside, gather_or_zero(span.ids, index), ids)
        later = (slot >= boundary) & (slot < total) & self.segments
        return {
            "token_ids": ids,
            "segment_ids": tf.cast(later, tf.int32),
            "padding_mask": tf.cast(slot < total, tf.int32),
        }

    def truncate_and_pack(
        self,
        first: Span,
        second: Span | None,
        max_length: int,
        cut: Callable[[Span, tf.Tensor], Span] = Span.cut,
    ) -> tuple[dict[str, tf.Tensor], tf.Tensor]:
        """Pack within `max_length`, cutting the longer side first. Also says which rows it cut."""
        room = self.room(max_length, pair=second is not None)
        if room < 1:
            raise InputError(f"A maximum length of {max_length} leaves no room for text.")
        if second is None:
            return self.pack(cut(first, room)), first.length > room
        share = tf.where(first.length > second.length, room - room // 2, room // 2)
        kept = cut(first, tf.maximum(room - second.length, share))
        return self.pack(kept, cut(second, room - kept.length)), first.length + second.length > room


def windows(text: Span, size: tf.Tensor | int, overlap: tf.Tensor | int) -> tuple[Span, tf.Tensor]:
    """Cover each row with windows of `size` tokens. Returns them, and the row of each."""
    step = (size - overlap) + tf.zeros_like(text.length)
    counts = 1 + (tf.maximum(text.length - size, 0) + step - 1) // step
    numbers = tf.ragged.range(counts, row_splits_dtype=tf.int32)
    row = numbers.value_rowids()
    skipped = numbers.values * tf.gather(step, row)
    whole = text.rows(row)
    rest = Span(text.ids, whole.start + skipped, whole.length - skipped)
    return rest.cut(tf.gather(step + overlap, row)), row


def gather_or_zero(values: tf.Tensor, index: tf.Tensor) -> tf.Tensor:
    """Gather `values[index]` along the first axis, where index -1 gives zeros."""
    blank = tf.zeros(tf.concat([[1], tf.shape(values)[1:]], 0), values.dtype)
    return tf.gather(tf.concat([blank, values], 0), index + 1)


def by_name(inputs: object) -> Mapping[str, Tensor]:
    """Return a model's inputs as a dict. Keras 3 and tf-keras would read a list in other orders."""
    if isinstance(inputs, list | tuple):
        names = {getattr(x, "name", None) for x in inputs}
        if names.issuperset(INPUT_NAMES):
            return {x.name: x for x in inputs}  # a model's own `inputs`
    if not (isinstance(inputs, Mapping) and "token_ids" in inputs):
        raise InputError(
            f"This call takes a dict of {', '.join(INPUT_NAMES)}, as `model.tokenizer(texts)` "
            "gives. A task model's `fit`, `evaluate` and `predict` also take the texts themselves."
        )
    return inputs
