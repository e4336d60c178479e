"""A functional model as a graph of calls, which can be changed and then run on other inputs.

Neither Keras shows a model's graph in public, so `_nodes_of` reads it by private names.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from inspect import signature
from typing import Any, NamedTuple

from keras import tree

from keras_bert_layers.backend import LEGACY, Tensor, keras
from keras_bert_layers.errors import InputError
from keras_bert_layers.layers.base import BertLayer
from keras_bert_layers.layers.joints import Converted
from keras_bert_layers.layers.sharing import identity_of


@dataclass(eq=False)
class Value:
    """A tensor of the graph. One that no call gives is an input."""

    name: str = ""
    dtype: str = "int32"
    shape: tuple[int | None, ...] = (None, None)
    call: Call | None = None

    @classmethod
    def like(cls, tensor: Tensor, name: str = "") -> Value:
        dtype = getattr(tensor.dtype, "name", tensor.dtype)
        return cls(name, dtype, tuple(tensor.shape or ()))


@dataclass(eq=False)
class Call:
    """A call of a layer or an op. Its arguments hold a `Value` for each tensor."""

    layer: Any
    args: Sequence[Any]
    kwargs: Mapping[str, Any]
    outputs: list[Value] = field(default_factory=list)

    def giving(self, *outputs: Value) -> Value:
        """Make this call the source of some values, and return the first."""
        self.outputs = list(outputs)
        for value in outputs:
            value.call = self
        return outputs[0]

    @property
    def inputs(self) -> list[Value]:
        return [x for x in tree.flatten([self.args, self.kwargs]) if isinstance(x, Value)]

    def arguments(self, kind: type[BertLayer]) -> dict[str, Any] | None:
        """Return the arguments that are not None, if this runs the `call` of that kind of layer."""
        if not isinstance(self.layer, kind) or type(self.layer).call is not kind.call:
            return None
        bound = signature(kind.call).bind(self.layer, *self.args, **self.kwargs).arguments
        return {name: x for name, x in bound.items() if name != "self" and x is not None}


def apply(layer: keras.layers.Layer, *args: object, **kwargs: object) -> Value:
    """Add a call that has one output to a graph."""
    return Call(layer, args, kwargs).giving(Value())


def calls_for(outputs: Sequence[Value]) -> list[Call]:
    """List the calls that some values need, each after those that it needs."""
    ordered: dict[Call, None] = {}
    waiting = [value.call for value in reversed(outputs) if value.call]
    while waiting:
        call = waiting[-1]
        needed = [x.call for x in call.inputs if x.call and x.call not in ordered]
        if needed:
            waiting += reversed(needed)
        else:
            ordered[waiting.pop()] = None
    return list(ordered)


def run(outputs: Sequence[Value], inputs: Mapping[Value, Tensor]) -> list[Tensor]:
    """Compute some values from the graph's inputs, which may be symbolic."""
    tensors = dict(inputs)

    def tensor_for(x: object) -> object:
        return tensors[x] if isinstance(x, Value) else x

    for call in calls_for(outputs):
        args, kwargs = tree.map_structure(tensor_for, [call.args, call.kwargs])
        results = tree.flatten(call.layer(*args, **kwargs))
        tensors.update(zip(call.outputs, results, strict=True))
    return [tensors[value] for value in outputs]


def read(model: keras.Model, inputs: Sequence[Value]) -> list[Value]:
    """Return a model's outputs, with the models inside it opened into their own calls."""
    layers = {identity_of(layer): layer for layer in _layers_in(model)}
    names = Counter(layer.name for layer in layers.values())

    def can_open(node: _Node) -> bool:
        """A model's layers must have names of their own, to join those of the outer one."""
        inner = _functional(node.layer)
        if inner is None or not _is_plain_call(node):
            return False
        return all(names[layer.name] == 1 for layer in _layers_in(inner))

    def read_graph(graph: keras.Model, given: Sequence[Value]) -> list[Value]:
        values = {id(x): value for x, value in zip(graph.inputs, given, strict=True)}

        def value_for(x: object) -> object:
            return values.get(id(x), x)

        for node in _nodes_of(graph):
            args, kwargs = tree.map_structure(value_for, [node.args, node.kwargs])
            inner = _functional(node.layer)
            passed = can_open(node) and _passed_to(inner, args[0])
            if passed:
                results = read_graph(inner, passed)
            else:
                results = [Value.like(x) for x in node.outputs]
                # A layer that a file held twice is loaded as two, which share their weights.
                Call(layers[identity_of(node.layer)], args, kwargs).giving(*results)
            values.update(zip(map(id, node.outputs), results, strict=True))
        return [values[id(x)] for x in graph.outputs]

    return read_graph(model, inputs)


