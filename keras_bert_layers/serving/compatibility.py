"""Whether a new version of an export would break the server or the clients of the last one."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple, Self

import tensorflow as tf
from tensorflow.core.protobuf.meta_graph_pb2 import SignatureDef, TensorInfo
from tensorflow.types.experimental import ConcreteFunction

from keras_bert_layers.errors import InputError, argument
from keras_bert_layers.inference.manifest import GRAPH, MANIFEST, read_manifest, versions
from keras_bert_layers.io.places import Place
from keras_bert_layers.models.kinds import task_named
from keras_bert_layers.serving.instructions import Server
from keras_bert_layers.serving.loader import LoaderError, read_graph, signatures_of
from keras_bert_layers.tasks.abilities import breaking_changes, width_may_change
from keras_bert_layers.tasks.task import Task

Specs = Mapping[str, tf.TensorSpec]


class Signature(NamedTuple):
    inputs: Specs
    outputs: Specs

    @classmethod
    def of_function(cls, function: ConcreteFunction) -> Self:
        outputs = function.structured_outputs.items()
        specs = {name: tf.TensorSpec(x.shape, x.dtype) for name, x in outputs}
        return cls(function.structured_input_signature[1], specs)

    @classmethod
    def of_definition(cls, definition: SignatureDef) -> Self:
        return cls(_specs(definition.inputs), _specs(definition.outputs))


def refuse_to_break_clients(
    base: Place, task: Task, functions: Mapping[str, ConcreteFunction], server: Server
) -> None:
    """Refuse a new version that does more than add signatures, outputs and last labels.

    One that needs another server is refused too: the running one would fail to load it, or be slow.
    """
    whole = {number: x for number, x in versions(base).items() if (x / GRAPH).exists()}
    if not whole:
        return
    last = whole[max(whole)]
    new = {name: Signature.of_function(function) for name, function in functions.items()}
    change = next(_changes(last, task, new), None)
    if change:
        raise InputError(
            f"A server would switch to this export from {last}, and that would break its clients: "
            f"{change}. Name another folder, or give {argument('overwrite', True)} if they are "
            "ready for it."
        )
    if not (last / MANIFEST).exists():
        return
    change = _server_change(Server.of_manifest(read_manifest(last)), server)
    if change:
        raise InputError(
            f"A server that was started for {last} would switch to this export, and could fail to "
            f"load it or run it slowly: {change}. Name another folder; or give "
            f"{argument('overwrite', True)}, and start a server that suits the new version."
        )


def _server_change(old: Server, new: Server) -> str | None:
    if new.target != old.target:
        return f"the target would be {new.target}, and not {old.target}"
    if new.xla and not old.xla:
        return "the server would have to allow XLA"
    if new.has_gpu != old.has_gpu:
        return "it would be for a GPU" if new.has_gpu else "it would be for a CPU"
    further_needs = [need for need in new.needs if need not in old.needs]
    if further_needs:
        return f"the CPU would need {' and '.join(further_needs)}"
    return None


def _changes(last: Place, task: Task, new: Mapping[str, Signature]) -> Iterator[str]:
    try:
        definitions = signatures_of(read_graph(last))
    except LoaderError:  # no server has loaded it
        return
    if (last / MANIFEST).exists():
        manifest = read_manifest(last)
        yield from breaking_changes(task_named(manifest["task"], manifest["options"]), task)
    for name, definition in definitions.items():
        if name not in new:
            yield f"there would be no signature {name}"
            continue
        for change in _signature_changes(Signature.of_definition(definition), new[name], task):
            yield f"the signature {name} {change}"


def _signature_changes(old: Signature, new: Signature, task: Task) -> Iterator[str]:
    if old.inputs.keys() != new.inputs.keys():
        new_names = " and ".join(sorted(new.inputs))
        old_names = " and ".join(sorted(old.inputs))
        yield f"would take {new_names}, and not {old_names}"
        return
    if len(old.outputs) == 1 and len(new.outputs) > 1:
        yield "would give several outputs, where REST gives a lone one without its name"
    for verb, before, after in [
        ("take", old.inputs, new.inputs),
        ("give", old.outputs, new.outputs),
    ]:
        for name, spec in sorted(before.items()):
            if name not in after:
                yield f"would not give {name}"
            elif not _fits(spec, after[name], width_may_change(task, name)):
                yield f"would {verb} {name} as {_shown(after[name])}, and not {_shown(spec)}"


def _fits(old: tf.TensorSpec, new: tf.TensorSpec, any_width: bool) -> bool:
    if old.dtype != new.dtype:
        return False
    return any_width or old.shape.is_compatible_with(new.shape)


def _specs(tensors: Mapping[str, TensorInfo]) -> Specs:
    return {name: tf.TensorSpec(x.tensor_shape, x.dtype) for name, x in tensors.items()}


def _shown(spec: tf.TensorSpec) -> str:
    return f"{spec.dtype.name} of shape {spec.shape}"
