"""What `compile`'s arguments mean for a task model, and those that cannot be what was meant."""

import logging
import math
import re
from collections.abc import Mapping
from typing import Any

from keras_bert_layers.backend import ON_TENSORFLOW, keras, ops, tf
from keras_bert_layers.devices.hardware import is_tpu
from keras_bert_layers.errors import InputError
from keras_bert_layers.fitting.losses import (
    Accuracy,
    BinaryCrossEntropy,
    CrossEntropy,
    OnProbabilities,
    TargetLoss,
)
from keras_bert_layers.tasks.task import Task

log = logging.getLogger(__name__)

# The names of Keras's losses and metrics that expect probabilities, without case or underscores.
PROBABILISTIC = re.compile(r".*crossentropy|s?cce|bce|kld?|kldivergence|dice|tversky")
THRESHOLDED = re.compile(
    r"precision.*|recall.*|f(1|beta)score|binary(accuracy|iou)|.*(posi|nega)tives"
)
ERRORS = re.compile(r"mse|mae|(root)?mean(squared|absolute)error")
ONE_HOT = re.compile(r"(topk)?categoricalaccuracy")
CURVES = re.compile(r"auc|s(ensitivity|pecificity)at.*")
# What takes the place of a loss that is given by such a name.
OUR_LOSSES: dict[str, type[TargetLoss]] = {
    "sparsecategoricalcrossentropy": CrossEntropy,
    "scce": CrossEntropy,
    "binarycrossentropy": BinaryCrossEntropy,
    "bce": BinaryCrossEntropy,
}
STOCK_LOSSES = {
    "cce": "CategoricalCrossentropy",
    "categoricalcrossentropy": "CategoricalCrossentropy",
    "categoricalfocalcrossentropy": "CategoricalFocalCrossentropy",
    "binaryfocalcrossentropy": "BinaryFocalCrossentropy",
}
KERAS_RATE = 1e-3  # the default learning rate of Adam and its kin
# For these, the learning rate alone decides the size of a step.
ADAPTIVE = ("adam", "adamw", "muon", "nadam", "rmsprop")
# The learning rate up to each width. Narrow models need larger steps (Turc et al. 2019).
RATES = {256: 3e-4, 512: 1e-4, 768: 3e-5, math.inf: 2e-5}


def usual_rate(model: keras.Model) -> float:
    """Return the learning rate that suits fine-tuning this model."""
    width = model.encoder.config.hidden_size
    rate = next(rate for widest, rate in RATES.items() if width <= widest)
    if model.encoder.has_lora:
        rate = rate_for_lora(rate)
    return rate * model.rate_factor()


def rate_for_lora(rate: float) -> float:
    """Raise a whole model's learning rate for an adapter, which starts at zero."""
    return min(20 * rate, 1e-3)


def with_usual_rate(
    optimizer: str | keras.optimizers.Optimizer, model: keras.Model
) -> keras.optimizers.Optimizer:
    """Make an optimizer that is given by name. Keras's default rate would ruin a large encoder."""
    if not isinstance(optimizer, str):
        return optimizer
    made = keras.optimizers.get(optimizer)
    if optimizer.lower() in ADAPTIVE:
        made.learning_rate = usual_rate(model)
    return made


def check_rate(model: keras.Model) -> None:
    """Warn of a learning rate that is far too high, and refuse it if it is Keras's default."""
    inner = getattr(model.optimizer, "inner_optimizer", model.optimizer)
    kind = getattr(inner, "algorithm", type(inner).__name__.lower())
    from_scratch = model.task.label is None and not model.encoder.source
    if kind not in ADAPTIVE or from_scratch or not model.encoder.blocks[-1].trainable:
        return
    # Times one, as NumPy cannot read a scalar that is mirrored over devices.
    rate = float(ops.convert_to_numpy(1 * inner.learning_rate))
    usual = usual_rate(model)
    if rate <= 10.1 * usual:
        return
    doubt = (
        f"A learning rate of {rate:.2g} is far above the {usual:.2g} that suits this model, and is "
        "likely to wipe out what its encoder knows."
    )
    if model.encoder.source and _is_stock(inner) and math.isclose(rate, KERAS_RATE, rel_tol=1e-5):
        raise InputError(f"{doubt} That is Keras's default: give another, or use kbl.optimizer.")
    log.warning(doubt)


def weights_by_output(weights: Any, loss: object) -> object:
    """Turn `loss_weights` into a dict for several losses, or into a number for one."""
    if weights is None or isinstance(loss, list | tuple):
        return weights
    names = list(loss) if isinstance(loss, Mapping) else []
    if isinstance(weights, Mapping):
        if names and weights.keys() <= set(names):
            return dict.fromkeys(names, 1.0) | dict(weights)
    else:
        values = list(weights) if hasattr(weights, "__len__") else [weights]
        if names and len(values) == len(names):
            return dict(zip(names, map(float, values), strict=True))
        if not names and len(values) == 1:
            return float(values[0])
    wanted = f"a weight for each of {', '.join(names)}" if names else "one number"
    raise InputError(f"loss_weights must be {wanted}, not {weights!r}.")


