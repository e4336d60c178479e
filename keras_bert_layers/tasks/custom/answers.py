from collections.abc import Mapping
from typing import Any

import tensorflow as tf

from keras_bert_layers.errors import InputError
from keras_bert_layers.fitting.batching import pad_to
from keras_bert_layers.tasks.running import Runner, Tensors

OUTPUT_NAME = "output"


def signatures(options: Mapping[str, Any]) -> dict[str, tuple[str, ...]]:
    return {"serving_default": ("text",), "pairs": ("text", "text_pair")}


def answer(run: Runner, text: tf.Tensor, text_pair: tf.Tensor | None = None) -> Tensors:
    """Outputs for each token are padded to the maximum length, and `count` has the real one."""
    if "mask_positions" in run.input_names:
        raise InputError("Text gives no mask_positions. To fill masks, use kbl.Pretrainer.")
    inputs, truncated = run.tokenizer.encode(text, text_pair, run.max_length, special_tokens=False)
    outputs = run(inputs)
    for name, x in list(outputs.items()):
        if x.shape.rank > 1 and x.shape[1] is None:
            real = inputs["padding_mask"][(..., *[None] * (x.shape.rank - 2))] > 0
            outputs[name] = pad_to(tf.where(real, x, tf.zeros((), x.dtype)), (None, run.max_length))
            outputs["count"] = tf.reduce_sum(inputs["padding_mask"], axis=1)
    return outputs | {"truncated": truncated}


def decode(row: Mapping[str, Any], options: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in row.items() if name != "truncated"}
