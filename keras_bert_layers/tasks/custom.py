"""Any other model: one with the standard input names, or with a Preprocessor.

Its further inputs are further columns, and its answers are its own outputs.
"""

from __future__ import annotations

from typing import Any

from keras_bert_layers.backend import keras, tf
from keras_bert_layers.errors import InputError
from keras_bert_layers.layers.shapes import fill_padding, pad_to
from keras_bert_layers.tasks import spec
from keras_bert_layers.tasks.inputs import further_inputs, preprocessors
from keras_bert_layers.tasks.spec import Axis, Options, Output, Run, Tensors


def output_of(shape: tf.TensorShape, takes_masks: bool) -> Output:
    """Keras lets a user's model declare only that an axis varies, by leaving its size None.

    The second can vary only with the inputs: with the masks if it takes any, else the tokens.
    """
    axes = [Axis.ROW, *[Axis.FEATURE] * (shape.rank - 1)]
    if shape.as_list()[1:2] == [None]:
        axes[1] = Axis.MASK if takes_masks else Axis.TOKEN
    return Output(tuple(axes))


def options_of(model: keras.Model) -> dict[str, Any]:
    """All that an export records of such a model. With only the standard inputs, nothing."""
    further = {name: [c.dtype, list(c.shape)] for name, c in further_inputs(model).items()}
    return {"inputs": further, "tokenizes": bool(preprocessors(model))} if further else {}


def _signatures(options: Options) -> dict[str, tuple[str, ...]]:
    further = tuple(options.get("inputs", ()))
    if options.get("tokenizes"):
        return {"serving_default": further}
    return {name: (*texts, *further) for name, texts in spec.text_or_pairs(options).items()}


def _answer(run: Run[keras.Model], **given: tf.Tensor) -> Tensors:
    """Outputs for each token are padded to the maximum length, and `count` has the real one."""
    if "token_ids" not in run.input_names:
        return run(given)
    if "mask_positions" in run.input_names:
        raise InputError("Text gives no mask_positions. To fill masks, use kbl.Pretrainer.")
    texts = given.pop("text"), given.pop("text_pair", None)
    inputs, truncated = run.tokenizer.encode(*texts, run.max_length, special_tokens=False)
    outputs, mask = run(inputs | given), inputs["padding_mask"]
    for name, output in run.outputs.items():
        if output.per_token:
            outputs[name] = pad_to(fill_padding(outputs[name], mask > 0, 0), (None, run.max_length))
            outputs["count"] = tf.reduce_sum(mask, axis=1)
    return outputs | {"truncated": truncated}


TASK = spec.Task(
    model=keras.Model,
    outputs={},  # each model has its own
    signatures=_signatures,
    answer=_answer,
    decode=lambda row, options: {name: x for name, x in row.items() if name != "truncated"},
)