def on_logits(loss: object, own: object) -> object:
    """Make each loss that is given by name take logits, and refuse any other that would not.

    `own` is the model's own loss, or None if the model gives vectors.
    """
    if isinstance(loss, Mapping) and "class_name" in loss:
        loss = keras.losses.get(dict(loss))
    if isinstance(loss, Mapping):
        return {name: on_logits(part, own) for name, part in loss.items()}
    if isinstance(loss, list | tuple):
        return [on_logits(part, own) for part in loss]
    if loss is None or own is None or not _expects(PROBABILISTIC, loss):
        return loss
    name = _name(loss)
    is_named = not hasattr(loss, "get_config")
    if is_named and name in OUR_LOSSES:
        return OUR_LOSSES[name]()
    if is_named and name in STOCK_LOSSES:
        return getattr(keras.losses, STOCK_LOSSES[name])(from_logits=True)
    raise InputError(
        f"The loss {_shown(loss)} expects probabilities, but "
        "this model gives logits. If its class takes from_logits=True, pass that. Or leave the "
        "loss out, for the model's own."
    )


def metrics_for(metrics: object, loss: object, own: object, weighted: bool) -> object:
    """Adapt some metrics, so that they read this model's logits. `own` is its own loss."""
    if isinstance(metrics, Mapping):
        return {
            name: metrics_for(part, _of(loss, name), _of(own, name), weighted)
            for name, part in metrics.items()
        }
    if isinstance(metrics, list | tuple):
        return [metrics_for(metric, loss, own, weighted) for metric in metrics]
    several = isinstance(loss, BinaryCrossEntropy) or isinstance(own, BinaryCrossEntropy)
    if metrics in ("accuracy", "acc"):
        # Keras's would count padding as targets, and read several labels as one.
        name = f"weighted_{metrics}" if weighted else str(metrics)
        if several:
            return keras.metrics.BinaryAccuracy(name, threshold=0.0)
        if isinstance(loss, CrossEntropy):
            return Accuracy(name)
        return metrics
    has_classes = several or isinstance(own, CrossEntropy | Mapping)
    if metrics is None or not has_classes:
        return metrics
    return _on_probabilities(metrics, loss, several)


def _on_probabilities(given: keras.metrics.Metric, loss: object, several: bool) -> object:
    """Wrap one metric, or its name or function, if it expects probabilities."""
    if isinstance(loss, CrossEntropy):  # so the targets are the numbers of classes
        if _expects(ONE_HOT, given):
            raise InputError(f"{_name(given)} reads rows of 0 and 1. Use its sparse form.")
        if type(given) is keras.metrics.AUC and getattr(given, "_from_logits", False):
            given = keras.metrics.AUC.from_config(given.get_config() | {"from_logits": False})
    kinds = [PROBABILISTIC, THRESHOLDED, CURVES]
    if isinstance(loss, BinaryCrossEntropy):
        kinds.append(ERRORS)
    if not any(_expects(kind, given) for kind in kinds):
        return given

    metric = keras.metrics.get(given)
    if not isinstance(metric, keras.metrics.Metric):
        metric = keras.metrics.MeanMetricWrapper(metric, name=metric.__name__)
    if several and getattr(metric, "threshold", 0) is None:  # F1Score would take the best label
        metric.threshold = 0.5
    return OnProbabilities(metric, several, class_ids=_name(given).startswith("sparse"))


def refuse_tag_counts(task: Task, metrics: object) -> None:
    """Refuse a metric that counts tags. Most are O, so it would flatter a model of no use."""
    if not getattr(task, "marks_entities", False):
        return
    flatten = tf.nest.flatten if ON_TENSORFLOW else keras.tree.flatten
    for metric in flatten(metrics):
        if metric is None or not _is_stock(metric):
            continue
        if THRESHOLDED.fullmatch(_name(metric)) or CURVES.fullmatch(_name(metric)):
            raise InputError(
                f"The metric {_shown(metric)} would count single tags, O among them, and not "
                "entities. Leave it out: the callback kbl.Scores logs the precision, recall and F1 "
                "of entities in each epoch, and kbl.evaluate gives them afterwards."
            )


def on_tpu(model: keras.Model) -> bool:
    return ON_TENSORFLOW and is_tpu(model.distribute_strategy)


def refuse_unweighted_on_tpu(model: keras.Model, metrics: object) -> None:
    if on_tpu(model) and not all(isinstance(x, Accuracy | None) for x in tf.nest.flatten(metrics)):
        raise InputError(
            "On a TPU, plain metrics would count the rows that fill up a batch. Give them as "
            "weighted_metrics."
        )


def _of(losses: object, output: str) -> object:
    if isinstance(losses, Mapping):
        return losses.get(output)
    return losses


def _expects(kind: re.Pattern[str], item: object) -> bool:
    """Whether a loss or a metric is one of Keras's of this kind, and not set up for logits."""
    if not (_is_stock(item) and kind.fullmatch(_name(item))):
        return False
    settings = item.get_config() if hasattr(item, "get_config") else {}
    threshold = settings.get("thresholds", settings.get("threshold"))
    at_zero = isinstance(threshold, int | float) and abs(threshold) < 1e-6  # a logit's midpoint
    return not (settings.get("from_logits") or at_zero)


def _is_stock(item: object) -> bool:
    return isinstance(item, str) or item.__module__.partition(".")[0] in ("keras", "tf_keras")


def _shown(item: object) -> str:
    """Name a loss or a metric as the user gave it: as a string, a function or an instance."""
    if isinstance(item, str):
        return item
    return getattr(item, "__name__", type(item).__name__)


def _name(item: object) -> str:
    return _shown(item).replace("_", "").lower()
