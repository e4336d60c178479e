"""Calibration for int8: choosing a user's texts, and recording each dense layer's input on them."""

import itertools
import random
import threading
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import numpy as np
import tensorflow as tf

from keras_bert_layers.data.opening import as_table, is_file
from keras_bert_layers.data.reading import read_rows, stream_rows
from keras_bert_layers.data.table import Reading
from keras_bert_layers.data.types import Row
from keras_bert_layers.errors import InputError, argument
from keras_bert_layers.inference.fusing import Fusable
from keras_bert_layers.layers.base import Linear
from keras_bert_layers.tasks.abilities import AdaptsCalibration, TakesWords
from keras_bert_layers.tasks.task import DEFAULT, Task

CalibrationData = object  # a file, any kind of table, or a list of texts or of pairs

MOST_READ = 100_000  # rows, from the start of a file
FEWEST = 16  # distinct rows
CALIBRATED = 128  # rows, at most
COMPARED = 256
SPREAD = 4.0  # standard deviations that a range always covers, however few tokens were seen


def sample(data: CalibrationData, task: Task, reading: Reading) -> tuple[list[Row], list[Row]]:
    """Read rows to calibrate on, and others to compare on."""
    rows = _read(data, task, reading)
    if isinstance(task, AdaptsCalibration):
        rows = map(task.for_calibration, rows)
    return split(rows)


def _read(data: Any, task: Task, reading: Reading) -> Iterable[Row]:
    schema = task.schema(labelled=False)
    if isinstance(task, TakesWords) and schema.words and is_file(data):
        # It may be a training file, with a word on each line.
        schema = task.schema(labelled=True)._replace(needs_label=False)
        found = read_rows(as_table(data, schema, reading), schema)
        if found.get("text"):
            return ({"text": text} for text in found["text"])
        return (task.request({"words": words}, [DEFAULT]) for words in found["words"])
    if isinstance(data, tuple):  # of rows, where Keras would take it for columns
        data = list(data)
    return stream_rows(as_table(data, schema, reading, or_texts=not is_file(data)), schema)


def split(rows: Iterable[Row]) -> tuple[list[Row], list[Row]]:
    """Draw rows to calibrate on and to compare on: distinct, not blank, and the same every time."""
    first = itertools.islice(rows, MOST_READ)
    filled = (row for row in first if all(str(x).strip() for x in row.values()))
    distinct = list({repr(row): row for row in filled}.values())
    if len(distinct) < FEWEST:
        raise InputError(
            f"{argument('calibrate')} has too few distinct texts: {len(distinct)}. It needs "
            f"{FEWEST}, and is best with {2 * CALIBRATED} or more."
        )
    chosen = random.Random(0).sample(distinct, min(len(distinct), CALIBRATED + COMPARED))
    cut = min(CALIBRATED, len(chosen) // 2)
    return chosen[:cut], chosen[cut:]


class Channels:
    """Running statistics of the columns of some matrices, and with `pairs` their covariance."""

    def __init__(self, pairs: bool) -> None:
        self.pairs = pairs
        self.count = 0
        self._least = np.inf
        self._most = -np.inf
        self._sum = 0.0
        self._squares = 0.0
        self._origin: np.ndarray | None = (
            None  # near the mean, so that float32 is enough for the products
        )
        self._products = np.zeros((), "float32")

    def add(self, x: np.ndarray) -> None:
        if self.pairs and len(x):
            if self._origin is None:
                self._origin = x.mean(0)
            centred = x - self._origin
            self._products = self._products + centred.T @ centred
        self.count += len(x)
        self._least = np.minimum(self._least, x.min(0, initial=np.inf))
        self._most = np.maximum(self._most, x.max(0, initial=-np.inf))
        self._sum = self._sum + x.sum(0, dtype=float)
        self._squares = self._squares + np.einsum("nc,nc->c", x, x, dtype=float)

    @property
    def mean(self) -> np.ndarray:
        return np.asarray(self._sum / self.count)

    def covariance(self, columns: np.ndarray | slice = slice(None)) -> np.ndarray | None:
        if self._origin is None:
            return None
        drift = (self.mean - self._origin)[columns]
        return self._products[columns][:, columns] / self.count - np.outer(drift, drift)

    @property
    def range(self) -> tuple[np.ndarray, np.ndarray]:
        reach = SPREAD * np.sqrt(np.maximum(self._squares / self.count - self.mean**2, 0))
        return np.minimum(self._least, self.mean - reach), np.maximum(self._most, self.mean + reach)


class Recording(Fusable):
    """float32 kernels that keep statistics of each dense layer's input, in `inputs`."""

    def __init__(self, covariances: bool = False) -> None:
        super().__init__(rounded=False)  # spare tokens would count as text
        self.inputs: defaultdict[Linear, Channels] = defaultdict(lambda: Channels(covariances))
        self._lock = threading.Lock()  # a batch's halves run at once

    def dense(self, layer: Linear, x: tf.Tensor, activation: str | None = None) -> tf.Tensor:
        def note(values: np.ndarray) -> None:
            with self._lock:
                self.inputs[layer].add(values)

        with tf.control_dependencies([tf.numpy_function(note, [x], [])]):
            return super().dense(layer, x, activation)
