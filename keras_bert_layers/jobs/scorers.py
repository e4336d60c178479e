"""Scoring a model while it trains, as `kbl.evaluate` would. The data is read only once."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial

from keras_bert_layers.backend import keras
from keras_bert_layers.data.rows import Rows
from keras_bert_layers.data.table import Reading
from keras_bert_layers.data.types import Report
from keras_bert_layers.inference.predicting import opened
from keras_bert_layers.inference.predictor import Predictor
from keras_bert_layers.jobs import evaluate
from keras_bert_layers.jobs.recipes import Settings
from keras_bert_layers.jobs.results import guard_for
from keras_bert_layers.models.precision import computing_in
from keras_bert_layers.models.rebuilding_heads import copy_head, with_dimensions
from keras_bert_layers.models.task_model import TaskModel
from keras_bert_layers.tasks.abilities import DrawsExamples
from keras_bert_layers.tasks.custom import task_of
from keras_bert_layers.tasks.scoring import score_rows
from keras_bert_layers.tasks.task import Scored

COLUMNS = ("text", "text_pair", "negative", "label", "question", "context")
READING = (*COLUMNS, "labels", "encoding", "offsets", "split")
# Those of `kbl.evaluate` that decide one model's scores, and write no file.
KEYWORDS = (*READING, "max_length", "precision", "kind", "dimensions", "rerank")


def score_model(model: TaskModel, rows: Rows) -> Scored:
    """Score the present weights on rows that are ready. The model keeps its traced graph."""
    return score_rows(model.task, rows, Predictor.of(model))


@contextmanager
def scoring(model: keras.Model, data: object, given: Settings) -> Iterator[Callable[[], Report]]:
    """Read and check some data. Yield a function that scores the model's present weights on it."""
    keywords = dict.fromkeys(KEYWORDS) | given
    keywords["labels"] = evaluate.listed_labels(keywords["labels"])
    reading = Reading.of(**{name: keywords[name] for name in READING}).for_test()
    task = task_of(model)
    if not isinstance(task, DrawsExamples):
        yield _scorer_of_rows(model, data, reading, keywords)
        return
    for_corpus = ("encoding", "max_length", "precision")
    evaluate.refuse_beside_corpus({k: x for k, x in given.items() if k not in for_corpus})
    with task.scoring_corpus(model, data, keywords["max_length"], reading) as score:
        yield computing_in(keywords["precision"], [model])(score)


def _scorer_of_rows(
    model: keras.Model, data: object, reading: Reading, keywords: Settings
) -> Callable[[], Report]:
    precision = keywords["precision"]
    stages = {"rerank": opened(keywords["rerank"]), "run": None}
    score = evaluate.scoring_for(stages, precision, guard_for([], [], overwrite=False))
    predictor_of = partial(Predictor.of, max_length=keywords["max_length"], precision=precision)
    cut = with_dimensions(model, keywords["dimensions"])

    def present() -> keras.Model:
        """A model that the keywords derive has a head of its own, which training leaves behind."""
        if cut is not model:
            copy_head(model, cut)
        return evaluate.as_scored(cut, None, keywords["labels"], keywords["kind"])

    first = present()
    rows, _ = evaluate.rows_and_predictor(first, partial(predictor_of, first), data, reading)
    return lambda: score(rows, predictor_of(present())).report


def plain_scores(report: Mapping[str, object], joiner: str = ".") -> Report:
    """Flatten a report to its numbers and intervals. Those of single classes are left out."""
    found: Report = {}
    for name, value in report.items():
        if isinstance(value, Mapping) and name != "classes":
            inner = plain_scores(value, joiner)
            found |= {f"{name}{joiner}{key}": score for key, score in inner.items()}
        elif isinstance(value, int | float | str) or name.endswith("_interval"):
            found[name] = value
    return found
