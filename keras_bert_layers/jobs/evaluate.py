"""Scoring a model on a file."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from keras_bert_layers.backend import keras
from keras_bert_layers.data.inputs import is_pipe
from keras_bert_layers.data.label_names import read_labels
from keras_bert_layers.data.opening import as_table, is_file
from keras_bert_layers.data.reading import read_rows
from keras_bert_layers.data.rows import Rows
from keras_bert_layers.data.table import Listed, Reading
from keras_bert_layers.data.types import Report, figure
from keras_bert_layers.errors import InputError, argument
from keras_bert_layers.inference.predicting import opened
from keras_bert_layers.inference.predictor import Predictor
from keras_bert_layers.io.outputs import Guard
from keras_bert_layers.io.places import PathLike, place_of
from keras_bert_layers.jobs.against import (
    cannot_compare,
    compare,
    require_same_rows,
    require_same_task,
)
from keras_bert_layers.jobs.answering import beside_kept
from keras_bert_layers.jobs.recipes import Settings
from keras_bert_layers.jobs.results import Write, guard_for, table_writer
from keras_bert_layers.models.encoder import Encoder
from keras_bert_layers.models.given_labels import use_of_labels, with_labels
from keras_bert_layers.models.precision import computing_in
from keras_bert_layers.models.rebuilding_heads import with_dimensions
from keras_bert_layers.models.task_model import TaskModel
from keras_bert_layers.tasks.abilities import DrawsExamples
from keras_bert_layers.tasks.custom import Custom, task_of
from keras_bert_layers.tasks.scoring import ready_to_score, score_rows
from keras_bert_layers.tasks.task import Mistake, Scored

ScoreRows = Callable[[Rows, Predictor], Scored]
# Each is given the keywords of `evaluate` that only workflows use, with `precision`, and the guard
# for any outputs. If they ask for its way of scoring, it returns that.
WORKFLOW_SCORING: list[Callable[[Mapping[str, object], Guard], ScoreRows | None]] = []


def evaluate(
    model: keras.Model | PathLike,
    path: object,
    *,
    max_length: int | None = None,
    precision: str | None = None,
    text: str | int | None = None,
    text_pair: str | int | None = None,
    negative: str | int | None = None,
    label: str | int | Mapping[str, str | int] | None = None,
    encoding: str | None = None,
    labels: PathLike | None = None,
    kind: str | None = None,
    question: str | int | None = None,
    context: str | int | None = None,
    offsets: str | None = None,
    split: str | None = None,
    dimensions: int | None = None,
    rerank: keras.Model | PathLike | None = None,
    run: PathLike | None = None,
    against: keras.Model | PathLike | None = None,
    errors: PathLike | None = None,
    keep: Sequence[str] | str = (),
    overwrite: bool = False,
) -> Report:
    """Score a model on a labelled file, or a Pretrainer on a corpus.

    Args:
        model: a task model, or the name or path of a checkpoint or of an export.
        path: a table, a file of tags, spans or questions, a folder of judgements, or a corpus, as
            the task needs. In place of a file, a table as `kbl.dataset` takes it; in place of a
            corpus, a list of documents.
        max_length: tokens in a row or window; by default the model's.
        precision: of the model and of any reranker, as in `kbl.predict`.
        text: the name or number of the texts' column; by default inferred.
        text_pair: that of the second texts.
        negative: for an Embedder, that of the texts that do not match.
        label: that of the labels or tags. For a MultiTask, a dict by head.
        encoding: the file's; by default detected.
        labels: a file of names for numbered labels or tags, one on each line. They make an
            Embedder a Classifier that has had no training, and name an adapter's outputs.
        kind: that classifier's or that adapter's, as in `kbl.load`.
        question: the name or number of the questions' column.
        context: that of their contexts.
        offsets: what those of spans count, where it could be either: "code-points" or "utf-16".
        split: which of a folder's judgements to score; by default `test`, or else `dev`.
        dimensions: for an Embedder, cut its vectors to so many values.
        rerank: a cross-encoder, or its name or path, to rescore an Embedder's best 100 documents.
        run: a file to write each query's best 100 documents to, as a TREC run.
        against: another model for the same task, or its name or path, to compare with on the same
            rows. The other keywords apply to both, but `run` has only the first one's documents.
        errors: a `.jsonl`, `.csv` or `.parquet` file to write the wrong rows to, with the model's
            most confident mistakes first. With `against`, it gets the rows that changed.
        keep: columns to copy into those rows.
        overwrite: replace those files, if they exist.

    Returns:
        The scores by name: such as `accuracy`, `f1` and `classes` for a Classifier or a Tagger,
        `exact_match` and `f1` for a QuestionAnswerer, `ndcg_at_10` or `spearman` for an Embedder,
        and `mlm_loss` for a Pretrainer. The main one has its 95% interval, as in
        `accuracy_interval`. A MultiTask has each head's scores under its name, and those after
        reranking are under `reranked`. Under `against` are the other model's main score, the
        `difference` from it with its paired `difference_interval`, a `verdict` of "better", "worse"
        or "no clear difference", and how many rows were `fixed` and `broken`.

    Example:
        >>> _ = Path("dev.csv").write_text("text,label\\nFine tea.,good\\nCold tea.,bad\\n")
        >>> kbl.evaluate(kbl.Classifier(encoder, ["bad", "good"]), "dev.csv")["rows"]
        2
    """
    columns = {"text": text, "text_pair": text_pair, "negative": negative, "label": label}
    columns |= {"question": question, "context": context}
    listed = listed_labels(labels)
    settings: Settings = {
        "encoding": encoding,
        "labels": listed,
        "offsets": offsets,
        "split": split,
    }
    reading = Reading.of(**columns, **settings, keep=keep).for_test()
    if keep and not errors:
        raise InputError(f"{argument('keep')} goes with {argument('errors')}.")
    if overwrite and not (errors or run):
        raise InputError(f"{argument('overwrite')} goes with {argument('errors')}.")
    guard = guard_for([path, labels], [model, rerank, against], overwrite)
    write_errors = table_writer(errors, guard) if errors else None
    score = scoring_for({"rerank": rerank, "run": run}, precision, guard)

    model = as_scored(opened(model, listed, kind), dimensions, listed, kind)
    if isinstance(model, TaskModel) and isinstance(model.task, DrawsExamples):
        given = {**columns, "errors": errors, "labels": labels, "offsets": offsets, "split": split}
        refuse_beside_corpus(given | {"rerank": rerank, "run": run})
        if against is not None:
            raise cannot_compare("a masked LM is scored on random masks, and not row by row.")
        scoring = model.task.scoring_corpus(model, path, max_length, reading)
        with computing_in(precision, [model]), scoring as score_corpus:
            return score_corpus()

    if against is not None and is_file(path) and is_pipe(place_of(path)):
        raise InputError(f"With {argument('against')} the data is read twice, so give a file.")
    predictor_of = partial(Predictor.of, max_length=max_length, precision=precision)
    rows, predictor = rows_and_predictor(model, partial(predictor_of, model), path, reading)
    if against is None:
        scored = score(rows, predictor)
        scored.warn_of_collapse()
        if write_errors:
            _write_rows(write_errors, rows, _most_confident_first(scored.errors), scored.columns)
        return scored.report

    with _naming_the_other():
        other = as_scored(opened(against, listed, kind), dimensions, listed, kind)
        other_predictor = predictor_of(other)
    require_same_task(predictor.task, other_predictor.task)
    with _naming_the_other():
        other_rows, _ = rows_and_predictor(other, lambda: other_predictor, path, reading)
    require_same_rows(rows, other_rows)
    score_other = scoring_for({"rerank": rerank, "run": None}, precision, guard)
    scored = score(rows, predictor)
    scored.warn_of_collapse()
    comparison = compare(rows, scored, score_other(other_rows, other_predictor))
    if write_errors:
        _write_rows(write_errors, rows, comparison.rows, comparison.columns)
    return scored.report | {"against": comparison.report}


@contextmanager
def _naming_the_other() -> Iterator[None]:
    """Say which of two models an error is about."""
    try:
        yield
    except InputError as error:
        raise InputError(f"For the model of {argument('against')}: {error}") from error


def listed_labels(labels: PathLike | None) -> Listed | None:
    if not (labels is None or is_file(labels)):
        raise InputError(
            "labels is a file. To give a list, score kbl.Classifier(embedder, labels)."
        )
    return read_labels(labels) if labels else None


def as_scored(
    model: keras.Model | PathLike, dimensions: int | None, listed: Listed | None, kind: str | None
) -> keras.Model | PathLike:
    """Return the model that these keywords ask to score. It shares the given one's weights."""
    model = with_dimensions(model, dimensions)
    if kind is not None or use_of_labels(model):
        return with_labels(model, listed, kind)
    return model


