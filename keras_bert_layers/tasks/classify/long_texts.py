"""What a classifier reads of a text that does not fit: its start, its two ends, or all of it."""

from __future__ import annotations

from collections.abc import Sequence

from keras_bert_layers.backend import Tensor, tf
from keras_bert_layers.fitting.batching import CHUNK
from keras_bert_layers.tasks.task import Tensors, Texts
from keras_bert_layers.text.template import INPUT_NAMES, Span, windows
from keras_bert_layers.text.tokenizer import Tokenizer


def read(
    tokenizer: Tokenizer, text: Texts, text_pair: Texts | None, max_length: int, way: str
) -> tuple[Tensors, Tensor, Tensor]:
    """Return rows of at most `max_length` tokens, each row's text, and which texts were cut."""
    template = tokenizer.template
    first, second = tokenizer.spans(text, text_pair, False)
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
    """Count the rows that do not fit. One with fewer bytes than there is room for tokens does."""
    columns = [texts] if pairs is None else [texts, pairs]
    room = tokenizer.template.room(max_length, pair=pairs is not None)
    long = [row for row in zip(*columns, strict=True) if len(" ".join(row).encode()) >= room]
    count = 0
    for at in range(0, len(long), CHUNK):
        chunk = long[at : at + CHUNK]
        first = [row[0] for row in chunk]
        second = None if pairs is None else [row[1] for row in chunk]
        _, cut = tokenizer.encode(first, second, max_length, False)
        count += int(tf.math.count_nonzero(cut))
    return count


def _ends(text: Span, length: Tensor) -> Span:
    """Keep the first quarter and the last three, which did best for Sun et al. 2019."""
    kept = text.cut(length)
    slots = tf.ragged.range(kept.length, row_splits_dtype=tf.int32)
    row = slots.value_rowids()
    whole = text.rows(row)
    size = tf.gather(kept.length, row)
    skipped = tf.where(slots.values < size // 4, 0, whole.length - size)
    return Span.of(slots.with_values(tf.gather(text.ids, whole.start + slots.values + skipped)))


def end_to_end(inputs: Tensors, owner: Tensor, texts: Tensor) -> Tensors:
    """Join each text's windows into one row. All but the last of them are full."""
    real = inputs["padding_mask"] > 0
    lengths = tf.math.unsorted_segment_sum(tf.reduce_sum(inputs["padding_mask"], 1), owner, texts)
    flat = {name: tf.boolean_mask(inputs[name], real) for name in INPUT_NAMES}
    return {k: tf.RaggedTensor.from_row_lengths(x, lengths).to_tensor() for k, x in flat.items()}
