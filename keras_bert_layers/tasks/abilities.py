"""What only some tasks can do. A task inherits the abilities that it has, and a new one needs none.

Code above `tasks/` asks whether a task has an ability, and never which task it is.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from typing import Any, Literal

from keras_bert_layers.backend import keras, tf
from keras_bert_layers.data.names import Row
from keras_bert_layers.data.rows import Rows
from keras_bert_layers.errors import InputError, argument
from keras_bert_layers.fitting.batching import Batches
from keras_bert_layers.tasks.body import Layers
from keras_bert_layers.tasks.options import Options
from keras_bert_layers.tasks.task import DEFAULT, Task


class NamedLabels(ABC):
    """Its head has an output for each of its `labels`, and can gain more when it is kept."""

    labels: list[str]

    @abstractmethod
    def has_head_for(self, rows: Rows, flags: Options) -> bool:
        """Return whether this trained head suits some new data. Raises if that is unclear."""

    @abstractmethod
    def absent_labels(self, rows: Rows) -> list[str]:
        """Return the labels, or entity types, of this head that the rows never use."""


class WeighsClasses(ABC):
    """Its loss may weigh each class."""

    @abstractmethod
    def classes_per_target(self) -> Literal["one", "several"] | None:
        """Return how many classes a target has, or None if with these options it has none."""


class ReadsGraphLabels(ABC):
    """It can learn from a `tf.data` dataset of texts and labels."""

    @abstractmethod
    def graph_targets(self, labels: tf.Tensor) -> tf.Tensor:
        """Turn a batch of labels into targets, in the dataset's graph."""


class DrawsExamples(ABC):
    """It makes its own targets, by drawing examples from a corpus."""

    @abstractmethod
    def draw_examples(self, model: keras.Model, table: object, keywords: dict[str, Any]) -> Batches:
        """Return the training data, given the arguments of `kbl.dataset`."""


class TakesWords(ABC):
    """A text may be given as a list of its words."""

    @abstractmethod
    def request(self, asked: Row, signatures: Collection[str]) -> Row:
        """Return a row as one of the signatures takes it."""


class ChecksHead(ABC):
    """Its head may be in a state in which its answers would mean nothing."""

    @abstractmethod
    def require_ready(self, head: Layers) -> None:
        """Raise if the head is in that state."""


class Prompts(ABC):
    """It can put a named prompt before each text."""

    @abstractmethod
    def prefixes(self) -> Mapping[str, str]:
        """Return what is put before the text, for each signature."""

    @abstractmethod
    def signature_for(self, prompt: str | None) -> str:
        """Return the signature that uses a prompt. Raises if there is none, or one is needed."""


def prefixes_of(task: Task) -> Mapping[str, str]:
    """`Prompts.prefixes`, for any task."""
    if isinstance(task, Prompts):
        return task.prefixes()
    return {}


def signature_for(task: Task, prompt: str | None) -> str:
    """`Prompts.signature_for`, for any task."""
    if isinstance(task, Prompts):
        return task.signature_for(prompt)
    if prompt is not None:
        raise InputError(f"{argument('prompt', prompt)} is not one of this model's: it has none.")
    return DEFAULT
