"""What a task is: a head, a way to learn, and a way to answer.

The rest of the package knows a task only through `Task`, and through `abilities.py`.
"""

from __future__ import annotations

import logging
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import Any, ClassVar, NamedTuple, Protocol, Self, cast

import numpy as np

from keras_bert_layers.backend import Tensor, tf
from keras_bert_layers.data.reading import ValueLabels
from keras_bert_layers.data.rows import Rows
from keras_bert_layers.data.schema import LabelReader, Schema
from keras_bert_layers.data.types import Answer, Report, Row
from keras_bert_layers.fitting.batching import CHUNK, Examples, collect
from keras_bert_layers.fitting.objectives import Objective
from keras_bert_layers.io.progress import progress
from keras_bert_layers.metrics.agreement import COSINE, Agreement
from keras_bert_layers.metrics.directions import Direction
from keras_bert_layers.metrics.outcomes import Outcomes
from keras_bert_layers.tasks.body import Body, Layers
from keras_bert_layers.tasks.frequencies import Targets
from keras_bert_layers.tasks.inputs import Column, columns_of
from keras_bert_layers.tasks.options import Need, Options, TaskOptions
from keras_bert_layers.tasks.reply_size import MOST_CELLS
from keras_bert_layers.tasks.stored_head import StoredHead
from keras_bert_layers.text.tokenizer import Tokenizer

log = logging.getLogger(__name__)

Tensors = dict[str, Tensor]
Texts = Sequence[str] | Tensor
TensorRow = Mapping[str, Any]  # one row of each of an answer's tensors, as Python values
Mistake = dict[str, object]  # a row that was answered wrongly, by column
DEFAULT = "serving_default"  # the name of a signature


class Axis(Enum):
    """What an axis of a model's output runs over."""

    ROW = auto()
    TOKEN = auto()
    MASK = auto()
    LABEL = auto()
    FEATURE = auto()


class Output(NamedTuple):
    """A model's output. With a token axis, an export's `tokens` gives `at_padding` at padding."""

    axes: tuple[Axis, ...]
    at_padding: float = 0

    @property
    def per_token(self) -> bool:
        return self.axes[1:2] == (Axis.TOKEN,)


class Setup(NamedTuple):
    """What a graph that answers has beside the task: the model's parts, and its limits."""

    tokenizer: Tokenizer
    max_length: int
    max_results: int | None
    head: Layers
    outputs: Mapping[str, Output]
    max_cells: int = MOST_CELLS

    def results_width(self, counts: tf.Tensor) -> tf.Tensor | int:
        """Return the width for a list of results, given how many each row has."""
        return self.max_results or tf.maximum(tf.reduce_max(counts), 1)


class Prepared(NamedTuple):
    """A request, ready for the model.

    Attributes:
        inputs: the model's. A long text may have several rows of them.
        truncated: for each text, whether some of it is left out; or None if `finish` says so.
        kept: whatever `finish` needs besides the model's outputs.
        shrink: reduces the outputs of each group of rows at once, to save memory.
        owners: for each row of the inputs, the number of its text, if those may differ.
    """

    inputs: Tensors
    truncated: Tensor
    kept: Any = None
    shrink: Callable[[Tensors], Tensors] = dict
    owners: Tensor = None


class Predict(Protocol):
    """What answers rows, for a model or for an export."""

    def stream(self, rows: Iterable[Row]) -> Iterator[Answer]:
        """Yield an answer for each row, in order."""

    def with_prompt(self, name: str | None) -> Predict:
        """Return one that puts this prompt before each text."""

    def including(self, *outputs: str) -> Predict:
        """Return one whose answers also have these tensors, which `decode` leaves out."""

    def with_arrays(self) -> Predict:
        """Return one that leaves vectors as NumPy arrays."""


class Scored(NamedTuple):
    """What scoring some rows found.

    Attributes:
        report: the scores.
        errors: the rows that were answered wrongly, by their numbers. Each has a `confidence`.
        columns: the names of those rows' columns.
        collapses: the one answer of the model, or of a head, that gave no other to varied rows.
        outcomes: what gives each row's share in the main score, to compare two models. The key is
            that of the part of the report which has that score, or "" for the report itself.
    """

    report: Report
    errors: Mapping[int, Mistake] = {}
    columns: Sequence[str] = ()
    collapses: Mapping[str, Hashable] = {}
    outcomes: Mapping[str, Callable[[], Outcomes]] = {}

    def warn_of_collapse(self) -> None:
        """Warn about a finished model. After an early epoch, one answer for all is no fault."""
        for who, answer in self.collapses.items():
            log.warning(
                "The %s gives one answer, %r, for every row. If it was trained here, the run "
                "collapsed: try another learning rate, more epochs or better balanced labels.",
                who,
                answer,
            )


