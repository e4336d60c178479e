"""Calibration: a user's texts, and what each channel of each product's input looks like on them."""

import itertools
import os
import random
import threading
from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np
import tensorflow as tf

from keras_bert_layers.data import frames
from keras_bert_layers.data.columns import stream_rows
from keras_bert_layers.data.names import Row
from keras_bert_layers.errors import InputError, argument, quote
from keras_bert_layers.inference.fusing import Fusable
from keras_bert_layers.inference.signatures import Signatures
from keras_bert_layers.io.places import PathLike
from keras_bert_layers.layers.base import Linear
from keras_bert_layers.tasks.spec import Options, usual_and_wider

Source = PathLike | Sequence[str] | Sequence[tuple[str, str]]

MOST_READ = 100_000  # rows, from the start of a file
FEWEST, CALIBRATED, COMPARED = 16, 128, 256
SPREAD = 4.0  # standard deviations that a range always covers, however few tokens were seen


def sample(source: Source, signatures: Signatures, reading: Options) -> tuple[list[Row], list[Row]]:
    """Rows to calibrate on, and others to compare on."""
    task, (required, *wider) = signatures.task, usual_and_wider(signatures.inputs)
    rows: Iterable[Row]
    optional = tuple(name for name in itertools.chain(*wider) if name not in required)
    if frames.is_table(source):
        table = frames.choose(source, required, optional, {})
        rows = (dict(zip(table, row, strict=True)) for row in zip(*table.values(), strict=True))
    elif not isinstance(source, str | os.PathLike):
        rows = (_row(index, item, required, *wider) for index, item in enumerate(source))
    elif texts := task.read_texts(source, reading.get("encoding")):
        rows = ({"text": text} for text in texts)
    else:
        columns = {name: str(x) for name, x in reading.items() if name != "encoding"}
        if stray := columns.keys() - {*required, *optional}:
            raise InputError(
                f"This model takes {' and '.join(required)}, so {argument(min(stray))} has no use."
            )
        rows = stream_rows(
            source, required, optional=optional, columns=columns, encoding=reading.get("encoding")
        )
    return split(
        row | {"text": task.as_request(row["text"])} if "text" in row else row for row in rows
    )


def split(rows: Iterable[Row]) -> tuple[list[Row], list[Row]]:
    """A random choice, which is always the same, of distinct rows with no blank text."""
    filled = (
        row
        for row in itertools.islice(rows, MOST_READ)
        if all(str(x).strip() for x in row.values())
    )
    distinct = list({repr(row): row for row in filled}.values())
    if len(distinct) < FEWEST:
        raise InputError(
            f"{argument('calibrate')} has too few distinct texts: {len(distinct)}. int8 needs "
            f"{FEWEST}, and is best with {CALIBRATED + COMPARED} or more."
        )
    chosen = random.Random(0).sample(distinct, min(len(distinct), CALIBRATED + COMPARED))
    cut = min(CALIBRATED, len(chosen) // 2)
    return chosen[:cut], chosen[cut:]


def _row(index: int, item: object, *signatures: tuple[str, ...]) -> Row:
    texts = list(item) if isinstance(item, tuple | list) else [item]
    for names in signatures:
        if len(texts) == len(names) and all(isinstance(text, str) for text in texts):
            return dict(zip(names, texts, strict=True))
    wanted = "a text" if len(signatures[0]) == 1 else f"a tuple ({', '.join(signatures[0])})"
    raise InputError(f"calibrate[{index}] must be {wanted}, not {quote(item)}.")


class Channels:
    """Running statistics of the columns of some matrices."""

    def __init__(self) -> None:
        self.count = 0
        self._least, self._most, self._sum, self._squares = np.inf, -np.inf, 0.0, 0.0

    def add(self, x: np.ndarray) -> None:
        self.count += len(x)
        self._least = np.minimum(self._least, x.min(0, initial=np.inf))
        self._most = np.maximum(self._most, x.max(0, initial=-np.inf))
        self._sum = self._sum + x.sum(0, dtype=float)
        self._squares = self._squares + np.einsum("nc,nc->c", x, x, dtype=float)

    @property
    def mean(self) -> np.ndarray:
        return np.asarray(self._sum / self.count)

    @property
    def range(self) -> tuple[np.ndarray, np.ndarray]:
        reach = SPREAD * np.sqrt(np.maximum(self._squares / self.count - self.mean**2, 0))
        return np.minimum(self._least, self.mean - reach), np.maximum(self._most, self.mean + reach)


class Recording(Fusable):
    """float32 kernels that note each product's input in `inputs`, by the `id` of its layer."""

    def __init__(self) -> None:
        self.inputs: defaultdict[int, Channels] = defaultdict(Channels)
        self._lock = threading.Lock()  # a batch's halves run at once

    def dense(self, layer: Linear, x: tf.Tensor, activation: str | None = None) -> tf.Tensor:
        def note(values: np.ndarray) -> None:
            with self._lock:
                self.inputs[id(layer)].add(values)

        with tf.control_dependencies([tf.numpy_function(note, [x], [])]):
            return super().dense(layer, x, activation)
