"""The teacher: where a student's targets come from.

Usually its outputs are computed once, and kept in the run's folder until the run ends:
`teacher/N.safetensors` has each output for the rows from N on, and one with a token axis is flat.
Hidden states are too many to keep, so a teacher whose states are learned runs on each batch instead
(Jiao et al. 2020).
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import safetensors.numpy
import tensorflow as tf

from keras_bert_layers.data.rows import Rows
from keras_bert_layers.devices.passes import Passes
from keras_bert_layers.fitting.batching import Examples
from keras_bert_layers.fitting.objectives import Batch
from keras_bert_layers.inference.runner import Runner
from keras_bert_layers.inference.signatures import device_of_model, runner_for
from keras_bert_layers.io.places import Place, on_disk
from keras_bert_layers.io.progress import progress
from keras_bert_layers.io.storage import new_file
from keras_bert_layers.jobs.training import Training
from keras_bert_layers.layers.padding import Padded
from keras_bert_layers.layers.stack import observing_blocks
from keras_bert_layers.models.encoder import policy
from keras_bert_layers.models.surgery import on_host, rebuild
from keras_bert_layers.models.task_model import TaskModel
from keras_bert_layers.tasks.task import Tensors
from keras_bert_layers.workflows.distillation.files import TEACHER
from keras_bert_layers.workflows.distillation.student import spaced_blocks

ROWS = 512  # in a file
PASSES = 2  # whose outputs are held at once with their padding

States = list[tuple[tf.Tensor, Padded]]  # each block's matrix of tokens, with its layout


@contextmanager
def collecting_states() -> Iterator[States]:
    """Collect the output of each block that runs in a `with` block."""
    states: States = []
    with observing_blocks(lambda tokens, layout: states.append((tokens, layout))):
        yield states


class Teacher:
    """Gives a student its targets in one run.

    Attributes:
        blocks: for each of the student's blocks, the number of the teacher's whose states it
            learns. It is empty if the student learns from outputs alone.
    """

    def __init__(
        self, model: TaskModel, student: TaskModel, training: Training, with_states: bool
    ) -> None:
        self.model = model
        self.blocks: Sequence[int] = ()
        self._training = training
        if with_states:
            *lower, _ = spaced_blocks(model.encoder, student.encoder.config.num_layers)
            self.blocks = [*lower, -1]
            with training.scope():  # a copy where the student is, in its precision and length
                dtype = policy(student.encoder).name
                self.model = rebuild(model, options=student.options(), dtype=dtype)

    def stored_outputs(self, rows: Rows, students_examples: Examples) -> Tensors:
        """Return the outputs that a student's targets must hold, computing any that are missing."""
        if self.blocks:
            return {}
        examples = students_examples
        if not self.model.task.outputs_per_token:  # then the two may have different tokenizers
            examples = self.model.task.examples(rows, self.model.tokenizer)
        folder = self._training.folder.path / TEACHER
        precision = self._training.recipe.precision.replace("auto", "float32")
        workers = self._training.workers
        workers.on_chief(lambda: write_outputs(self.model, examples, folder, precision))
        return _read_outputs(self.model, examples, folder)

    def answer(self, batch: Batch) -> tuple[Tensors | tf.Tensor, list[tf.Tensor]]:
        """Return the outputs for a batch, and the states of the `blocks`."""
        if not self.blocks:
            return batch.targets["teacher"], []
        with collecting_states() as states:
            outputs = self.model(batch.inputs, training=False)
        outputs = tf.nest.map_structure(tf.stop_gradient, outputs)
        return outputs, [tf.stop_gradient(states[number][0]) for number in self.blocks]


def write_outputs(teacher: TaskModel, examples: Examples, folder: Place, precision: str) -> None:
    """Write the files of outputs that are not in the folder yet."""
    model = on_host(teacher)
    runner = runner_for(model, teacher.max_length, Passes.on(device_of_model(model), precision))
    files = _files(examples, folder)
    batches = zip(files, examples.epoch(ROWS, None), strict=True)
    for file, (inputs, *_) in progress("Teacher", batches, unit="parts", total=len(files)):
        if not file.exists():
            with new_file(file) as scratch:
                safetensors.numpy.save_file(_outputs(runner, inputs), scratch)


def _outputs(runner: Runner, inputs: Tensors) -> dict[str, np.ndarray]:
    """Run rows by length, a few at a time, and drop their padding at once to save memory."""
    lengths = np.sum(inputs["padding_mask"], axis=1)
    by_row: dict[str, dict[int, np.ndarray]] = {name: {} for name in runner.outputs}
    waiting = np.argsort(-lengths, kind="stable")
    while len(waiting):
        longest = lengths[waiting[0]]
        rows, waiting = np.split(waiting, [max(PASSES * runner.slots // longest, 1)])
        group = {name: tf.gather(x[:, :longest], rows) for name, x in inputs.items()}
        for name, values in runner.forward(group).items():
            for row, value in zip(rows, values.numpy(), strict=True):
                if runner.outputs[name].per_token:
                    by_row[name][row] = value[: lengths[row]].copy()
                else:
                    by_row[name][row] = value[None]
    outputs = {}
    for name, found in by_row.items():
        outputs[name] = np.concatenate([found.pop(row) for row in range(len(lengths))])
    return outputs


def _read_outputs(teacher: TaskModel, examples: Examples, folder: Place) -> Tensors:
    parts = [safetensors.numpy.load_file(on_disk(file)) for file in _files(examples, folder)]
    outputs = {}
    for name, output in teacher.task.outputs.items():
        outputs[name] = tf.constant(np.concatenate([part.pop(name) for part in parts]))
        if output.per_token:
            outputs[name] = examples.token_ids.with_values(outputs[name])
    return outputs


def _files(examples: Examples, folder: Place) -> list[Place]:
    return [folder / f"{start}.safetensors" for start in range(0, len(examples), ROWS)]
