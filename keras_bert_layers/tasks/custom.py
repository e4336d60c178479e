"""Any other model: one with the standard input names, or with a Preprocessor.

Its further inputs are further columns, and its answers are its own outputs.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, ClassVar, Self

from keras_bert_layers.backend import keras, tf
from keras_bert_layers.data.schema import Schema
from keras_bert_layers.layers.shapes import fill_padding, pad_to
from keras_bert_layers.options import option
from keras_bert_layers.tasks.inputs import Column, further_inputs, preprocessors
from keras_bert_layers.tasks.options import STORED_IF_SET
from keras_bert_layers.tasks.task import (
    DEFAULT,
    Axis,
    Output,
    Prepared,
    Setup,
    Task,
    Tensors,
    text_or_pairs,
)


@dataclass(frozen=True, kw_only=True)
class Custom(Task):
    """`inputs` has the type and shape of each input that no tokenizer gives."""

    name = "custom"
    outputs: ClassVar = {}  # each model has its own

    max_length: int | None = option(None, traits=[STORED_IF_SET])
    inputs: dict[str, Any] = option({}, traits=[STORED_IF_SET])
    tokenizes: bool = option(False, traits=[STORED_IF_SET])
    pairs: bool = option(False, traits=[STORED_IF_SET])

    @classmethod
    def of(cls, model: keras.Model) -> Self:
        further = {name: [x.dtype, list(x.shape)] for name, x in further_inputs(model).items()}
        return cls(inputs=further, tokenizes=bool(preprocessors(model)))

    def schema(self, labelled: bool) -> Schema:
        usual = self.signatures()[DEFAULT]
        optional = () if self.tokenizes or self.pairs else ("text_pair",)
        label = self.label if labelled else None
        return Schema(usual, optional, label, needs_label=False, raw=tuple(self.inputs))

    def signatures(self) -> dict[str, tuple[str, ...]]:
        if self.tokenizes:
            return {DEFAULT: tuple(self.inputs)}
        return {name: (*texts, *self.inputs) for name, texts in text_or_pairs(self.pairs).items()}

    def prepare(self, setup: Setup, texts: Tensors) -> Prepared:
        if self.tokenizes:  # and says itself what it cut
            return Prepared(texts, None)
        prepared = super().prepare(setup, texts)
        further = {name: texts[name] for name in self.inputs}
        return prepared._replace(inputs=prepared.inputs | further)

    def finish(self, setup: Setup, outputs: Tensors, prepared: Prepared) -> Tensors:
        """Pad outputs for each token to the maximum length, and give the real one as `count`."""
        if self.tokenizes:
            return outputs
        for name, output in setup.outputs.items():
            if output.per_token:
                mask = prepared.inputs["padding_mask"]
                real = fill_padding(outputs[name], mask > 0, 0)
                outputs[name] = pad_to(real, (None, setup.max_length))
                outputs["count"] = tf.reduce_sum(mask, axis=1)
        return outputs


def columns_in(task: Task) -> dict[str, Column]:
    """Return those of a model's inputs that are not texts for a tokenizer."""
    if not isinstance(task, Custom):
        return {}
    return {name: Column(dtype, tuple(shape)) for name, (dtype, shape) in task.inputs.items()}


def output_of(shape: tf.TensorShape, takes_masks: bool) -> Output:
    """Return the axes of an output of a user's model, which declares only its shape.

    A second axis of open size runs over the masks if the model takes any, and else the tokens.
    """
    axes = [Axis.ROW] + [Axis.FEATURE] * (shape.rank - 1)
    if shape.as_list()[1:2] == [None]:
        axes[1] = Axis.MASK if takes_masks else Axis.TOKEN
    return Output(tuple(axes))


def task_of(model: keras.Model) -> Task:
    """Return a model's task. A bare encoder, like a model of a user's own, has the custom one."""
    task = getattr(model, "task", None)
    return task if isinstance(task, Task) else Custom.of(model)
