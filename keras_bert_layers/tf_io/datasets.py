"""The rows of a `tf.data.Dataset`'s elements, whether those are rows or batches, padded or not."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import chain, islice, repeat
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import tensorflow as tf

from keras_bert_layers.errors import InputError
from keras_bert_layers.tf_io.unusable import Unusable

Dataset: TypeAlias = tf.data.Dataset
Tensor = Any  # a NumPy array, or a RaggedTensor
Element = Sequence[Tensor]  # an element's tensors, in the order of `tf.nest.flatten`

PEEKED = 16  # elements, by which a dataset is judged
GATHERED = 256  # rows that are fetched at once, as each fetch takes as long as 100 rows
MOST_VALUES = 100_000  # in one cell

TOO_LARGE = Unusable("holds an image or another large tensor")
MAY_BE_PADDED = Unusable(
    "ends with 0, which may be a value or a batch's padding. Give the dataset before it is "
    "batched, or use ragged_batch, or pad with -1"
)


class _Padding(NamedTuple):
    """How to tell where the rows of a dense tensor of numbers end.

    Attributes:
        texts: the tensors of strings that are always as wide, as words are beside their tags.
        negative: whether it is padded with a negative number.
        unclear: whether it may be padded with 0, which may also be a value.
    """

    texts: Sequence[int] = ()
    negative: bool = False
    unclear: bool = False


def rows_of(dataset: tf.data.Dataset, may_be_words: bool) -> Iterator[tuple[object, ...]]:
    """Yield each row's values, in one pass, so that a shuffle cannot part a text from its label.

    With `may_be_words`, an element whose strings are single words is a sentence, and not a batch.
    """
    _refuse_endless(dataset)
    specs = tf.nest.flatten(dataset.element_spec)
    are_rows = any(spec.shape.rank == 0 for spec in specs)
    gathers = are_rows and all(map(_can_be_gathered, specs))
    if gathers:
        is_static = all(spec.shape.is_fully_defined() for spec in specs)
        dataset = dataset.batch(GATHERED) if is_static else dataset.ragged_batch(GATHERED)
        specs = tf.nest.flatten(dataset.element_spec)
    elements = _elements(dataset)
    peeked = list(islice(elements, 1 if gathers else PEEKED))
    if not peeked:
        return
    batched = gathers or (_may_be_batches(peeked) and not (may_be_words and _are_words(peeked)))
    paddings = [_padding_of(index, specs, peeked, batched) for index in range(len(specs))]
    for element in chain(peeked, elements):
        columns = [_cells(tensor, batched) for tensor in element]
        if len(set(map(len, columns))) > 1:
            sizes = " and ".join(str(len(column)) for column in columns)
            raise InputError(f"The parts of one of the dataset's batches have {sizes} rows.")
        for index, padding in enumerate(paddings):
            if padding != _Padding():
                columns[index] = _unpadded(index, columns, padding)
        yield from zip(*columns, strict=True)


def reshuffles(dataset: tf.data.Dataset) -> bool:
    """Whether a `shuffle` gives each pass a new order. No public API shows a dataset's steps."""
    if "Cache" in type(dataset).__name__:
        return False
    if getattr(dataset, "_reshuffle_each_iteration", False):
        return True
    return any(map(reshuffles, dataset._inputs()))


def batch_size_of(dataset: tf.data.Dataset) -> int | None:
    """Return the size that a dataset's own `batch` was given, or None if it has none."""
    if hasattr(dataset, "_batch_size"):
        return int(dataset._batch_size)
    before = dataset._inputs()
    if len(before) != 1 or "Unbatch" in type(dataset).__name__:
        return None
    return batch_size_of(before[0])


def _refuse_endless(dataset: tf.data.Dataset) -> None:
    """After a `filter` or an `unbatch` the count is unknown, so look at the steps before."""
    while dataset.cardinality() == tf.data.UNKNOWN_CARDINALITY:
        before = dataset._inputs()
        if len(before) != 1 or "Take" in type(dataset).__name__:
            return
        [dataset] = before
    if dataset.cardinality() == tf.data.INFINITE_CARDINALITY:
        raise InputError(
            "This dataset repeats without end, and all its rows would be read. Give it before "
            "its `repeat`, or `take` some of it."
        )


def _can_be_gathered(spec: tf.TypeSpec) -> bool:
    if not isinstance(spec, tf.TensorSpec) or spec.shape.rank not in (0, 1):
        return False
    return (spec.shape.num_elements() or 0) <= MOST_VALUES


