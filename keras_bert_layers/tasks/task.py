"""What a task is. The rest of the package knows tasks only through this class."""

from __future__ import annotations

import logging
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, fields
from enum import Enum
from typing import Any, ClassVar, NamedTuple, Protocol, Self

import numpy as np

from keras_bert_layers.backend import Tensor, keras, tf
from keras_bert_layers.data.names import Row
from keras_bert_layers.data.rows import Rows
from keras_bert_layers.data.table import Schema
from keras_bert_layers.errors import InputError, argument
from keras_bert_layers.fitting.batching import CHUNK, Examples, collect
from keras_bert_layers.fitting.objectives import Objective
from keras_bert_layers.io.progress import progress
from keras_bert_layers.metrics.agreement import COSINE, Agreement
from keras_bert_layers.tasks.body import Body
from keras_bert_layers.tasks.frequencies import Targets
from keras_bert_layers.tasks.inputs import Column
from keras_bert_layers.tasks.reply_size import MOST_CELLS
from keras_bert_layers.text.tokenizer import Tokenizer

log = logging.getLogger(__name__)

Tensors = dict[str, Tensor]
Axis = Enum("Axis", ["ROW", "TOKEN", "MASK", "LABEL", "FEATURE"])
DEFAULT = "serving_default"  # the name of a signature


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
    head: Mapping[str, keras.layers.Layer]
    outputs: Mapping[str, Output]
    max_cells: int = MOST_CELLS

    def results_width(self, counts: tf.Tensor) -> tf.Tensor | int:
        """The width for a list of results, given how many each row has."""
        return self.max_results or tf.maximum(tf.reduce_max(counts), 1)


class Prepared(NamedTuple):
    """A request, ready for the model.

    Attributes:
        inputs: the model's. A long text may have several rows of them.
        truncated: for each text, whether some of it is left out; or None if `finish` says so.
        kept: whatever `finish` needs besides the model's outputs.
        shrink: reduces the outputs of each group of rows at once, to save memory.
    """

    inputs: Tensors
    truncated: Tensor
    kept: Any = None
    shrink: Callable[[Tensors], Tensors] = dict


class Need(NamedTuple):
    """A value that training calls for in an option, and a clause that says why."""

    option: str
    value: Any
    reason: str


class Predict(Protocol):
    """What answers rows, for a model or for an export."""

    def stream(self, rows: Iterable[Row]) -> Iterator[Row]: ...

    def with_prompt(self, name: str | None) -> Predict: ...

    def including(self, *outputs: str) -> Predict: ...

    def with_arrays(self) -> Predict: ...


class Scored(NamedTuple):
    """A report; and by their numbers the rows that are wrong, with the names of their `columns`.

    `collapses` has the one answer of the model, or of a head, that gave no other to varied rows.
    """

    report: Row
    errors: Mapping[int, Row] = {}
    columns: Sequence[str] = ()
    collapses: Mapping[str, Hashable] = {}

    def warn_of_collapse(self) -> None:
        """For a finished model. After an early epoch, one answer is no fault."""
        for who, answer in self.collapses.items():
            log.warning(
                "The %s gives one answer, %r, for every row. If it was trained here, the run "
                "collapsed: try another learning rate, more epochs or better balanced labels.",
                *(who, answer),
            )


