"""What only some tasks can do. A task inherits the abilities that it has, and a new one needs none.

Code above `tasks/` asks whether a task has an ability, and never which task it is.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, Literal, Self

from keras_bert_layers.backend import Tensor, keras, tf
from keras_bert_layers.data.rows import Rows
from keras_bert_layers.data.table import Reading
from keras_bert_layers.data.types import Report, Row
from keras_bert_layers.errors import InputError, argument, first_few
from keras_bert_layers.fitting.batching import Batches
from keras_bert_layers.fitting.objectives import Batch
from keras_bert_layers.tasks.body import Layers
from keras_bert_layers.tasks.options import Options
from keras_bert_layers.tasks.own_body import OwnBody
from keras_bert_layers.tasks.task import DEFAULT, Predict, Task, Tensors


class Wraps(ABC):
    """A user's own model can give its outputs, in place of an encoder and a head."""

    @abstractmethod
    def build_around(self, body: OwnBody) -> Tensor | Tensors:
        """Return the task model's outputs. Raises if the user's have the wrong shapes."""

    def wants_logits(self) -> bool:
        """Whether a softmax or a sigmoid on those outputs would be a mistake."""
        return True


class NamedLabels(ABC):
    """Its head has an output for each of its `labels`, and can gain more when it is kept."""

    labels: list[str]

    @property
    def types(self) -> list[str]:
        """What it tells apart: its labels, or the entity types that they mark."""
        return self.labels

    @abstractmethod
    def has_head_for(self, rows: Rows, flags: Options) -> bool:
        """Return whether this trained head suits some new data. Raises if that is unclear."""

    @abstractmethod
    def absent_labels(self, rows: Rows) -> list[str]:
        """Return the `types` of this head that the rows never use."""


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

    @abstractmethod
    def scoring_corpus(
        self, model: keras.Model, corpus: object, max_length: int | None, reading: Reading
    ) -> AbstractContextManager[Callable[[], Report]]:
        """Read held-out text, and give a function that scores the model's present weights on it."""


class Calibrates(ABC):
    """Its scores can be fitted to held-out rows, so that they are probabilities."""

    @abstractmethod
    def has_classes(self) -> bool:
        """Return whether, with these options, it has such scores."""

    @abstractmethod
    def is_calibrated(self) -> bool: ...

    @abstractmethod
    def calibrated(self, rows: Rows, predict: Predict) -> Self:
        """Return the task with a `temperature`, and any thresholds, that fit these rows."""


class Abstains(ABC):
    """It can decline to answer the rows of which it is least sure."""

    @abstractmethod
    def ready_to_abstain(self, dev: Rows, precision: float) -> Self | None:
        """Return the task with a threshold of 0, or None if with these options it cannot abstain.

        Raises if the rows are too few to show such a precision.
        """

    @abstractmethod
    def abstaining(self, dev: Rows, predict: Predict, precision: float) -> Self:
        """Return the task with the `abstain_below` at which the rows reach this precision."""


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


class BuildsOnModel(ABC):
    """Its head can be built on another task's model, and runs the encoder for its first weights."""

    @classmethod
    @abstractmethod
    def options_on(cls, base: keras.Model, descriptions: Mapping[str, str]) -> Options | None:
        """Return the further options of a head on `base`, or None for the usual head."""

    @abstractmethod
    def start_from_base(
        self, model: keras.Model, base: keras.Model, descriptions: Mapping[str, str]
    ) -> None:
        """Give a model that has just been built on `base` its first weights."""

    @abstractmethod
    def start_from_examples(self, model: keras.Model, batches: Iterable[Batch]) -> None:
        """Improve those weights from the training data, before the first step."""

    @abstractmethod
    def once_trained(self) -> Task:
        """Return the options as they are once training has changed the weights."""


class AnswersUntrained(ABC):
    """Its head has no new weights, so it may answer well before any training."""

    @abstractmethod
    def answers_as(self, trained: Task) -> bool:
        """Return whether a model that had the options `trained` does all that these ask."""


class CutsVectors(ABC):
    """Its answer is a vector, which can be made shorter."""

    @abstractmethod
    def with_dimensions(self, dimensions: int) -> Task:
        """Return the options of a model that gives only so many values."""


class Prompts(ABC):
    """It can put a named prompt before each text."""

    @abstractmethod
    def prefixes(self) -> Mapping[str, str]:
        """Return what is put before the text, for each signature."""

    @abstractmethod
    def signature_for(self, prompt: str | None) -> str:
        """Return the signature that uses a prompt. Raises if there is none, or one is needed."""

    @abstractmethod
    def example_prompt(self) -> str | None:
        """Return the prompt that a card's example names, or None if there are no prompts."""


class AdaptsCalibration(ABC):
    """A plain text would not show whether two of its models agree."""

    @abstractmethod
    def for_calibration(self, row: Row) -> Row:
        """Return the row that an int8 or half-precision export is tried on in its place."""


class ChecksVersions(ABC):
    """Its options can change what an export's answers mean, while their names and types stay."""

    @abstractmethod
    def breaking_changes(self, old: Self) -> Iterator[str]:
        """Yield a clause for each change from an older version that would break its clients."""

    def width_may_change(self, output: str) -> bool:
        """Whether a new version may give this tensor another width, as one more label would."""
        return False


def breaking_changes(old: Task, new: Task) -> Iterator[str]:
    """`ChecksVersions.breaking_changes`, for any two tasks."""
    if old.name != new.name:
        yield f"the task would be {new.name}, and not {old.name}"
    elif isinstance(old, ChecksVersions) and isinstance(new, ChecksVersions):
        yield from new.breaking_changes(old)


def width_may_change(task: Task, output: str) -> bool:
    """`ChecksVersions.width_may_change`, for any task. The width of a list is only padding."""
    if isinstance(task, ChecksVersions):
        return task.width_may_change(output)
    return bool(task.lists)


def changed_options(old: Task, new: Task, *names: str) -> Iterator[str]:
    for name in names:
        before = getattr(old, name)
        after = getattr(new, name)
        if before != after:
            yield f"{name} would be {after!r}, and not {before!r}"


def changed_labels(old: Sequence[str], new: Sequence[str]) -> Iterator[str]:
    """Labels may be added at the end, and must otherwise stay."""
    if list(new[: len(old)]) != list(old):
        yield f"the labels would be {first_few(new, 10)}, and not {first_few(old, 10)}"


def ready_to_abstain(task: Task, dev: Rows, precision: float) -> Task:
    """`Abstains.ready_to_abstain`, for any task. Raises for one that cannot abstain."""
    ready = None
    if isinstance(task, Abstains):
        ready = task.ready_to_abstain(dev, precision)
    if ready is None:
        asked = argument("min_precision", precision)
        raise InputError(f"{asked} is for a model that chooses one class for each row.")
    return ready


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
