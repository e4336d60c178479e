"""The student: a copy of the teacher with fewer blocks, or its head on another encoder."""

from dataclasses import replace

import numpy as np

from keras_bert_layers.backend import ops
from keras_bert_layers.errors import InputError, argument
from keras_bert_layers.layers.base import blank_weights
from keras_bert_layers.models.encoder import Encoder
from keras_bert_layers.models.settling import lower_case_if_uncased
from keras_bert_layers.models.task_model import TaskModel, all_weights
from keras_bert_layers.tasks.task import Task


def spaced_blocks(encoder: Encoder, count: int) -> list[int]:
    """Return the numbers of some evenly spaced blocks, of which the last is the encoder's last.

    Where the first block has no norm of its own, it is kept too, as no other can take its place.
    """
    total = encoder.config.num_layers
    if not 0 < count < total:
        raise InputError(f"{argument('layers')} must be positive and below the teacher's {total}.")
    if encoder.blocks[0].input_norm:
        return [(n + 1) * total // count - 1 for n in range(count)]
    return np.linspace(0, total - 1, count).round().astype(int).tolist()


def with_fewer_blocks(model: TaskModel, count: int, **options: object) -> TaskModel:
    """Return a copy of a model that has only its `spaced_blocks`."""
    old = model.encoder
    numbers = spaced_blocks(old, count)
    global_blocks = None
    if old.config.window:
        global_blocks = tuple(n for n in range(count) if not old.config.has_window(numbers[n]))
    with blank_weights():
        config = replace(old.config, num_layers=count, global_blocks=global_blocks)
        encoder = Encoder(config, old.tokenizer, pooler=old.pooler is not None)
        new = type(model)(encoder, **model.options() | options)
    new.count_as_trained()

    sources = all_weights(model)
    old_names = {f"block_{n}": old.blocks[number].name for n, number in enumerate(numbers)}
    for path, variable in all_weights(new).items():
        layer, slash, rest = path.partition("/")
        if rest.startswith("final_norm"):
            layer = old.blocks[-1].name
        else:
            layer = old_names.get(layer, layer)
        variable.assign(ops.convert_to_numpy(sources[layer + slash + rest]))
    return new


def on_encoder(teacher: TaskModel, task: Task, encoder: Encoder) -> TaskModel:
    """Return a model of the teacher's kind on another encoder, with a new head for this task."""
    if encoder.tokenizer is None:
        raise InputError(f"{encoder.source} has no vocabulary.")
    if teacher.task.outputs_per_token and not teacher.tokenizer.lowercase:
        encoder.open_casing = False
    lower_case_if_uncased(encoder)
    tokenizer = encoder.tokenizer.replace(max_length=teacher.tokenizer.max_length)
    if teacher.task.outputs_per_token and tokenizer != teacher.tokenizer:
        raise InputError(
            f"A {type(teacher).__name__} teaches token by token, and {encoder.source} has another "
            f"tokenizer than the teacher. Name one with the same, or use {argument('layers')}."
        )
    return type(teacher)(encoder, **task.options())
