"""What a task declares. The rest of the package knows tasks only through this contract."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

from keras_bert_layers.backend import Tensor, keras, tf
from keras_bert_layers.data.names import Row
from keras_bert_layers.errors import InputError, argument
from keras_bert_layers.fitting.batching import Batches, Examples
from keras_bert_layers.fitting.objectives import Batch, Objective
from keras_bert_layers.io.places import PathLike
from keras_bert_layers.metrics.agreement import COSINE, Agreement
from keras_bert_layers.models.encoder import Encoder
from keras_bert_layers.text.tokenizer import Tokenizer

M = TypeVar("M")  # a task's model class
Data = TypeVar("Data")  # the contents of one of its labelled files

Options = Mapping[str, Any]  # a model's arguments; or for files, the columns, encoding and so on
Tensors = dict[str, Tensor]

Axis = Enum("Axis", ["ROW", "TOKEN", "MASK", "LABEL", "FEATURE"])


class Predict(Protocol):
    """`kbl.predict`, with its model already given."""

    inputs: Mapping[str, tuple[str, ...]]  # of each signature

    def __call__(self, **columns: Any) -> list[Row]: ...

    def with_prompt(self, name: str | None) -> Predict: ...

    def stream(self, rows: Iterable[Row]) -> Iterator[Row]:
        """The answers one at a time, for when all of them might not fit in memory."""


class Scored(NamedTuple):
    """A report, and the rows that the model got wrong, each with a `confidence` in its mistake."""

    report: Row
    errors: Sequence[Row] = ()
    columns: Sequence[str] = ()  # of those rows, which a table shows even if there are none


class Output(NamedTuple):
    """A model's output. With a token axis, an export's `tokens` gives `at_padding` at padding."""

    axes: tuple[Axis, ...]
    at_padding: float = 0

    @property
    def per_token(self) -> bool:
        return self.axes[1:2] == (Axis.TOKEN,)


class Columns(NamedTuple):
    """The keywords of a task's `examples` that hold a value for each row.

    `fit(x, y)` gives `x` as the inputs, in this order, and `y` as the target.
    """

    inputs: tuple[str, ...] = ("text",)
    target: str | None = None
    optional: tuple[str, ...] = ()
    needs_target: bool = True


class Run(Protocol[M]):
    """A model inside a graph that answers. Calling it gives the declared outputs, in float32."""

    model: M
    tokenizer: Tokenizer
    max_length: int
    input_names: list[str]
    outputs: Mapping[str, Output]

    def __call__(self, inputs: Tensors, shrink: Callable[[Tensors], Tensors] = dict) -> Tensors:
        """Rows run in groups, and `shrink` may reduce each group's outputs before they join."""

    def results_width(self, counts: tf.Tensor) -> tf.Tensor | int:
        """The width for a list of results, given how many each row has."""


# For "huggingface", "google" and "kerashub": what the format calls each of our layers or weights.
Names = Mapping[str, Mapping[str, str]]


class KerasHubTask(NamedTuple):
    """KerasHub's counterpart of a head.

    Attributes:
        classes: its class, under any name that it has had.
        options: our model's options, from its config.
        build: given our model, that class and a backbone: an instance, and its layers to fill.
    """

    classes: tuple[str, ...]
    options: Callable[[Options], Options]
    build: Callable[[Any, type, keras.Model], tuple[keras.Model, dict[str, keras.layers.Layer]]]


@dataclass(frozen=True)
class StoredHead:
    """How a head lies in a checkpoint.

    Attributes:
        names: of each entry in the model's `head`, or of its parts. A format may be left out.
        marks: paths of weights, any of which shows that a file has this head.
        optional: layers that a file may lack. The option of the same name says if it has one.
        classes: transformers' classes, without the family's name, and the options that each means.
        fits_classes: given the options, whether those classes could answer with this head.
        in_config: the options that transformers' config has a place for. With `labels`, the marks
            are the kernel and the bias of the layer that has an output for each.
        shown_by_config: options that other libraries' additions to that config can imply.
        beyond_google: given the options, what Google's format cannot say, in words.
        kerashub: None if KerasHub has no such task.
        sentence_transformers: whether a Hugging Face folder also gets that library's files.
    """

    names: Names = field(default_factory=dict)
    marks: tuple[str, ...] = ()
    optional: tuple[str, ...] = ()
    classes: Mapping[str, Options] = field(default_factory=dict)
    fits_classes: Callable[[Options], bool] = lambda options: True
    in_config: tuple[str, ...] = ()
    shown_by_config: tuple[str, ...] = ()
    beyond_google: Callable[[Options], Iterable[str]] = lambda options: ()
    kerashub: KerasHubTask | None = None
    sentence_transformers: bool = False


@dataclass(frozen=True)
class LabelledFiles(Generic[M, Data]):
    """How `kbl finetune` and `kbl evaluate` use a task's files.

    Attributes:
        read: a file's contents, checked against the model if there is one yet. Like `score`, it may
            use only the model's options, as an export has nothing more.
        new_model: a model to suit the training file, given an encoder and a maximum length.
        examples: the contents as training data.
        score: a report on the contents. Its entry `main_score` picks the best epoch.
        columns: the options with which a user may name a column, or a file of `labels`.
        continued: as `new_model`, but from a trained model, whose head it keeps.
        keeps_head: whether a model of this task is continued even if nobody asks.
        calibrator: given a model, what fits its scores to held-out contents and returns its
            choices; or None if it has no such scores.
    """

    read: Callable[[PathLike, M | None, Options], Data]
    new_model: Callable[[Encoder, Data, int | None, Options], M]
    examples: Callable[[M, Data, Options], Examples]
    score: Callable[[M, Data, Predict], Scored]
    main_score: Callable[[M, Data], str]
    columns: tuple[str, ...] = ()
    continued: Callable[[M, Data, int | None, Options], M] | None = None
    keeps_head: bool = False
    calibrator: Callable[[M], Callable[[M, Data, Predict], Row] | None] = lambda model: None


