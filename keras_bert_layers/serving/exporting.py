"""Writing a SavedModel that stock TF Serving can serve: raw text in, final answers out."""

import inspect
import json
import math
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import tensorflow as tf
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel
from tensorflow.types.experimental import ConcreteFunction

from keras_bert_layers.backend import HOST, keras, layers_within, variables_of
from keras_bert_layers.data.table import Reading
from keras_bert_layers.devices.exactness import exact_float32
from keras_bert_layers.devices.passes import Passes
from keras_bert_layers.errors import InputError, UnknownArgument, argument, refuse_unknown
from keras_bert_layers.inference.fusing import Fusable
from keras_bert_layers.inference.manifest import (
    ABOUT,
    FORMAT_VERSION,
    GRAPH,
    MANIFEST,
    Limits,
    Manifest,
    MeasuredAgreement,
)
from keras_bert_layers.inference.packed import Packed
from keras_bert_layers.inference.requests import checked
from keras_bert_layers.inference.signatures import Signatures, can_compile
from keras_bert_layers.io.places import PathLike, place_of
from keras_bert_layers.io.storage import write_json
from keras_bert_layers.layers.base import BertLayer
from keras_bert_layers.models.encoder import policy
from keras_bert_layers.models.fingerprint import origin_of
from keras_bert_layers.models.given_labels import with_labels
from keras_bert_layers.models.precision import all_in_float32
from keras_bert_layers.models.rebuilding_heads import with_dimensions
from keras_bert_layers.models.surgery import on_host, rebuild
from keras_bert_layers.models.task_model import OurModel, is_ours
from keras_bert_layers.models.wrapping.wrapped import is_wrapped
from keras_bert_layers.serving import targets
from keras_bert_layers.serving.calibration import CalibrationData
from keras_bert_layers.serving.compatibility import refuse_to_break_clients
from keras_bert_layers.serving.examples import EXAMPLES, as_examples, taking_examples
from keras_bert_layers.serving.inspection import nodes_of
from keras_bert_layers.serving.instructions import (
    BATCHING,
    BATCHING_PARAMETERS,
    Server,
    add_batching_parameters,
)
from keras_bert_layers.serving.loader import Request
from keras_bert_layers.serving.narrowing import half_agreement, narrowed
from keras_bert_layers.serving.options import in_place_of_batch
from keras_bert_layers.serving.publishing import add_version
from keras_bert_layers.serving.samples import sample_requests, shape_requests, try_out
from keras_bert_layers.serving.warmup import WARMUP, write_warmup
from keras_bert_layers.tasks.abilities import signature_for
from keras_bert_layers.tasks.reply_size import MOST_CELLS, MOST_JOINED_CELLS
from keras_bert_layers.tasks.task import DEFAULT
from keras_bert_layers.text.tokenizer import Tokenizer

MOST_CHARACTERS = 100_000_000
MOST_RESULTS = 100_000
READING = ("text", "text_pair", "question", "context", "encoding")

Functions = dict[str, ConcreteFunction]  # by the names of their signatures


