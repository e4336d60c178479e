"""Any other model: one with the standard input names, or with a Preprocessor.

Its further inputs are further columns, and its answers are its own outputs.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, ClassVar, Self

from keras_bert_layers.backend import keras, tf
from keras_bert_layers.data.schema import Schema
from keras_bert_layers.errors import InputError
from keras_bert_layers.layers.shapes import fill_padding, pad_to
from keras_bert_layers.options import option
from keras_bert_layers.tasks.inputs import (
    Column,
    columns_of,
    declared,
    further_inputs,
    preprocessors,
)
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

NEEDS_WRAP = (
    "A masked LM of your own needs its masks drawn and decoded. To train it on a corpus, predict "
    "with it or export it, use kbl.Pretrainer.wrap(model, tokenizer)."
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
        if "mask_positions" in declared(model):
            raise InputError(NEEDS_WRAP)
        further = {name: [x.dtype, list(x.shape)] for name, x in further_inputs(model).items()}
        return cls(inputs=further, tokenizes=bool(preprocessors(model)))

    def schema(self, labelled: bool) -> Schema:
        return super().schema(labelled)._replace(needs_label=False)

    def columns(self) -> dict[str, Column]:
        return columns_of(self.inputs)

    def signatures(self) -> dict[str, tuple[str, ...]]:
        if self.tokenizes:
            return {DEFAULT: tuple(self.inputs)}
        return text_or_pairs(self.pairs, self.inputs)

    def prepare(self, setup: Setup, texts: Tensors) -> Prepared:
        if self.tokenizes:  # and says itself what it cut
            return Prepared({}, None)
        return super().prepare(setup, texts)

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


def output_of(shape: tf.TensorShape) -> Output:
    """Return the axes of an output of a user's model, which declares only its shape.

    A second axis of open size runs over the tokens.
    """
    axes = [Axis.ROW] + [Axis.FEATURE] * (shape.rank - 1)
    if shape.as_list()[1:2] == [None]:
        axes[1] = Axis.TOKEN
    return Output(tuple(axes))


def task_of(model: keras.Model) -> Task:
    """Return a model's task. A bare encoder, like a model of a user's own, has the custom one."""
    task = getattr(model, "task", None)
    return task if isinstance(task, Task) else Custom.of(model)
