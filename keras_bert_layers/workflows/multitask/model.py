"""Task models that share an encoder, joined into one."""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from numbers import Real
from typing import Any, Self

from keras_bert_layers.backend import Tensor, keras, register
from keras_bert_layers.data.rows import Rows
from keras_bert_layers.errors import InputError
from keras_bert_layers.fitting.objectives import Batch, Objective
from keras_bert_layers.layers.base import set_untracked
from keras_bert_layers.models.encoder import Encoder
from keras_bert_layers.models.rebuilding_heads import unannounced
from keras_bert_layers.models.shared_weights import is_moved_by
from keras_bert_layers.models.task_model import TaskModel
from keras_bert_layers.models.task_models import Classifier, Embedder, Tagger
from keras_bert_layers.models.training_batches import taken
from keras_bert_layers.tasks.options import SHAPES_MODEL, Need
from keras_bert_layers.workflows.multitask.branches import with_paths
from keras_bert_layers.workflows.multitask.heads import heads_for
from keras_bert_layers.workflows.multitask.learning import is_labelled, own_rows, weights_of
from keras_bert_layers.workflows.multitask.task import JointTasks, StoredTask

JOINABLE: dict[str, type[TaskModel]] = {x.TASK.name: x for x in (Classifier, Tagger, Embedder)}


@register
class MultiTask(TaskModel):
    """Several heads that answer from one pass of the tokenizer and the encoder.

    It has an output for each head, by name. Its `heads` are the models that it was given, with
    whom it shares every weight and option. A row of its training data may lack some heads' labels.

    Args:
        heads: by name, Classifiers, Taggers and Embedders of single texts, on one encoder.
        max_length: the tokens in a row or window; by default the heads' own.
        **kwargs: as for `keras.Model`, such as `name`.

    Example:
        >>> intent = kbl.Classifier(encoder, ["weather", "trains"])
        >>> slots = kbl.Tagger(encoder, ["O", "B-LOC", "I-LOC"])
        >>> [row] = kbl.predict(kbl.MultiTask({"intent": intent, "slots": slots}), "Snow in Oslo?")
        >>> list(row), list(row["slots"])
        (['intent', 'slots'], ['entities'])
    """

    TASK = JointTasks

    heads: dict[str, TaskModel]
    _loss_weights: Mapping[str, float]

    def __init__(
        self, heads: Mapping[str, TaskModel], *, max_length: int | None = None, **kwargs: Any
    ) -> None:
        if isinstance(heads, Encoder) and "tasks" in kwargs:  # as it is stored
            stored = kwargs.pop("tasks").items()
            heads = {name: JOINABLE[x["task"]](heads, **x["options"]) for name, x in stored}
        encoder = _shared_encoder(heads)
        lengths = {model.max_length for model in heads.values()}
        if len(lengths) > 1 and not max_length:
            raise InputError(
                f"These heads read {' and '.join(map(str, sorted(lengths)))} tokens. Give one "
                "max_length for all."
            )
        layers: dict[str, keras.layers.Layer] = {}
        for name, head in heads.items():
            layers |= with_paths(head.head, name)
        options = {"tasks": _described(heads), "max_length": max_length or lengths.pop()}
        with unannounced(encoder):
            super().__init__(encoder, layers, **options, **kwargs)
        set_untracked(self, heads=dict(heads), _loss_weights={})
        for name, head in heads.items():
            others = {other: model for other, model in heads.items() if other != name}
            head.add_training_check(partial(_refuse_moving_others, others))
            head.openness = head.openness.giving("long_texts")  # all must read the same tokens

    @classmethod
    def for_data(
        cls,
        encoder: Encoder,
        data: object,
        heads: Mapping[str, str | Mapping[str, object]] | None = None,
        *,
        max_length: int | None = None,
        **columns: object,
    ) -> Self:
        """Build new heads, whose labels and tags are those that some training data has.

        Args:
            encoder: the body that they share.
            data: a table with a column for each head, as `kbl.dataset` takes it; or a folder with
                `seq.in`, `seq.out` and `label`.
            heads: each head's task by its name: "classify" or "tag", or a dict of that `task` and
                the keywords of its model. By default `{"intent": "classify", "slots": "tag"}`.
            max_length: the tokens in a row or window.
            **columns: as for `kbl.dataset`, such as `text`, `labels` and `encoding`.

        Returns:
            A new MultiTask, to be compiled and then fitted to that data.

        Example:
            >>> rows = {"text": ["Snow in Oslo", "Go to Oslo"], "intent": ["weather", "trains"]}
            >>> model = kbl.MultiTask.for_data(encoder, rows | {"slots": ["O O B-LOC"] * 2})
            >>> model.heads["intent"].labels, model.heads["slots"].labels
            (['trains', 'weather'], ['O', 'B-LOC', 'I-LOC'])
        """
        return cls(heads_for(encoder, data, heads, columns), max_length=max_length)

    @property  # type: ignore[override]
    def task(self) -> JointTasks:
        """The task, with the options that the heads have now."""
        own = vars(self)
        if "task" not in own:
            raise AttributeError("task")
        if "heads" not in own:  # it is still being built
            return own["task"]
        return replace(own["task"], tasks=_described(self.heads))

    @task.setter
    def task(self, task: JointTasks) -> None:
        self.__dict__["task"] = task

    def __setattr__(self, name: str, value: object) -> None:
        for key, head in vars(self).get("heads", {}).items():
            if name != "max_length" and name in head.TASK.option_names():
                raise InputError(f"{name} is an option of a head. Set model.heads[{key!r}].{name}.")
        super().__setattr__(name, value)

    def __dir__(self) -> list[str]:
        # Keras saves whatever `dir` leads to, and a head may have an optimizer of its own.
        return [name for name in super().__dir__() if name != "heads"]

    def compile(
        self, *args: Any, loss_weights: Mapping[str, float] | None = None, **kwargs: Any
    ) -> None:
        """As for any task model. Each head has its own loss.

        Args:
            *args: the optimizer.
            loss_weights: by a head's name, what its loss is multiplied by; by default 1.
            **kwargs: `accumulate`, `dropout`, and Keras's other arguments.

        Example:
            >>> heads = {"a": kbl.Classifier(encoder, 2), "b": kbl.Classifier(encoder)}
            >>> kbl.MultiTask(heads).compile(kbl.optimizer(3e-4), loss_weights={"b": 0.5})
        """
        names = self.task.learners.keys()
        if not names:
            raise InputError("An Embedder only answers here, so no head has anything to learn.")
        weights = {} if loss_weights is None else loss_weights
        by_name = isinstance(weights, Mapping) and weights.keys() <= names
        if not (by_name and all(map(_is_weight, weights.values()))):
            raise InputError(
                f"loss_weights must give numbers from 0 up to some of {', '.join(names)}, by name, "
                f"not {loss_weights!r}."
            )
        set_untracked(self, _loss_weights={name: float(x) for name, x in weights.items()})
        super().compile(*args, **kwargs)

    def get_compile_config(self) -> dict[str, object] | None:
        config = super().get_compile_config()
        return config and config | {"loss_weights": dict(self._loss_weights)}

    def _own_objective(self) -> Objective:
        return self.task.objective(self._loss_weights)

    def get_metrics_result(self) -> dict[str, Tensor]:
        """The loss is that of all the rows so far, however their labels fell into batches."""
        logs = super().get_metrics_result()
        terms = self.training_steps.objective.terms if self.training_steps else {}
        loss = sum(term.weight * logs[f"{name}_loss"] for name, term in terms.items())
        return logs | {"loss": loss}

    def evaluate(self, *args: object, **kwargs: object) -> Tensor:
        """A head with no labels in these rows gets no entries, as a callback would trust a 0."""
        logs = super().evaluate(*args, **kwargs)
        if not (isinstance(logs, dict) and self.training_steps):
            return logs
        metrics = self.training_steps.metrics.items()
        # Times one, as a scalar that is mirrored over devices cannot be read.
        unseen = [name for name, x in metrics if name != "loss" and not float(1 * x.count)]
        return {name: value for name, value in logs.items() if name not in unseen}

    def needs(self, rows: Rows | None) -> list[Need]:
        needs = []
        for head, own in self._with_rows(rows):
            needs += head.needs(own)
        return needs

    def settle(self, rows: Rows | None) -> None:
        old = self.task
        if rows is not None:
            self.openness = replace(self.openness, settled=True)
        for head, own in self._with_rows(rows):
            head.settle(own)
        if self.task.values_of(SHAPES_MODEL) != old.values_of(SHAPES_MODEL):
            self._build_again(self.task)

    def _with_rows(self, rows: Rows | None) -> Iterator[tuple[TaskModel, Rows | None]]:
        """Yield each head that learns, with any of the rows that have its labels."""
        for name in self.task.learners:
            yield self.heads[name], None if rows is None else own_rows(rows, name)

    def take_openness_of(self, original: Self) -> None:
        super().take_openness_of(original)
        for name, head in self.heads.items():
            head.take_openness_of(original.heads[name])

    def count_as_trained(self) -> None:
        super().count_as_trained()
        for head in self.heads.values():
            head.count_as_trained()

    def start(self, batches: Iterable[Batch]) -> None:
        for name in self.task.learners:
            self.heads[name].start(_labelled_for(name, batches))

    def _before_training(self) -> None:
        super()._before_training()
        for model in self.heads.values():
            model._before_training()