def export(
    model: keras.Model,
    base: PathLike,
    *,
    tokenizer: Tokenizer | None = None,
    max_length: int | None = None,
    max_characters: int = 1_000_000,
    max_results: int | None = None,
    precision: str | None = None,
    xla: bool | None = None,
    target: str | None = None,
    calibrate: CalibrationData | None = None,
    pairs: bool = False,
    prompt: str | None = None,
    dimensions: int | None = None,
    labels: PathLike | Sequence[str] | Mapping[str, str] | None = None,
    kind: str | None = None,
    examples: bool = False,
    warm_up: Sequence[str] | None = None,
    overwrite: bool = False,
    **reading: str | int | None,
) -> Any:
    """Write a SavedModel that TF Serving answers from raw text.

    A row that hits a limit is answered as far as the limit allows, and flagged `truncated`. One
    whose text the vocabulary mostly lacks is flagged `unreadable`.

    Args:
        model: a task model, an Encoder, or a model of your own that has a PositionSegmentEmbedding,
            and either a Preprocessor or inputs named as theirs. Further inputs keep their names.
        base: the folder or URL of numbered versions. The next appears there whole or not at all.
        tokenizer: for a model of your own that carries none.
        max_length: tokens in a row or window; by default the model's.
        max_characters: how much of each text is read.
        max_results: a fixed width for lists of entities or masks, for a server that splits
            batches. By default they are as wide as the request needs, and hold them all.
        precision: by default "float32"; or for the target "gpu", "mixed_float16", and for a
            pre-norm model such as ModernBERT "mixed_bfloat16". The target "x86" takes
            "mixed_bfloat16" too. "int8" needs `calibrate` and a CPU with VNNI, and "int8_bfloat16"
            also runs its attention in bfloat16.
        xla: compile the model for a few shapes, all of which a server warms up. By default that is
            done for the target "gpu", unless the model itself takes strings.
        target: "portable" runs on any server, and is the default. "gpu" has wide, compiled passes
            in half precision. "x86" is the fastest on an x86-64 CPU, and int8 implies it.
        calibrate: texts like those to be served: a list, a table, or a file. For pairs or
            questions, a list holds tuples of two texts. int8 calibrates on some, and the rest
            compare it with float32. Half precision is compared on them all, or else on built-in
            texts. The manifest has the result as `agreement`, and a poor one stops the export.
        pairs: make `text` and `text_pair` the default inputs, for a model that does not say so.
        prompt: for an Embedder, the name of the prompt that the default signature uses, or "none".
        dimensions: for an Embedder, cut its vectors to so many values. Those of length 1 stay so.
        labels: for an Embedder, a file or a list of names. It is then exported as a Classifier
            that has had no training.
        kind: "multi-label", if that one may give a text several labels.
        examples: add the signature `examples`, which takes serialized `tf.train.Example`s.
        warm_up: all the signatures that a server runs as it loads. On a CPU, each one that is run
            packs the weights for itself. So if none is named, that is only `serving_default`.
        overwrite: add the version even if it would break the last one's clients or server, as
            another task, other labels or another target would. No version is ever deleted.
        **reading: for a file of texts, its `encoding`, and the name or number of the column of
            `text`, `text_pair`, `question` or `context`. By default they are inferred.

    Returns:
        The new version's folder: a `Path`, or for a URL a string.

    Example:
        >>> version = kbl.export(kbl.Embedder(encoder), "saved_models/vectors")
        >>> version.name, list(kbl.predict(version, "Good tea.")[0])
        ('1', ['embedding'])
    """
    folder = place_of(base)
    if (folder / GRAPH).exists():
        raise InputError(f"{base} is one version of an export; name the folder above it.")
    _check_limits(max_characters, max_results)
    chosen = targets.choose(model, target, precision, xla, calibrate is not None)
    columns = _calibration_reading(reading, calibrate)
    model = with_labels(with_dimensions(model, dimensions), labels, kind)
    origin = origin_of(model)
    model = _to_export(model, chosen)

    # The model in float32, which every other form must agree with.
    signatures_with = partial(
        Signatures,
        model,
        tokenizer,
        max_length,
        max_characters,
        max_results,
        pairs=pairs,
        prompt=prompt,
        max_cells=MOST_JOINED_CELLS if chosen.name == "gpu" else MOST_CELLS,
    )

    def check_clients() -> None:
        if not overwrite:
            refuse_to_break_clients(folder, exact.task, served, server)

    # A wrapped model is not copied, as a user's layers may hold what their configs lack.
    with all_in_float32(model) if is_wrapped(model) else nullcontext():
        exact = signatures_with(
            passes=Passes(precision="float32" if chosen.passes.precision else None)
        )
        signature_for(exact.task, prompt)  # raises if the model needs a prompt and has none
        if xla and not can_compile(model):
            raise InputError(
                f"XLA cannot run a model's strings; leave out {argument('xla', True)}."
            )
        computed = _precision_of(chosen, exact)
        compiled = chosen.passes.compiled and can_compile(model)
        server = Server(chosen.name, computed, compiled, chosen.needs)
        warmed = _warmed(warm_up or (), _signature_names(exact, examples), server.has_gpu)
        served = _functions(exact, examples) | {ABOUT: _about({})}
        check_clients()
        with exact_float32():
            try_out(exact, is_ours(model))
            signatures, agreement = _for_target(signatures_with, exact, chosen, calibrate, columns)

        functions = _functions(signatures, examples)

    root = _root(model, signatures, functions, chosen)
    inputs = {name: list(f.structured_input_signature[1]) for name, f in functions.items()}
    manifest = Manifest(
        format_version=FORMAT_VERSION,
        task=signatures.task.name,
        options=signatures.task.options(),
        signatures=inputs | {ABOUT: ["text"]},
        limits=_limits(signatures, max_characters),
        precision=computed,
        xla=signatures.run.passes.compiled,
        target=chosen.name,
        needs=chosen.needs,
        agreement=agreement,
        weight_bytes=_bytes_of(root.weights if chosen.is_narrow else variables_of(model)),
        warm_up=warmed,
        provenance=origin,
    )
    functions[ABOUT] = _about(manifest)
    warm_ups = _warm_up_requests(exact, signatures, warmed)

    def write(scratch: Path) -> None:
        _write(scratch, root, functions, manifest, warm_ups)
        check_clients()  # another export may have added a version meanwhile
        if chosen.name == "gpu":
            add_batching_parameters(folder)

    version = add_version(folder, write)
    if isinstance(version, Path):
        return version
    return version.text


