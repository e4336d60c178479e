from typing import Any

from keras_bert_layers.backend import Tensor, tf
from keras_bert_layers.data.columns import has_labels
from keras_bert_layers.data.names import Row
from keras_bert_layers.fitting.imitation import soft_choices, soft_classes
from keras_bert_layers.fitting.objectives import Batch
from keras_bert_layers.io.places import PathLike
from keras_bert_layers.tasks.classify.calibration import rows_of
from keras_bert_layers.tasks.classify.examples import read
from keras_bert_layers.tasks.classify.labels import encode_targets
from keras_bert_layers.tasks.classify.model import Classifier
from keras_bert_layers.tasks.spec import Options, Teaching, Tensors


def _loss(model: Classifier, ours: Tensors, theirs: Tensors, batch: Batch) -> Tensor:
    if model.kind == "multi-class":
        return soft_classes(ours["logits"], theirs["logits"])
    each = soft_choices if model.kind == "multi-label" else tf.math.squared_difference
    return tf.reduce_mean(each(ours["logits"], theirs["logits"]), axis=1)


def _rows(path: PathLike, model: Classifier, options: Options) -> list[Row] | None:
    if not (options.get("label") or has_labels(path, options, 1 + model.pairs)):
        return None
    data = read(path, model, options)
    targets = encode_targets(data, model.kind, model.labels)
    return [
        row | {"labels": _named(model, x)} for row, x in zip(rows_of(data), targets, strict=True)
    ]


def _named(model: Classifier, target: Any) -> Any:
    if model.kind == "multi-label":
        return [model.labels[index] for index in target]
    return model.labels[target] if model.kind == "multi-class" else float(target)


def _blank(model: Classifier) -> Any:
    return _named(model, [] if model.kind == "multi-label" else 0)


def _start(student: Classifier, teacher: Classifier, outputs: Tensors) -> None:
    """A new multi-label head starts from how often the teacher gives each label."""
    student._start_from([tf.sigmoid(outputs["logits"]).numpy()])


TEACHING = Teaching(_loss, _rows, ("labels", _blank), start=_start)