class _Node(NamedTuple):
    layer: Any
    args: Sequence[Any]
    kwargs: Mapping[str, Any]
    outputs: list[Tensor]


def _nodes_of(model: keras.Model) -> Iterator[_Node]:
    """Yield a functional model's calls, in the order in which it runs them."""
    by_depth = model._nodes_by_depth
    for depth in sorted(by_depth, reverse=True):
        for node in by_depth[depth]:
            if node.is_input:
                continue
            outputs = tree.flatten(node.outputs)
            if not LEGACY:
                yield _Node(node.operation, node.arguments.args, node.arguments.kwargs, outputs)
            elif type(node.layer).__name__ in ("AddLoss", "AddMetric"):
                raise InputError(
                    "wrap cannot keep a model's own add_loss or add_metric. Call it in a layer."
                )
            else:
                yield _Node(node.layer, node.call_args, node.call_kwargs, outputs)


def _layers_in(model: keras.Model) -> Iterator[Any]:
    """Yield the layers and ops that a model calls, and those of the functional models in it."""
    for node in _nodes_of(model):
        yield node.layer
        inner = _functional(node.layer)
        if inner is not None:
            yield from _layers_in(inner)


def is_functional(model: keras.Model) -> bool:
    return _functional(model) is not None


def _functional(layer: object) -> keras.Model | None:
    """Return the graph of a model that does nothing but run it, as a Sequential does."""
    graph = getattr(layer, "_functional", layer)
    if not (isinstance(layer, keras.Model) and getattr(graph, "_nodes_by_depth", None)):
        return None
    own_call: Callable[..., object] = type(layer).call
    if not own_call.__module__.startswith(("keras.", "tf_keras.")):
        return None
    return graph


def _is_plain_call(node: _Node) -> bool:
    """Whether a model was given only its inputs, and perhaps the masks that they carry anyway."""
    if len(node.args) != 1:
        return False
    carried = {_source_of(getattr(x, "_keras_mask", None)) for x in tree.flatten(node.args)}
    for name, value in node.kwargs.items():
        given = [x for x in tree.flatten(value) if x is not None]
        if given and (name != "mask" or not carried.issuperset(map(_source_of, given))):
            return False
    return True


def _source_of(mask: Tensor) -> tuple[object, ...]:
    """Identify a mask by what it is made of. In a loaded model, Keras 3 has made each one twice."""
    history = getattr(mask, "_keras_history", None)
    kind = type(getattr(history, "operation", None)).__name__
    if history is None or kind not in ("Cast", "NotEqual"):
        return (id(mask),)
    source, *constants = history.operation._inbound_nodes[history.node_index].arguments.args
    return kind, _source_of(source), *map(repr, constants)


def _passed_to(model: keras.Model, given: object) -> list[Value] | None:
    """Return the values for a model's `inputs`, or None if Keras would first reshape any."""
    if isinstance(given, Mapping):
        structure = model.input
        keys = (
            sorted(structure) if isinstance(structure, Mapping) else [x.name for x in model.inputs]
        )
        values: list[Any] = [given.get(key) for key in keys]
    else:
        values = tree.flatten(given)
    if len(values) != len(model.inputs):
        return None
    passed = []
    for value, declared in zip(values, map(Value.like, model.inputs), strict=True):
        if not isinstance(value, Value) or len(value.shape) != len(declared.shape):
            return None
        if value.dtype == declared.dtype:
            passed.append(value)
        elif "int" in value.dtype:  # such as ids, for a Sequential that declares floats
            converted = Value("", declared.dtype, value.shape)
            passed.append(Call(Converted(declared.dtype), [value], {}).giving(converted))
        else:
            return None
    return passed
