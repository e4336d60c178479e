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
OUR_LOSSES: dict[str, Any] = dict.fromkeys(("sparsecategoricalcrossentropy", "scce"), CrossEntropy)
OUR_LOSSES |= dict.fromkeys(("binarycrossentropy", "bce"), BinaryCrossEntropy)
STOCK_LOSSES = {"cce": "CategoricalCrossentropy"} | {
    f"{kind}crossentropy".lower(): f"{kind}Crossentropy"
    for kind in ("Categorical", "CategoricalFocal", "BinaryFocal")
}
KERAS_RATE = 1e-3  # the default of Adam and its kin
# For these, the rate alone decides the size of a step.
ADAPTIVE = ("adam", "adamw", "muon", "nadam", "rmsprop")


def usual_rate(model: keras.Model) -> float:
    """Narrow models need larger steps (Turc et al. 2019)."""
    width = model.encoder.config.hidden_size
    rate = 3e-4 if width <= 256 else 1e-4 if width <= 512 else 3e-5 if width <= 768 else 2e-5
    return (rate_for_lora(rate) if model.encoder.has_lora else rate) * model.rate_factor()


def rate_for_lora(rate: float) -> float:
    """An adapter starts at zero, and needs about twenty times the rate of a whole model."""
    return min(20 * rate, 1e-3)


def with_usual_rate(optimizer: Any, model: keras.Model) -> Any:
    """Keras's default rate would wipe out what a large encoder knows."""
    if isinstance(optimizer, str):
        named, optimizer = optimizer.lower(), keras.optimizers.get(optimizer)
        if named in ADAPTIVE:
            optimizer.learning_rate = usual_rate(model)
    return optimizer


def check_rate(model: keras.Model) -> None:
    inner = getattr(model.optimizer, "inner_optimizer", model.optimizer)
    kind = getattr(inner, "algorithm", type(inner).__name__.lower())
    from_scratch = model.task.label is None and not model.encoder.source
    if kind not in ADAPTIVE or from_scratch or not model.encoder.blocks[-1].trainable:
        return
    # Times one, as NumPy cannot read a scalar that is mirrored over devices.
    rate, usual = float(ops.convert_to_numpy(1 * inner.learning_rate)), usual_rate(model)
    if rate <= 10.1 * usual:
        return
    doubt = (
        f"A learning rate of {rate:.2g} is far above the {usual:.2g} that suits this model, and is "
        "likely to wipe out what its encoder knows."
    )
    if model.encoder.source and _is_stock(inner) and math.isclose(rate, KERAS_RATE, rel_tol=1e-5):
        raise InputError(f"{doubt} That is Keras's default: give another, or use kbl.optimizer.")
    log.warning(doubt)


def weights_by_output(weights: Any, loss: Any) -> Any:
    """`loss_weights` as a dict for several losses, or a number for one. A list has their order."""
    names = list(loss) if isinstance(loss, Mapping) else None
    if weights is None or isinstance(loss, list | tuple):
        return weights
    if isinstance(weights, Mapping):
        if names and weights.keys() <= {*names}:
            return dict.fromkeys(names, 1.0) | dict(weights)
    else:
        values = list(weights) if hasattr(weights, "__len__") else [weights]
        if len(values) == len(names or [loss]):
            return dict(zip(names, map(float, values), strict=True)) if names else float(values[0])
    wanted = f"a weight for each of {', '.join(names)}" if names else "one number"
    raise InputError(f"loss_weights must be {wanted}, not {weights!r}.")


def on_logits(loss: Any, own: Any) -> Any:
    """A loss that is named takes logits. `own` is the model's, or None if it gives vectors."""
    if isinstance(loss, Mapping) and "class_name" in loss:
        loss = keras.losses.get(dict(loss))
    if isinstance(loss, Mapping):
        return {name: on_logits(part, own) for name, part in loss.items()}
    if isinstance(loss, list | tuple):
        return [on_logits(part, own) for part in loss]
    if loss is None or own is None or not _expects(PROBABILISTIC, loss):
        return loss
    name = _name(loss)
    if not hasattr(loss, "get_config") and name in OUR_LOSSES | STOCK_LOSSES:
        ours = OUR_LOSSES.get(name)
        return ours() if ours else getattr(keras.losses, STOCK_LOSSES[name])(from_logits=True)
    raise InputError(
        f"The loss {loss if isinstance(loss, str) else _shown(loss)} expects probabilities, but "
        "this model gives logits. If its class takes from_logits=True, pass that. Or leave the "
        "loss out, for the model's own."
    )


