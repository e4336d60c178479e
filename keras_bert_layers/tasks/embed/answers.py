from collections.abc import Mapping
from typing import Any

import tensorflow as tf

from keras_bert_layers.tasks.running import Runner, Tensors

OUTPUT_NAME = "embedding"


def signatures(options: Mapping[str, Any]) -> dict[str, tuple[str, ...]]:
    return {"serving_default": ("text",)}


def answer(run: Runner, text: tf.Tensor) -> Tensors:
    inputs, truncated = run.tokenizer.encode(text, None, run.max_length, special_tokens=False)
    return {"embedding": run(inputs)["output"], "truncated": truncated}


def decode(row: Mapping[str, Any], options: Mapping[str, Any]) -> dict[str, Any]:
    return {"embedding": row["embedding"]}