@dataclass(frozen=True, kw_only=True)
class Task:
    """One kind of model. Its fields are the model's options, which are all that an export has.

    A new task gives `build`, `objective`, `finish` and `score`. The other methods suit one that
    learns a number from a text.
    """

    name: ClassVar[str]  # as checkpoints and exports record it
    outputs: ClassVar[Mapping[str, Output]]  # of the model. A lone one may be returned bare
    label: ClassVar[str | None] = "numbers"  # what a label holds: see `Schema`
    stored_if_set: ClassVar[tuple[str, ...]] = ()  # options that are left out at their defaults
    shaping: ClassVar[tuple[str, ...]] = ()  # options that data may settle, and that `build` reads
    fitted: ClassVar[Row] = {}  # options that suit only the present weights, each with its default
    lists: ClassVar[tuple[str, ...]] = ()  # an answer's tensors whose width is `results_width`
    sample: ClassVar[str] = "Ada Lovelace was born in London."
    rate_factor: ClassVar[float] = 1.0  # of the usual learning rate

    max_length: int | None = None

    @classmethod
    def option_names(cls) -> list[str]:
        return [field.name for field in fields(cls)]

    def options(self) -> Row:
        unset = asdict(type(self)())
        values = asdict(self).items()
        return {k: x for k, x in values if k not in self.stored_if_set or x != unset[k]}

    def build(self, body: Body) -> Any:
        """Put the head on an encoder, and return the model's outputs."""
        raise NotImplementedError

    # From data to a loss.

    def schema(self, labelled: bool) -> Schema:
        """The columns to read: the default signature's inputs, and those that others add."""
        usual, *others = self.signatures().values()
        more = {x: None for names in others if {*names} > {*usual} for x in names[len(usual) :]}
        return Schema(usual, tuple(more), self.label if labelled else None)

    def wanted(self, labelled: bool) -> Schema:
        """As `schema`, for `serving/calibration.py` alone."""
        return self.schema(labelled)

    def suited_to(self, rows: Rows) -> Self:
        """With the labels that some training data has. A subclass takes flags as keywords."""
        return self

    def has_head_for(self, rows: Rows, **flags: Any) -> bool:
        """Whether this trained head suits some new data. Raises if that is unclear."""
        return True

    def absent_labels(self, rows: Rows) -> list[str]:
        """The labels of this trained head that some data lacks, and would make it forget."""
        return []

    def needs(self, rows: Rows, tokenizer: Tokenizer, new: bool) -> list[Need]:
        """What training a `new` head, or a trained one, on some rows asks of the options."""
        return []

    def needs_when_new(self) -> list[Need]:
        """What training a new head asks of them, whatever the data."""
        return []

    def with_targets(self, rows: Rows) -> Rows:
        """Check the labels against the options, and add each row's as its `target`."""
        return rows.adding(target=Column("float32").tensor("label", rows["label"]).numpy().tolist())

    def for_scoring(self, rows: Rows) -> Rows:
        """As `with_targets`, for rows that are only scored."""
        return self.with_targets(rows)

    def example_options(self) -> Any:
        """The values of the options that data may settle, and that `examples` reads."""
        return None

    def examples(self, rows: Rows, tokenizer: Tokenizer) -> Examples:
        targets = tf.constant(rows["target"])
        return self.tokenized(tokenizer, rows["text"], rows.get("text_pair"), targets)

    def objective(self) -> Objective | None:
        """What `compile` minimises when it is given no loss."""
        return None

    def start(self, head: Mapping[str, keras.layers.Layer], targets: Targets) -> None:
        """Give a new head its first weights, from batches of its training targets."""

    # From a text to its answer.

    def require_ready(self, head: Mapping[str, keras.layers.Layer]) -> None:
        """Raise if the head's answers would mean nothing yet."""

    def signatures(self) -> dict[str, tuple[str, ...]]:
        """The inputs of each way of asking."""
        return {DEFAULT: ("text",)}

    def prefixes(self) -> dict[str, str]:
        """For each signature that has one, what is put before the text."""
        return {}

    def signature_for(self, prompt: str | None) -> str:
        if prompt is not None:
            raise InputError(
                f"{argument('prompt', prompt)} is not one of this model's: it has none."
            )
        return DEFAULT

    def request(self, asked: Row, signatures: Collection[str]) -> Row:
        """A row as one of the signatures takes it."""
        return asked

    def prepare(self, setup: Setup, texts: Tensors) -> Prepared:
        given = texts["text"], texts.get("text_pair"), setup.max_length
        return Prepared(*setup.tokenizer.encode(*given, special_tokens=False))

    def finish(self, setup: Setup, outputs: Tensors, prepared: Prepared) -> Tensors:
        """The answers, as dense tensors with a row for each text."""
        return outputs

    def decode(self, answer: Row, asked: Row) -> Row:
        """One row of those, as `kbl.predict` gives it."""
        return answer

    # From answers to figures.

    def score(self, rows: Rows, predict: Predict) -> Scored:
        """The report's first entry picks the best epoch, unless `main_score` names another."""
        raise NotImplementedError

    def main_score(self, report: Row) -> str:
        return next(iter(report))

    def agreement(self) -> Agreement:
        """How to compare two such models without labels."""
        return COSINE

    def encode(self, tokenizer: Tokenizer, text: Any, text_pair: Any) -> tuple[Tensors, Tensor]:
        """The model's inputs, with a row for each text, and which of those were truncated."""
        return tokenizer.encode(text, text_pair, self.max_length, special_tokens=False)

    def tokenized(
        self,
        tokenizer: Tokenizer,
        text: Sequence[str],
        pair: Sequence[str] | None,
        targets: Any,
        chunk: int = CHUNK,
    ) -> Examples:
        def encode(part: slice) -> tuple[Tensors, Tensor]:
            return self.encode(tokenizer, text[part], pair and pair[part])

        token_ids, segment_ids, cut = collect(len(text), encode, chunk)
        return Examples(token_ids, segment_ids, targets, truncated=int(np.sum(cut)))


def text_or_pairs(pairs: bool) -> dict[str, tuple[str, ...]]:
    """The signatures of a model that can take pairs, and perhaps does by default."""
    return {DEFAULT: ("text", "text_pair") if pairs else ("text",), "pairs": ("text", "text_pair")}


def answers_to(rows: Sequence[Row], predict: Predict) -> Iterator[Row]:
    return progress("Scoring", predict.stream(rows), unit="rows", total=len(rows))


def collapse(predicted: Iterable[Hashable], actual: Iterable[Hashable]) -> dict[str, Hashable]:
    """For `Scored.collapses`."""
    answers = set(predicted)
    if len(answers) == 1 and len(set(actual)) > 1:
        return {"model": answers.pop()}
    return {}