class Linked(NamedTuple):
    """Teaching where a label is about several texts, which the teacher answers one by one.

    Attributes:
        texts: given the model and all rows, each distinct text in them, as a row.
        lesson: the data and the objective, given the student, all rows, the examples of those
            texts, and the teacher's outputs for them.
    """

    texts: Callable[[Any, Sequence[Row]], list[Row]]
    lesson: Callable[[Any, Sequence[Row], Examples, Tensors], tuple[Examples, Objective]]


@dataclass(frozen=True)
class Teaching(Generic[M]):
    """How `kbl distill` has one of a task's models teach another.

    Attributes:
        loss: for each row, given the student, its outputs, the teacher's, and the batch with the
            targets that `examples` made.
        rows: a file's rows, with the keywords of `examples`; or None if it has no labels.
        target: the keyword of their labels, and given the model a value for a row that has none.
        student: given the teacher and a smaller encoder, the options that must change.
        start: sets a student's first weights, given it, the teacher and the teacher's outputs.
        by_sentence: whether plain text is cut into sentences.
        linked: in place of `target`, if a label is not about one input of the model.
    """

    loss: Callable[[M, Tensors, Tensors, Batch], Tensor]
    rows: Callable[[PathLike, M, Options], list[Row] | None]
    target: tuple[str, Callable[[M], Any]] | None = None
    student: Callable[[M, Encoder], Options] = lambda teacher, encoder: {}
    start: Callable[[M, M, Tensors], None] = lambda student, teacher, outputs: None
    by_sentence: bool = False
    linked: Linked | None = None


def _without_prompts(options: Options, prompt: str | None) -> str:
    if prompt is not None:
        raise InputError(f"{argument('prompt', prompt)} is not one of this model's: it has none.")
    return "serving_default"


@dataclass(frozen=True, kw_only=True)
class Task(Generic[M]):
    """All that the package needs to train, store, run and export one kind of model.

    Attributes:
        model: its class, whose `TASK` is the name that checkpoints and exports record.
        outputs: the model's, by name. A model with one output may return it bare.
        signatures: given the options, the text inputs of each signature.
        answer: a graph from a `Run` and those inputs to dense tensors, one of them `truncated`.
        decode: given one row of those and the options, its answer.
        presets: given the options, further keywords that some signatures pass to `answer`.
        signature_for: given the options and a prompt's name or None, the signature to answer with.
        other_inputs: further keywords of `kbl.predict`, each with a function that answers it,
            given a `Predict`, the options and the column.
        lists: those of the answer's tensors that are as wide as `Run.results_width` says.
        echoed: the inputs that a file of answers repeats, as they mean nothing without them.
        sample: a text to show an export with.
        agreement: given the options, how to compare an int8 export's answers with the model's.
        read_texts: the texts of a file in the task's own layout, or None if it has another.
        as_request: makes an ordinary text into one that the model has something to answer in.
        objective: what `compile` minimises when it is given no loss.
        examples: training data, from the model and the columns given to `kbl.dataset`.
        columns: which of those keywords are columns.
        other_columns: a second form that the same data may take.
        graph_targets: a model's targets from a tensor of labels, if texts need no aligning to them.
        score_corpus: in place of `files`, for a task that is scored on text with no labels.
    """

    model: type[M]
    outputs: Mapping[str, Output]
    signatures: Callable[[Options], Mapping[str, tuple[str, ...]]]
    answer: Callable[..., Tensors]
    decode: Callable[[Row, Options], Row]
    presets: Callable[[Options], Mapping[str, Options]] = lambda options: {}
    signature_for: Callable[[Options, str | None], str] = _without_prompts
    other_inputs: Mapping[str, Callable[..., list[Row]]] = field(default_factory=dict)
    sample: str = "Ada Lovelace was born in London."
    lists: tuple[str, ...] = ()
    echoed: tuple[str, ...] = ()
    agreement: Callable[[Options], Agreement] = lambda options: COSINE
    read_texts: Callable[[PathLike, str | None], list[str] | None] = lambda path, encoding: None
    as_request: Callable[[str], str] = str
    head: StoredHead = field(default_factory=StoredHead)
    objective: Callable[[M], Objective] | None = None
    examples: Callable[..., Batches] | None = None
    columns: Columns = field(default_factory=Columns)
    other_columns: Columns | None = None
    graph_targets: Callable[[M, Tensor], Tensor] | None = None
    files: LabelledFiles[M, Any] | None = None
    teaching: Teaching[M] | None = None
    score_corpus: Callable[..., Row] | None = None

    @property
    def name(self) -> str:
        return getattr(self.model, "TASK", "custom")


TEXT: dict[str, tuple[str, ...]] = {"serving_default": ("text",)}


def text_or_pairs(options: Options) -> dict[str, tuple[str, ...]]:
    """The signatures of a model that can take pairs, and does by default if `pairs` is set."""
    pair = ("text", "text_pair")
    return {"serving_default": pair if options.get("pairs") else ("text",), "pairs": pair}


def usual_and_wider(signatures: Mapping[str, tuple[str, ...]]) -> list[tuple[str, ...]]:
    """The inputs of the first signature, and then of each that takes those and more."""
    usual, *others = signatures.values()
    return [usual, *(names for names in others if {*names} > {*usual})]


TASKS: dict[str, Task[Any]] = {}  # by name; `tasks/__init__.py` fills it