def refuse_beside_corpus(keywords: Mapping[str, object]) -> None:
    for name, value in keywords.items():
        if value is not None and name != "text":
            raise InputError(
                f"A corpus has no labels or wrong rows, so {argument(name)} has no use."
            )


def rows_and_predictor(
    model: keras.Model | PathLike,
    predictor_of: Callable[[], Predictor],
    data: object,
    reading: Reading,
) -> tuple[Rows, Predictor]:
    """Read the rows to score. A model's predictor comes after that, so a bad file fails early."""
    predictor = None
    if isinstance(model, str | Path):  # an export, whose task only its predictor knows
        predictor = predictor_of()
        task = predictor.task
    elif isinstance(model, TaskModel):
        task = task_of(model)
    elif isinstance(model, Encoder):
        raise InputError("An Encoder has no head to score. Fine-tune it first.")
    else:
        raise InputError(
            "A model of your own has no task to be scored by. Give it one, as in "
            "kbl.Classifier.wrap(model, labels), or use `model.evaluate(kbl.dataset(...))`."
        )
    if isinstance(task, Custom | DrawsExamples):
        raise InputError(f"{model} is an export with no labels to score. Evaluate its model.")
    schema = task.schema(labelled=True)
    rows = ready_to_score(task, read_rows(as_table(data, schema, reading), schema))
    predictor = predictor or predictor_of()
    predictor.require_readable(rows)
    return rows, predictor