def _check_limits(max_characters: int, max_results: int | None) -> None:
    results_fit = max_results is None or 1 <= max_results <= MOST_RESULTS
    if not (1 <= max_characters <= MOST_CHARACTERS and results_fit):
        raise InputError(
            f"{argument('max_characters')} and {argument('max_results')} must be positive, "
            f"and at most {MOST_CHARACTERS:,} and {MOST_RESULTS:,}."
        )


def _calibration_reading(
    reading: Mapping[str, str | int | None], calibrate: CalibrationData | None
) -> Reading:
    """Check the keywords that say how to read a file of calibration texts."""
    if "batch" in reading:
        raise UnknownArgument(in_place_of_batch())
    named = [name for name in inspect.signature(export).parameters if name != "reading"]
    refuse_unknown(reading, [*named, *READING], "kbl.export")
    given = {name: value for name, value in reading.items() if value is not None}
    if given and not isinstance(calibrate, str | os.PathLike):
        raise InputError(f"{argument(min(given))} is for a file given as {argument('calibrate')}.")
    return Reading.of(**given)


def _to_export(model: keras.Model, target: targets.Target) -> keras.Model:
    """Put a model on the host. One of ours is also put in float32, with any adapter merged."""
    model = on_host(model)
    if is_ours(model):
        if policy(model.encoder).name != "float32" or model.encoder.has_lora:
            return rebuild(model, dtype="float32")
        return model
    policies = {x.dtype_policy.name for x in layers_within(model) if isinstance(x, BertLayer)}
    if target.needs and policies - {"float32"} and not is_wrapped(model):
        raise InputError("For an x86 or int8 export, build a model of your own in float32.")
    return model


def _precision_of(target: targets.Target, exact: Signatures) -> str:
    """Name the precision that the export will compute in."""
    if target.needs:
        return targets.x86_precision(target.needs)
    return target.passes.precision or exact.embedding.dtype_policy.name


def _signature_names(signatures: Signatures, examples: bool) -> list[str]:
    """List the model's own signatures, and then those that an export adds."""
    added = [ABOUT]
    if examples:
        added.append(EXAMPLES)
    for name in added:
        if name in signatures.names:
            raise InputError(
                f"An export has a signature {name}, so rename the prompt of that name."
            )
    return [*signatures.names, *added]


def _for_target(
    signatures_with: Callable[..., Signatures],
    exact: Signatures,
    target: targets.Target,
    calibrate: CalibrationData | None,
    columns: Reading,
) -> tuple[Signatures, MeasuredAgreement | None]:
    """Return the signatures to save, and unless they are in float32, how they agree with it."""
    if target.is_narrow:
        kernels, agreement = narrowed(signatures_with, exact, target.needs, calibrate, columns)
        return signatures_with(kernels=kernels), agreement
    if target.needs:
        return signatures_with(kernels=Packed()), None
    if target.passes == exact.run.passes and isinstance(exact.run.model, OurModel):
        return exact, None
    fusable = Fusable(rounded=target.name != "gpu")
    signatures = signatures_with(passes=target.passes, kernels=fusable)
    if target.passes.precision in (None, "float32"):
        return signatures, None
    return signatures, half_agreement(signatures, exact, calibrate, columns)


def _functions(signatures: Signatures, examples: bool) -> Functions:
    functions = {name: signatures[name] for name in signatures.names}
    if examples:
        functions[EXAMPLES] = taking_examples(functions[DEFAULT])
    return functions


