"""Heads on one pass of the encoder. Each is a model, so that its layers keep their names."""

from collections.abc import Mapping

from keras_bert_layers.backend import Tensor, keras
from keras_bert_layers.tasks.body import Body, Layers
from keras_bert_layers.tasks.task import Task


class _Branch(Body):
    """A body whose states are an input. It notes whether its head reads more than [CLS]."""

    def __init__(self, body: Body, name: str) -> None:
        shape = (None, body.config.hidden_size)
        inputs = {"states": keras.Input(shape, dtype=body.dtype.compute_dtype, name="states")}
        inputs["padding_mask"] = keras.Input((None,), dtype="int32", name="padding_mask")
        super().__init__(body.encoder, inputs, body.new_pooler, layers_of(body.given, name))
        self.first_only = True

    def states(
        self, inputs: object = None, positions: Tensor = None, first_only: bool = False
    ) -> Tensor:
        self.first_only &= first_only
        return self.inputs["states"]


def branch_out(body: Body, tasks: Mapping[str, Task]) -> dict[str, Tensor]:
    """Build each task's head on one pass of the encoder. Returns their outputs, by name."""
    branches = {name: _Branch(body, name) for name in tasks}
    heads = {}
    for name, branch in branches.items():
        output = tasks[name].build(branch)
        heads[name] = keras.Model(branch.inputs, output, name=f"{name}_head")
        body.head |= with_paths(branch.head, name)
    first_only = all(branch.first_only for branch in branches.values())
    states = body.states(first_only=first_only)
    if first_only:
        states = keras.layers.Reshape((1, body.config.hidden_size), dtype=body.dtype)(states)
    inputs = {"states": states, "padding_mask": body.inputs["padding_mask"]}
    return {name: head(inputs) for name, head in heads.items()}


def with_paths(layers: Layers, head: str) -> dict[str, keras.layers.Layer]:
    """Return one head's layers, as the whole model names them."""
    return {f"heads/{head}/{name}": layer for name, layer in layers.items()}


def layers_of(layers: Layers, head: str) -> dict[str, keras.layers.Layer]:
    """Return one head's layers from the whole model's, as that head names them."""
    start = f"heads/{head}/"
    return {path.removeprefix(start): x for path, x in layers.items() if path.startswith(start)}