def _refuse_moving_others(others: Mapping[str, TaskModel], head: TaskModel) -> None:
    """Refuse to train one head alone if that would change the encoder under the other heads."""
    moved = [name for name, other in others.items() if is_moved_by(head, other)]
    if moved:
        raise InputError(
            f"This model is one head of a MultiTask, and training it alone would change the "
            f"encoder under {', '.join(moved)}. Fit the MultiTask itself, in which a row may lack "
            "some heads' labels. Or set `model.encoder.trainable = False`, and compile again."
        )


def _is_weight(value: object) -> bool:
    return isinstance(value, Real) and 0 <= float(value) < math.inf


def _shared_encoder(heads: object) -> Encoder:
    """Return the heads' one encoder. Raises if they cannot be joined."""
    if not (isinstance(heads, Mapping) and heads):
        raise InputError('MultiTask takes a dict of task models by name, as in {"intent": model}.')
    for name, model in heads.items():
        if not (isinstance(name, str) and type(model) in JOINABLE.values()):
            raise InputError(
                f"Each head is a Classifier, a Tagger or an Embedder, under a name. {name!r} is a "
                f"{type(model).__name__}."
            )
    if len({id(model) for model in heads.values()}) < len(heads):
        raise InputError("One model is given under two names. Build a model for each head.")
    if len({id(model.encoder) for model in heads.values()}) > 1:
        raise InputError(
            "These heads are on different encoders. Load one encoder, and build each head on it."
        )
    return next(iter(heads.values())).encoder


def _described(heads: Mapping[str, TaskModel]) -> dict[str, StoredTask]:
    return {name: {"task": x.task.name, "options": x.options()} for name, x in heads.items()}


def _labelled_for(head: str, batches: Iterable[Batch]) -> Iterator[Batch]:
    """Yield the part of each batch that has a head's labels."""
    for batch in batches:
        own = Batch(batch.inputs, batch.targets[head], weights_of(batch, head))
        rows = is_labelled(own.targets).numpy()
        if rows.any():
            yield taken(own, rows)