def _root(
    model: keras.Model, signatures: Signatures, functions: Functions, target: targets.Target
) -> tf.Module:
    """Collect what the functions read, as the object to save.

    It holds only the raw variables. A Keras model would bring its optimizer, and copies of its
    weights that the server's loader cannot find.
    """
    variables: dict[object, tf.Variable] = {}
    for function in (signatures.run, *functions.values()):
        variables |= {variable.ref(): variable for variable in function.variables}
    resource = tf.saved_model.experimental.TrackableResource  # such as a StringLookup's table
    # A layer that has been adapted also keeps a table of counts, which no answer reads.
    used = {id(x) for function in functions.values() for x in function.captured_inputs}
    tables = []
    for layer in layers_within(model):
        tables += [value for value in vars(layer).values() if isinstance(value, resource)]

    root = tf.Module()
    root.weights = list(variables.values())
    root.tables = [table for table in tables if id(table.resource_handle) in used]
    if target.is_narrow:
        root.guard = targets.Guard(target.needs)
    return root


def _limits(signatures: Signatures, max_characters: int) -> Limits:
    limits = Limits(
        max_length=signatures.run.max_length,
        max_characters=max_characters,
        max_results=signatures.setup.max_results,
    )
    if signatures.task.lists:
        limits["max_cells"] = signatures.setup.max_cells
    return limits


def _bytes_of(weights: Sequence[tf.Variable]) -> int:
    return sum(math.prod(weight.shape) * tf.as_dtype(weight.dtype).size for weight in weights)


def _warmed(asked: Sequence[str], names: list[str], for_gpus: bool) -> list[str]:
    """Choose the signatures that a server runs as it loads."""
    if not asked:
        return names if for_gpus else [DEFAULT]
    if isinstance(asked, str):
        asked = [asked]
    if EXAMPLES in asked and EXAMPLES not in names:
        raise InputError(f"{argument('warm_up', EXAMPLES)} needs {argument('examples', True)}.")
    for name in asked:
        if name not in names:
            raise InputError(
                f"{argument('warm_up', name)} is none of this export's signatures: "
                f"{', '.join(names)}."
            )
    return list(dict.fromkeys(asked))


def _warm_up_requests(exact: Signatures, saved: Signatures, warmed: list[str]) -> list[Request]:
    """Make a request for each compiled shape, and then one for each signature to warm up."""
    inputs = sample_requests(exact)
    inputs[ABOUT] = {"text": [""]}
    if EXAMPLES in warmed and EXAMPLES not in inputs:
        inputs[EXAMPLES] = as_examples(inputs[DEFAULT])
    requests = [Request("tokens", request) for request in shape_requests(saved)]
    return requests + [Request(name, inputs[name]) for name in warmed]


def _about(manifest: Mapping[str, object]) -> ConcreteFunction:
    """Make a signature that gives the manifest for each row. REST cannot call one with no input."""
    content = json.dumps(manifest)
    specs = {"text": tf.TensorSpec((None,), tf.string, "text")}

    def answer(**given: tf.Tensor) -> dict[str, tf.Tensor]:
        return {ABOUT: tf.fill(tf.shape(checked(given, specs)["text"]), content)}

    return tf.function(answer, autograph=False).get_concrete_function(**specs)


def _write(
    folder: Path, root: tf.Module, functions: Functions, manifest: Manifest, warm_ups: list[Request]
) -> None:
    tf.saved_model.save(root, str(folder), functions)
    _slim(folder / GRAPH, functions)
    (folder / MANIFEST).parent.mkdir()
    write_json(folder / MANIFEST, manifest)
    write_warmup(folder / WARMUP, warm_ups)
    if manifest["target"] == "gpu":
        (folder / BATCHING).write_text(BATCHING_PARAMETERS, "utf-8")


def _slim(graph: Path, functions: Functions) -> None:
    """Rewrite a saved graph so that it suits any server, and takes less of its memory.

    Equal signatures come to name the same tensors, as a session packs the weights for each set
    that it runs. And nodes lose their recorded shapes, which a server copies but infers anew.
    No node stays tied to an accelerator or a worker, as the reads of a TPU's variables are.
    """
    saved = SavedModel.FromString(graph.read_bytes())
    [served] = saved.meta_graphs
    for node in nodes_of(served):
        node.device = HOST if "CPU" in node.device else ""
        if "_output_shapes" in node.attr and node.op not in ("Placeholder", "VarHandleOp"):
            del node.attr["_output_shapes"]
    defined = served.signature_def
    for name, function in functions.items():
        first = next(key for key, other in functions.items() if other is function)
        if first != name:
            defined[name].CopyFrom(defined[first])
    graph.write_bytes(saved.SerializeToString())