def metrics_for(metrics: Any, loss: Any, own: Any, weighted: bool) -> Any:
    """Metrics that can read this model's logits. `own` is the model's own loss.

    Keras's "accuracy" would count padding as targets, and read several labels as one.
    """
    if isinstance(metrics, Mapping):
        return {
            name: metrics_for(part, _of(loss, name), _of(own, name), weighted)
            for name, part in metrics.items()
        }
    if isinstance(metrics, list | tuple):
        return [metrics_for(metric, loss, own, weighted) for metric in metrics]
    several = any(isinstance(x, BinaryCrossEntropy) for x in (loss, own))
    if metrics in ("accuracy", "acc"):
        name = f"weighted_{metrics}" if weighted else metrics
        if several:
            return keras.metrics.BinaryAccuracy(name, threshold=0.0)
        return Accuracy(name) if isinstance(loss, CrossEntropy) else metrics
    if metrics is None or not (several or isinstance(own, CrossEntropy | Mapping)):
        return metrics
    kinds = [PROBABILISTIC, THRESHOLDED, CURVES, *[ERRORS] * isinstance(loss, BinaryCrossEntropy)]
    if isinstance(loss, CrossEntropy):  # so the targets are the numbers of classes
        if _expects(ONE_HOT, metrics):
            raise InputError(f"{_name(metrics)} reads rows of 0 and 1. Use its sparse form.")
        if type(metrics) is keras.metrics.AUC and getattr(metrics, "_from_logits", False):
            metrics = keras.metrics.AUC.from_config(metrics.get_config() | {"from_logits": False})
    if not any(_expects(kind, metrics) for kind in kinds):
        return metrics
    metric = keras.metrics.get(metrics)
    if not isinstance(metric, keras.metrics.Metric):
        metric = keras.metrics.MeanMetricWrapper(metric, name=metric.__name__)
    if several and getattr(metric, "threshold", 0) is None:  # F1Score would take the best label
        metric.threshold = 0.5
    return OnProbabilities(metric, several, class_ids=_name(metrics).startswith("sparse"))


def refuse_tag_counts(task: Task, metrics: Any) -> None:
    """Such a metric counts tags, of which most are O, so it would flatter a model of no use."""
    if not getattr(task, "marks_entities", False):
        return
    for metric in tf.nest.flatten(metrics) if ON_TENSORFLOW else keras.tree.flatten(metrics):
        if metric is None or not _is_stock(metric):
            continue
        if THRESHOLDED.fullmatch(_name(metric)) or CURVES.fullmatch(_name(metric)):
            shown = metric if isinstance(metric, str) else _shown(metric)
            raise InputError(
                f"The metric {shown} would count single tags, O among them, and not entities. "
                "Leave it out: kbl.evaluate gives the precision, recall and F1 of entities."
            )


def on_tpu(model: keras.Model) -> bool:
    return ON_TENSORFLOW and is_tpu(model.distribute_strategy)


def refuse_unweighted_on_tpu(model: keras.Model, metrics: Any) -> None:
    if on_tpu(model) and not all(isinstance(x, Accuracy | None) for x in tf.nest.flatten(metrics)):
        raise InputError(
            "On a TPU, plain metrics would count the rows that fill up a batch. Give them as "
            "weighted_metrics."
        )


def _of(losses: Any, output: str) -> Any:
    return losses.get(output) if isinstance(losses, Mapping) else losses


def _expects(kind: re.Pattern[str], item: Any) -> bool:
    """Whether a loss or a metric is one of Keras's of this kind, and not set up for logits."""
    if not (_is_stock(item) and kind.fullmatch(_name(item))):
        return False
    settings = item.get_config() if hasattr(item, "get_config") else {}
    threshold = settings.get("thresholds", settings.get("threshold"))
    at_zero = isinstance(threshold, int | float) and abs(threshold) < 1e-6  # a logit's midpoint
    return not (settings.get("from_logits") or at_zero)


def _is_stock(item: Any) -> bool:
    return isinstance(item, str) or item.__module__.partition(".")[0] in ("keras", "tf_keras")


def _shown(item: Any) -> str:
    return getattr(item, "__name__", type(item).__name__)


def _name(item: Any) -> str:
    return (item if isinstance(item, str) else _shown(item)).replace("_", "").lower()
