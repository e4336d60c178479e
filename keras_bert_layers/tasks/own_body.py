"""A user's own model as a task sees it, when that model gives the task's outputs itself."""

from collections.abc import Callable, Mapping, Sequence

from keras_bert_layers.backend import Tensor, keras
from keras_bert_layers.errors import InputError
from keras_bert_layers.tasks.body import Layers


class OwnBody:
    """Runs a wrapped model, and checks the shapes of its outputs.

    Attributes:
        inputs: the task model's.
        head: the layers with weights that the task has added, by name. They may be there already.
    """

    def __init__(
        self,
        run: Callable[[Mapping[str, Tensor]], list[Tensor]],
        inputs: dict[str, Tensor],
        vocab_size: int,
        head: Layers | None = None,
    ) -> None:
        self.run = run
        self.inputs = inputs
        self.vocab_size = vocab_size
        self.head = dict(head or {})

    def add(self, layer: keras.layers.Layer) -> keras.layers.Layer:
        """Make a layer part of the head. Returns the one to use, which may be an earlier one."""
        return self.head.setdefault(layer.name, layer)

    def output(self, inputs: Mapping[str, Tensor], axes: Sequence[int | str], task: str) -> Tensor:
        """Return the model's one output, which must have these axes after that of the batch."""
        if "mask_positions" in inputs:
            raise InputError(f"This model takes mask_positions, and {task} has none to give it.")
        outputs = self.run(inputs)
        if len(outputs) != 1 or not has_axes(outputs[0], axes):
            raise InputError(
                f"{task[0].upper()}{task[1:]} needs one output of shape {_shown(axes)}, and this "
                f"model gives {shapes_of(outputs)}."
            )
        return outputs[0]


def has_axes(output: Tensor, axes: Sequence[int | str]) -> bool:
    """Whether an output has these sizes after that of the batch. A name stands for any size."""
    sizes = tuple(output.shape)[1:]
    if len(sizes) != len(axes):
        return False
    return all(
        isinstance(axis, str) or axis == size for axis, size in zip(axes, sizes, strict=True)
    )


def shapes_of(outputs: Sequence[Tensor]) -> str:
    return " and ".join(_shown([size or "length" for size in x.shape[1:]]) for x in outputs)


def _shown(axes: Sequence[int | str]) -> str:
    return f"({', '.join(map(str, ['batch', *axes]))})"
