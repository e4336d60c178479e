"""What a classifier reads of a text that does not fit: its start, its two ends, or all of it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from keras_bert_layers.backend import Tensor, tf
from keras_bert_layers.fitting.batching import CHUNK
from keras_bert_layers.tasks.task import Tensors
from keras_bert_layers.text.template import INPUT_NAMES, Span, windows
from keras_bert_layers.text.tokenizer import Tokenizer


def read(
    tokenizer: Tokenizer, text: Any, text_pair: Any, max_length: int, way: str
) -> tuple[Tensors, Tensor, Tensor]:
    """Rows of at most `max_length` tokens, the text that each is from, and which texts were cut."""
    template, (first, second) = tokenizer.template, tokenizer.spans(text, text_pair, False)
    if way != "windows":
        cut = Span.cut if way == "start" else _ends
        inputs, truncated = template.truncate_and_pack(first, second, max_length, cut)
        return inputs, tf.range(tf.size(truncated)), truncated
    room = template.room(max_length, pair=second is not None)
    if second is None:
        pieces, owner = windows(first, room, room // 4)
        return template.pack(pieces), owner, tf.zeros_like(first.length, bool)
    kept = first.cut(tf.maximum(room - second.length, room // 2))  # whole, in every window
    size = tf.maximum(room - kept.length, 1)  # a first text may fill the row if the second is empty
    pieces, owner = windows(second, size, size // 4)
    return template.pack(kept.rows(owner), pieces), owner, kept.length < first.length


def count_cut(
    tokenizer: Tokenizer, texts: Sequence[str], pairs: Sequence[str] | None, max_length: int
) -> int:
    """How many rows do not fit. Only those with more bytes than there is room for tokens may."""
    columns = [texts] if pairs is None else [texts, pairs]
    room = tokenizer.template.room(max_length, pair=pairs is not None)
    long = [row for row in zip(*columns, strict=True) if len(" ".join(row).encode()) >= room]
    count = 0
    for at in range(0, len(long), CHUNK):
        first, *second = map(list, zip(*long[at : at + CHUNK], strict=True))
        _, cut = tokenizer.encode(first, second[0] if second else None, max_length, False)
        count += int(tf.math.count_nonzero(cut))
    return count


def _ends(text: Span, length: Tensor) -> Span:
    """The first quarter and the last three, which did best for Sun et al. 2019."""
    kept = text.cut(length)
    slots = tf.ragged.range(kept.length, row_splits_dtype=tf.int32)
    whole, size = text.rows(row := slots.value_rowids()), tf.gather(kept.length, row)
    skipped = tf.where(slots.values < size // 4, 0, whole.length - size)
    return Span.of(slots.with_values(tf.gather(text.ids, whole.start + slots.values + skipped)))


def end_to_end(inputs: Tensors, owner: Tensor, texts: Tensor) -> Tensors:
    """One row for each text, with its windows one after another. All but the last are full."""
    real = inputs["padding_mask"] > 0
    lengths = tf.math.unsorted_segment_sum(tf.reduce_sum(inputs["padding_mask"], 1), owner, texts)
    flat = {name: tf.boolean_mask(inputs[name], real) for name in INPUT_NAMES}
    return {k: tf.RaggedTensor.from_row_lengths(x, lengths).to_tensor() for k, x in flat.items()}