@dataclass(frozen=True, kw_only=True)
class Learning(TaskOptions):
    """From labelled rows to a loss. The defaults suit a task that learns a number from a text.

    Attributes:
        label: how its labels are read, or None if it makes its own targets.
        rate_factor: what the usual learning rate is multiplied by for this head.
        dataset_keywords: further keywords that `kbl.dataset` takes for this task.
        pair_optional: whether columns that are given by keyword may lack the second texts.
        labels_by_output: whether its labels are a dict, with a column for each output.
        grouped_by: rows that share this input are held out together, as are a query's pairs.
    """

    label: ClassVar[LabelReader | None] = ValueLabels()
    rate_factor: ClassVar[float] = 1.0
    dataset_keywords: ClassVar[tuple[str, ...]] = ()
    pair_optional: ClassVar[bool] = False
    labels_by_output: ClassVar[bool] = False
    grouped_by: ClassVar[str] = "text"

    def suited_to(self, rows: Rows, flags: Options) -> Self:
        """Return the options for fine-tuning on these rows, with those of its `flags` given."""
        return replace(self, **flags)

    def needs(self, rows: Rows, tokenizer: Tokenizer, new: bool) -> list[Need]:
        """Return what training a `new` head, or a trained one, on the rows asks of the options."""
        return []

    def with_targets(self, rows: Rows) -> Rows:
        """Check the labels against the options, and add each row's as its `target`."""
        numbers = Column("float32").array("label", rows["label"])
        return rows.adding(target=numbers.tolist())

    def classes_in(self, target: Any) -> Collection[Hashable]:
        """Return the classes that a row's target teaches. Rows are held out class by class."""
        return ()

    def encode(
        self, tokenizer: Tokenizer, text: Texts, text_pair: Texts | None
    ) -> tuple[Tensors, Tensor]:
        """Return the model's inputs, with a row for each text, and which texts were truncated."""
        return tokenizer.encode(text, text_pair, self.max_length, special_tokens=False)

    def examples(self, rows: Rows, tokenizer: Tokenizer) -> Examples:
        """Tokenize rows that have their targets."""
        targets = tf.constant(rows["target"])
        return tokenized(self, tokenizer, rows["text"], rows.get("text_pair"), targets)

    def objective(self) -> Objective | None:
        """Return what `compile` minimises when it is given no loss."""
        return None

    def start(self, head: Layers, targets: Targets) -> None:
        """Give a new head its first weights, from batches of its training targets."""


@dataclass(frozen=True, kw_only=True)
class Answering(TaskOptions):
    """From a text to its answer, and from answers to scores.

    Attributes:
        lists: the tensors of an answer whose width is `Setup.results_width`.
        nested: the fields of an answer that are whole answers themselves.
        sample: a text to try the model with.
        directions: "min" or "max" for each score whose name `metrics/directions.py` does not know.
    """

    lists: ClassVar[tuple[str, ...]] = ()
    nested: ClassVar[tuple[str, ...]] = ()
    sample: ClassVar[str] = "Ada Lovelace was born in London."
    directions: ClassVar[Mapping[str, Direction]] = {}

    def signatures(self) -> dict[str, tuple[str, ...]]:
        """Return the inputs of each way of asking."""
        return {DEFAULT: ("text",)}

    def prepare(self, setup: Setup, texts: Tensors) -> Prepared:
        """Turn a request into the model's inputs, in the graph."""
        inputs, truncated = setup.tokenizer.encode(
            texts["text"], texts.get("text_pair"), setup.max_length, special_tokens=False
        )
        return Prepared(inputs, truncated)

    def prepared(self, setup: Setup, request: Tensors) -> Prepared:
        """`prepare`, with a row of each further input for each row of tokens."""
        prepared = self.prepare(setup, request)
        further = {name: request[name] for name in self.columns()}
        if prepared.owners is not None:
            further = {name: tf.gather(x, prepared.owners) for name, x in further.items()}
        return prepared._replace(inputs=prepared.inputs | further)

    def columns(self) -> dict[str, Column]:
        """Return those of the model's inputs that are not texts for a tokenizer."""
        return columns_of(self.further_inputs)

    def finish(self, setup: Setup, outputs: Tensors, prepared: Prepared) -> Tensors:
        """Turn the model's outputs into answers: dense tensors, with a row for each text."""
        return outputs

    def decode(self, answer: TensorRow, asked: Row) -> Answer:
        """Turn one row of those tensors into what `kbl.predict` gives."""
        return cast(Answer, answer)

    def score(self, rows: Rows, predict: Predict) -> Scored:
        """Answer rows that have their targets, and report how well."""
        raise NotImplementedError

    def main_score(self, report: Report) -> str:
        """Return the name of the score that picks the best epoch: by default the first."""
        return next(iter(report))

    def agreement(self) -> Agreement:
        """Return how to compare two such models without labels."""
        return COSINE


