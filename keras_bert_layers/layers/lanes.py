"""Sequence packing (Krell et al. 2021): rows lie end to end in lanes, and need little padding.

A lane is as long as the batch. The embedding and the blocks see lanes in place of rows. Positions
start again with each row, and a token attends only to those of its own row.
"""

from __future__ import annotations

from typing import NamedTuple

from keras_bert_layers.backend import Size, Tensor, ops, static_shapes_required, tf
from keras_bert_layers.layers.padding import Padded, gather


class Packing(NamedTuple):
    """Where some rows lie. Slots are counted through all the lanes."""

    starts: Tensor  # (rows,): each row's first slot
    owners: Tensor  # (lanes, L): one more than the number of each slot's row, or 0 for none

    @classmethod
    def of(cls, starts: Tensor, lengths: Tensor, lanes: Size, width: Size) -> Packing:
        numbers = tf.range(tf.size(starts)) + 1
        edges = tf.concat([starts, starts + lengths], 0)
        changes = tf.concat([numbers, -numbers], 0)
        owners = tf.cumsum(tf.math.unsorted_segment_sum(changes, edges, lanes * width + 1))
        return cls(starts, tf.reshape(owners[:-1], (lanes, width)))


def row_lengths(mask: Tensor) -> Tensor:
    """Measure each row as far as its last real token."""
    ends = tf.where(tf.cast(mask, tf.bool), tf.range(tf.shape(mask)[-1]) + 1, 0)
    return tf.maximum(tf.reduce_max(ends, axis=-1), 0)