def _elements(dataset: tf.data.Dataset) -> Iterator[Element]:
    """Yield each element's tensors, as NumPy's arrays or else ragged."""
    try:
        for element in dataset:
            yield [_plain(tensor) for tensor in tf.nest.flatten(element)]
    except tf.errors.OpError as error:
        raise InputError(f"The dataset cannot be read: {error.message}") from error


def _plain(tensor: object) -> Tensor:
    if isinstance(tensor, tf.SparseTensor):  # as a VarLenFeature is parsed
        if tensor.shape.rank == 2:
            return tf.RaggedTensor.from_sparse(tensor)
        tensor = tf.sparse.to_dense(tensor)
    if isinstance(tensor, tf.RaggedTensor):
        return tensor
    if not isinstance(tensor, tf.Tensor):
        raise InputError(f"A table's dataset holds tensors, and not a {type(tensor).__name__}.")
    dtype = object if tensor.dtype == tf.string else None
    return np.asarray(tensor.numpy(), dtype)


def _may_be_batches(peeked: Sequence[Element]) -> bool:
    """Whether each element's tensors are equally long. Several lists of one value are a row."""
    longest = 0
    for element in peeked:
        lengths = {tensor.shape[0] if len(tensor.shape) else None for tensor in element}
        length = lengths.pop()
        if lengths or length is None:
            return False
        longest = max(longest, length)
    first = peeked[0]
    return longest > 1 or len(first) == 1 or any(len(tensor.shape) > 1 for tensor in first)


def _are_words(peeked: Sequence[Element]) -> bool:
    strings = [x for x in chain.from_iterable(peeked) if x.dtype in (object, tf.string)]
    if any(len(tensor.shape) > 1 for tensor in strings):
        return False
    for index, first in enumerate(peeked[0]):
        if first.dtype == object:
            values = np.concatenate([element[index] for element in peeked])
            if 2 * sum(b" " in value for value in values) > len(values):
                return False
    return True


def _padding_of(
    index: int, specs: Sequence[tf.TypeSpec], peeked: Sequence[Element], batched: bool
) -> _Padding:
    batches = [element[index] for element in peeked]
    first = batches[0]
    holds_lists = isinstance(first, np.ndarray) and first.ndim == (2 if batched else 1)
    if not holds_lists or first.dtype == object:
        return _Padding()
    texts = []
    for other, tensor in enumerate(peeked[0]):
        is_text = isinstance(tensor, np.ndarray) and tensor.dtype == object
        same_shapes = all(element[other].shape == element[index].shape for element in peeked)
        if is_text and same_shapes and specs[other].shape[1:] == specs[index].shape[1:]:
            texts.append(other)
    if texts or not batched:
        return _Padding(tuple(texts))
    if first.dtype.kind != "i" or specs[index].shape[1:].is_fully_defined():
        return _Padding()
    values = np.concatenate([batch.ravel() for batch in batches])
    if (values < 0).any():
        return _Padding(negative=True)
    widths = {batch.shape[1] for batch in batches}
    are_marks = len(widths) == 1 and (values <= 1).all()  # a 0 or a 1 for each label
    return _Padding(unclear=max(widths) > 1 and not are_marks)


def _cells(tensor: Tensor, batched: bool) -> list[object]:
    """Return a tensor's value in each row. A dense list of strings loses its padding."""
    if isinstance(tensor, tf.RaggedTensor):
        values = tensor.to_list()
        return values if batched else [values]
    rows = tensor if batched else tensor[None]
    if rows.ndim > 3 or rows[:1].size > MOST_VALUES:
        return list(repeat(TOO_LARGE, len(rows)))
    if rows.dtype == np.float32 and rows.size == len(rows):  # as typed: 0.1, not 0.10000000149
        rows = rows.astype(str).astype(float)
    values = rows.tolist()
    if rows.dtype == object and rows.ndim == 2 and rows.shape[1] > 1:
        for row in values:
            while row and not row[-1]:
                row.pop()
    return values


def _unpadded(index: int, columns: Sequence[list[Tensor]], padding: _Padding) -> list[object]:
    cells: list[object] = []
    for number, row in enumerate(columns[index]):
        if padding.texts:
            row = row[: max(len(columns[other][number]) for other in padding.texts)]
        while padding.negative and row and row[-1] < 0:
            row = row[:-1]
        is_unclear = padding.unclear and row[-1:] == [0]
        cells.append(MAY_BE_PADDED if is_unclear else row)
    return cells