def _most_confident_first(errors: Mapping[int, Mistake]) -> dict[int, Mistake]:
    order = sorted(errors, key=lambda row: -figure(errors[row], "confidence"))
    return {row: errors[row] for row in order}


def _write_rows(
    write: Write, rows: Rows, chosen: Mapping[int, Mistake], columns: Sequence[str]
) -> None:
    """Write some rows, which are given by their numbers, with their places and kept columns."""
    kept = rows.get("kept") or [{}] * len(rows)
    unit = rows.origin.unit
    placed = ((kept[row], {unit: rows.lines[row], **cells}) for row, cells in chosen.items())

    def column_names() -> Iterable[str]:
        blank = dict.fromkeys([unit, *columns])
        return next(beside_kept([(kept[0], blank)]))

    write(beside_kept(placed), column_names)


def scoring_for(keywords: Mapping[str, object], precision: str | None, guard: Guard) -> ScoreRows:
    """Return the way of scoring that a workflow's keywords ask for, or else the usual one."""
    for offer in WORKFLOW_SCORING:
        score = offer({**keywords, "precision": precision}, guard)
        if score:
            return score
    for name, value in keywords.items():
        if value:
            raise InputError(f"No workflow takes {argument(name)}.")
    return lambda rows, predictor: score_rows(predictor.task, rows, predictor)
