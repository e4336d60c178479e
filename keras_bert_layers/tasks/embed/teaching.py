"""An embedder teaches its vector for each text. Where texts are paired, the pairs teach too."""

import math
from collections.abc import Sequence

import numpy as np

from keras_bert_layers.backend import Tensor, tf
from keras_bert_layers.data.columns import has_labels
from keras_bert_layers.data.names import Row
from keras_bert_layers.data.pairs import SECOND_NAMES
from keras_bert_layers.errors import InputError
from keras_bert_layers.fitting.batching import Examples
from keras_bert_layers.fitting.imitation import LABELS_WEIGHT
from keras_bert_layers.fitting.objectives import Batch, Objective
from keras_bert_layers.io.places import PathLike
from keras_bert_layers.models.encoder import Encoder
from keras_bert_layers.tasks.embed.examples import end_to_end, read, scores_of
from keras_bert_layers.tasks.embed.losses import SCALE, Similarity
from keras_bert_layers.tasks.embed.model import Embedder, prompt_names
from keras_bert_layers.tasks.spec import Linked, Options, Teaching, Tensors


def _gaps(ours: Tensor, theirs: Tensor) -> Tensor:
    """The squared error, as a share of the teacher's own squared length."""
    errors = tf.reduce_sum(tf.square(ours - theirs), axis=-1)
    return tf.math.divide_no_nan(errors, tf.reduce_sum(tf.square(theirs), axis=-1))


def _loss(model: Embedder, ours: Tensors, theirs: Tensors, batch: Batch) -> Tensor:
    return _gaps(ours["embedding"], theirs["embedding"])


class TaughtSimilarity(Similarity):
    """Targets also have the `teacher`'s vectors, and whether each row is `labelled`."""

    exclusive = True

    def total(self, vectors: Tensor, targets: Tensors, weights: Tensor) -> Tensor:
        gaps = tf.reduce_mean(_gaps(vectors, targets["teacher"]), axis=1)
        own = super().total(vectors, targets, weights * targets["labelled"])
        # Unscaled, it counts in cosines as the gaps do, and the student keeps the teacher's space.
        return tf.reduce_sum(gaps * weights) + LABELS_WEIGHT * own / SCALE


def _rows(path: PathLike, model: Embedder, options: Options) -> list[Row] | None:
    named = any(options.get(column) for column in ("text_pair", "negative", "label"))
    if not (named or has_labels(path, options, 1, [SECOND_NAMES])):
        return None
    data = read(path, model, options)
    columns: Row = {"text": data.text, "text_pair": data.text_pair, "negative": data.negative}
    columns["labels"] = None if (scores := scores_of(data)) is None else scores.tolist()
    found = {name: cells for name, cells in columns.items() if cells}
    return [dict(zip(found, row, strict=True)) for row in zip(*found.values(), strict=True)]


def _prompted(model: Embedder, row: Row) -> list[str]:
    """A row's texts, as the model is to read them."""
    usual = [model.default_prompt] * 2
    names = prompt_names(model, "labels" in row) if "text_pair" in row else usual
    first, later = (model.prompts.get(name, "") for name in names)
    others = (later + row[name] for name in ("text_pair", "negative") if name in row)
    return [first + row["text"], *others]


def _texts(model: Embedder, rows: Sequence[Row]) -> list[Row]:
    if len({frozenset(row) for row in rows if "text_pair" in row}) > 1:
        raise InputError("The files of pairs must all have scores, all negatives, or neither.")
    distinct = dict.fromkeys(text for row in rows for text in _prompted(model, row))
    return [{"text": text} for text in distinct]


def _lesson(
    model: Embedder, rows: Sequence[Row], singles: Examples, theirs: Tensors
) -> tuple[Examples, Objective]:
    """Texts with no pair share rows of the same width, which have no label."""
    place = {row["text"]: number for number, row in enumerate(_texts(model, rows))}
    pairs = [row for row in rows if "text_pair" in row]
    paired = np.array([[place[text] for text in _prompted(model, row)] for row in pairs])
    lone, width = np.setdiff1d(np.arange(len(place)), paired), paired.shape[1]
    groups = np.concatenate([paired, np.resize(lone, (math.ceil(len(lone) / width), width))])
    numbers, more = tf.constant(groups, tf.int32), (0, len(groups) - len(pairs))
    targets = {
        "texts": numbers + 1,
        "teacher": lambda batch: tf.gather(theirs["embedding"], tf.gather(numbers, batch)),
        "labelled": tf.constant(np.pad(np.ones(len(pairs)), more), tf.float32),
    }
    if "labels" in pairs[0]:
        targets["score"] = tf.constant(np.pad([row["labels"] for row in pairs], more), tf.float32)
    ids = [tf.gather(singles.token_ids, column) for column in groups.T]
    return end_to_end(ids, targets), TaughtSimilarity()


def _student(teacher: Embedder, encoder: Encoder) -> Options:
    """A last layer gives vectors of the teacher's size, so that either can search the other's."""
    if teacher.dense or encoder.config.hidden_size == teacher.encoder.config.hidden_size:
        return {}
    return {"dense": [(teacher.encoder.config.hidden_size, "identity")]}


TEACHING = Teaching(_loss, _rows, student=_student, linked=Linked(_texts, _lesson))