def first_fit(lengths: Tensor, width: Size) -> tuple[Tensor, Tensor]:
    """Put each row, longest first, in the first lane that has room for it.

    Args:
        lengths: (batches, rows). Each batch is packed by itself.

    Returns:
        Each row's first slot, and how many lanes each batch needs.
    """
    rows = tf.shape(lengths)[1]
    longest_first, order = tf.math.top_k(lengths, rows)

    def place(number: Tensor, used: Tensor, starts: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        length = longest_first[:, number, None]
        lane = tf.reduce_min(tf.where(used + length <= width, tf.range(rows), rows), axis=1)
        chosen = tf.one_hot(lane, rows, dtype=tf.int32)
        start = lane * width + tf.reduce_sum(used * chosen, axis=1)
        starts += start[:, None] * tf.one_hot(order[:, number], rows, dtype=tf.int32)
        return number + 1, used + length * chosen, starts

    zeros = tf.zeros_like(lengths)
    any_shape = tf.TensorShape([None, None])
    _, used, starts = tf.while_loop(
        lambda number, *_: number < rows,
        place,
        (0, zeros, zeros),
        shape_invariants=(tf.TensorShape([]), any_shape, any_shape),
    )
    lanes = tf.math.count_nonzero(used, axis=1, dtype=tf.int32)
    return tf.ensure_shape(starts, lengths.shape), tf.maximum(lanes, 1)


def fill_lanes(lengths: Tensor, lanes: Size, width: Size, rounds: Size) -> tuple[Tensor, Tensor]:
    """Fill a given number of lanes from any number of rows, and leave the rest.

    In each round every lane takes the longest row that fits, the roomiest lane first. That is a few
    vector ops, where `first_fit` takes a step for each row.

    Args:
        lengths: (rows,), longest first. None is over `width`.

    Returns:
        The numbers of the rows that were taken, and each one's first slot.
    """
    turn = tf.range(lanes)
    earlier = turn[None, :] <= turn[:, None]

    def deal(number: Tensor, used: Tensor, starts: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        waiting = tf.where(starts < 0)[:, 0]
        room, lane = tf.math.top_k(width - used, lanes)
        first_that_fits = tf.searchsorted(-tf.gather(lengths, waiting), -room)
        # No lane's row comes before the one after the last lane's.
        pick = turn + tf.reduce_max(tf.where(earlier, first_that_fits - turn, 0), axis=1)
        served = tf.math.count_nonzero(pick < tf.size(waiting), dtype=tf.int32)
        row = tf.gather(waiting, pick[:served])
        lane = lane[:served]
        first_slots = lane * width + tf.gather(used, lane)
        starts = tf.tensor_scatter_nd_update(starts, row[:, None], first_slots)
        used = tf.tensor_scatter_nd_add(used, lane[:, None], tf.gather(lengths, row))
        return number + 1, used, starts

    def any_row_fits(number: Tensor, used: Tensor, starts: Tensor) -> Tensor:
        fitting = (starts < 0) & (lengths <= width - tf.reduce_min(used))
        return (number < rounds) & tf.reduce_any(fitting)

    empty = 0, tf.zeros_like(turn), -tf.ones_like(lengths)
    _, _, starts = tf.while_loop(any_row_fits, deal, empty)
    taken = tf.cast(tf.where(starts >= 0)[:, 0], tf.int32)
    return taken, tf.gather(starts, taken)


class Lanes:
    """A padded batch of rows (B, L), as lanes (lanes, L).

    Args:
        shared: whether any lane holds several rows, if that is settled only as the graph runs.

    Attributes:
        mask: which slots have a real token.
        owners: as in `Packing`, but 0 wherever there is no real token.
        places: each slot's position in its own row.
    """

    def __init__(self, row_mask: Tensor, packing: Packing, shared: Tensor | None = None) -> None:
        self.rows = Padded(row_mask)
        self.starts = packing.starts
        self.shared = shared
        self.count, self.width = ops.shape(packing.owners)
        row = tf.maximum(packing.owners - 1, 0)
        slots = tf.reshape(tf.range(self.count * self.width), (self.count, self.width))
        self.places = tf.where(packing.owners > 0, slots - tf.gather(self.starts, row), 0)
        self._sources = row * self.width + self.places
        self.mask = (packing.owners > 0) & self.pack(self.rows.mask)
        self.owners = tf.where(self.mask, packing.owners, 0)

    def pack(self, x: Tensor) -> Tensor:
        """Move a value for each slot, such as its token id, from the rows to the lanes."""
        return tf.gather(tf.reshape(x, [-1]), self._sources)

    def visible(self, query_owners: Tensor) -> Tensor:
        """Return which keys are in each query's own row: (lanes, P) to (lanes, P, L)."""
        if self.shared is not None:  # in a lane of one row, one query can stand for all
            only_row = tf.reduce_max(self.owners, axis=1, keepdims=True)
            query_owners = tf.where(self.shared, query_owners, only_row)
            count = tf.where(self.shared, tf.shape(query_owners)[1], 1)
            query_owners = query_owners[:, :count]
        return query_owners[:, :, None] == self.owners[:, None, :]

    def unpack(self, tokens: Tensor, layout: Padded) -> tuple[Tensor, Padded]:
        """Turn the lanes' matrix of tokens into the rows' matrix, and return its layout too."""
        return _in_rows(tokens, layout, self._slots(tf.range(self.width)), self.rows)

    def select(self, wanted: Tensor) -> Selection:
        """Find the slots of each lane that hold the `wanted` positions (B, P) of its rows."""
        slots = self._slots(wanted)
        counts = tf.math.unsorted_segment_sum(tf.ones_like(slots), slots, self.count * self.width)
        marked = tf.reshape(tf.minimum(counts, 1), (self.count, self.width))
        if static_shapes_required():
            most = tf.minimum(tf.size(wanted), self.width)
        else:
            most = tf.maximum(tf.reduce_max(tf.reduce_sum(marked, axis=1)), 1)  # of no rows too
        in_order = tf.math.top_k(marked * (self.width - tf.range(self.width)), most).indices
        ranks = tf.cumsum(marked, axis=1, exclusive=True) + most * tf.range(self.count)[:, None]
        return Selection(in_order, tf.gather(tf.reshape(ranks, [-1]), slots), self.rows.of(wanted))

    def _slots(self, positions: Tensor) -> Tensor:
        """Find each row's slots. Those past its end are another row's, which the mask hides."""
        return tf.minimum(self.starts[:, None] + positions, self.count * self.width - 1)


class Selection(NamedTuple):
    """Where some wanted positions of the rows lie in the lanes."""

    slots: Tensor  # (lanes, Q). A lane that has fewer is filled up with others
    index: Tensor  # (B, P): where among all those each wanted position is
    rows: Padded  # the layout of the wanted positions

    def unpack(self, tokens: Tensor, layout: Padded) -> tuple[Tensor, Padded]:
        """Turn the tokens at `slots` into those of the wanted positions, with their layout."""
        return _in_rows(tokens, layout, self.index, self.rows)


def _in_rows(tokens: Tensor, layout: Padded, slots: Tensor, rows: Padded) -> tuple[Tensor, Padded]:
    index = tf.gather(tf.reshape(layout.token_index(), [-1]), slots)
    return rows.pack(gather(tokens, index)), rows
