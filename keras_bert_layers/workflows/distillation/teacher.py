"""A teacher's outputs, found once and kept in the run's folder until the run ends.

`teacher/N.safetensors` has each output for the rows from N on. One with a token axis is flat.
"""

from collections.abc import Iterator

import numpy as np
import safetensors.numpy
import tensorflow as tf

from keras_bert_layers.devices.passes import Passes
from keras_bert_layers.fitting.batching import Examples
from keras_bert_layers.inference.signatures import device_of_model, runner_for
from keras_bert_layers.io.places import Place, on_disk
from keras_bert_layers.io.progress import progress
from keras_bert_layers.io.storage import new_file
from keras_bert_layers.models.surgery import on_host
from keras_bert_layers.models.task_model import TaskModel
from keras_bert_layers.tasks.task import Tensors

ROWS = 512  # in a file
PASSES = 2  # whose outputs are held at once with their padding


def record(teacher: TaskModel, examples: Examples, folder: Place, precision: str | None) -> None:
    model = on_host(teacher)
    run = runner_for(model, teacher.max_length, Passes.on(device_of_model(model), precision))

    def outputs(inputs: Tensors) -> dict[str, np.ndarray]:
        """Rows run by length, a few at a time, and lose their padding at once."""
        lengths = np.sum(inputs["padding_mask"], axis=1)
        waiting, found = np.argsort(-lengths, kind="stable"), {}
        while len(waiting):
            longest = lengths[waiting[0]]
            rows, waiting = np.split(waiting, [max(PASSES * run.slots // longest, 1)])
            group = {name: tf.gather(x[:, :longest], rows) for name, x in inputs.items()}
            for name, values in run.forward(group).items():
                for row, x in zip(rows, values.numpy(), strict=True):
                    per_token = run.outputs[name].per_token
                    found[name, row] = x[: lengths[row]].copy() if per_token else x[None]
        in_order = range(len(lengths))
        return {k: np.concatenate([found.pop((k, n)) for n in in_order]) for k in run.outputs}

    files = list(_files(examples, folder))
    batches = zip(files, examples.epoch(ROWS, None), strict=True)
    for file, (inputs, *_) in progress("Teacher", batches, unit="parts", total=len(files)):
        if not file.exists():
            with new_file(file) as scratch:
                safetensors.numpy.save_file(outputs(inputs), scratch)


def recorded(teacher: TaskModel, examples: Examples, folder: Place) -> Tensors:
    parts = [safetensors.numpy.load_file(on_disk(file)) for file in _files(examples, folder)]
    found = {}
    for name, output in teacher.task.outputs.items():
        values = tf.constant(np.concatenate([part.pop(name) for part in parts]))
        found[name] = examples.token_ids.with_values(values) if output.per_token else values
    return found


def _files(examples: Examples, folder: Place) -> Iterator[Place]:
    return (folder / f"{start}.safetensors" for start in range(0, len(examples), ROWS))
