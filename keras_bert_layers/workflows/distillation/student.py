"""The student: a copy of the teacher with fewer blocks, or its head on another encoder."""

from dataclasses import replace
from typing import Any

import numpy as np

from keras_bert_layers.backend import ops
from keras_bert_layers.errors import InputError, argument
from keras_bert_layers.layers.base import blank_weights
from keras_bert_layers.models.encoder import Encoder
from keras_bert_layers.models.task_model import TaskModel, all_weights


def spaced_blocks(encoder: Encoder, count: int) -> list[int]:
    """The numbers of some evenly spaced blocks, of which the last is the encoder's last.

    Where the first block has no norm of its own, it is kept too, as no other can take its place.
    """
    total = encoder.config.num_layers
    if not 0 < count < total:
        raise InputError(f"{argument('layers')} must be positive and below the teacher's {total}.")
    if encoder.blocks[0].input_norm:
        return [(n + 1) * total // count - 1 for n in range(count)]
    return np.linspace(0, total - 1, count).round().astype(int).tolist()


def with_fewer_blocks(model: TaskModel, count: int, **options: Any) -> TaskModel:
    """A copy that has only the `spaced_blocks`."""
    old, sources = model.encoder, all_weights(model)
    numbers = spaced_blocks(old, count)
    wide = tuple(n for n in range(count) if not old.config.has_window(numbers[n]))
    with blank_weights():
        config = replace(old.config, num_layers=count, global_blocks=old.config.window and wide)
        encoder = Encoder(config, old.tokenizer, pooler=old.pooler is not None)
        new = type(model)(encoder, **model.options() | options)
    new.count_as_trained()
    kept = {f"block_{n}": old.blocks[number].name for n, number in enumerate(numbers)}
    for path, variable in all_weights(new).items():
        layer, slash, rest = path.partition("/")
        layer = old.blocks[-1].name if rest.startswith("final_norm") else kept.get(layer, layer)
        variable.assign(ops.convert_to_numpy(sources[layer + slash + rest]))
    return new