@dataclass(frozen=True, kw_only=True)
class Task(Learning, Answering):
    """One kind of model. A new task gives `outputs`, `build`, `objective`, `finish` and `score`.

    Attributes:
        outputs: the model's. A lone one may be returned bare.
        stored: what checkpoints call its head. By default its weights keep our own names.
        default_length: the most tokens that a new model reads, unless it is told otherwise.
        keeps_length: whether a tuned model answers texts as long as its checkpoint did, even if it
            was trained on shorter ones.
        pipeline_tag: the Hugging Face Hub's name for the task, which a card gives.
    """

    outputs: ClassVar[Mapping[str, Output]]
    stored: ClassVar[StoredHead] = StoredHead(own_names=True)
    default_length: ClassVar[int] = 1 << 30  # so the tokenizer's limit decides
    keeps_length: ClassVar[bool] = False
    pipeline_tag: ClassVar[str | None] = None

    @property
    def outputs_per_token(self) -> bool:
        """Whether any of its outputs has a value for each token."""
        return any(output.per_token for output in self.outputs.values())

    def build(self, body: Body) -> Tensor | Tensors:
        """Put the head on an encoder, and return the model's outputs."""
        raise NotImplementedError

    def schema(self, labelled: bool) -> Schema:
        """Return the columns to read: the default signature's inputs, and any that others add."""
        usual, *others = self.signatures().values()
        optional: dict[str, None] = {}
        for inputs in others:
            if set(inputs) > set(usual):
                optional |= {name: None for name in inputs if name not in usual}
        label = self.label if labelled else None
        return Schema(usual, tuple(optional), label, raw=tuple(self.columns()))

    def for_scoring(self, rows: Rows) -> Rows:
        """As `with_targets`, for rows that are only scored."""
        return self.with_targets(rows)


def tokenized(
    task: Learning,
    tokenizer: Tokenizer,
    texts: Sequence[str],
    pairs: Sequence[str] | None,
    targets: object,
    chunk: int = CHUNK,
) -> Examples:
    """Make an example of each text or pair with the task's `encode`, `chunk` of them at a time."""

    def encode(part: slice) -> tuple[Tensors, Tensor]:
        return task.encode(tokenizer, texts[part], pairs and pairs[part])

    token_ids, segment_ids, truncated = collect(len(texts), encode, chunk)
    return Examples(token_ids, segment_ids, targets, truncated=int(np.sum(truncated)))


def text_or_pairs(pairs: bool, further: Iterable[str] = ()) -> dict[str, tuple[str, ...]]:
    """Return the signatures of a model that can take pairs, and does by default if `pairs`."""
    single = ("text", *further)
    both = ("text", "text_pair", *further)
    return {DEFAULT: both if pairs else single, "pairs": both}


def answers_to(rows: Sequence[Row], predict: Predict) -> Iterator[Answer]:
    """Answer rows that are being scored, with a progress bar."""
    return progress("Scoring", predict.stream(rows), unit="rows", total=len(rows))


def collapse(predicted: Iterable[Hashable], actual: Iterable[Hashable]) -> dict[str, Hashable]:
    """Return `Scored.collapses`: the one prediction, if the actual labels vary."""
    answers = set(predicted)
    if len(answers) == 1 and len(set(actual)) > 1:
        return {"model": answers.pop()}
    return {}
