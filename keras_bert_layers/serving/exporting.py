"""Writing a SavedModel that stock TF Serving can serve: raw text in, final answers out."""

import math
import os
from functools import partial
from pathlib import Path
from typing import Any

import tensorflow as tf

from keras_bert_layers.backend import keras, layers_within
from keras_bert_layers.data.table import Reading
from keras_bert_layers.errors import InputError, argument
from keras_bert_layers.inference import cpu
from keras_bert_layers.inference.manifest import FORMAT_VERSION, GRAPH, MANIFEST
from keras_bert_layers.inference.onednn import Packed
from keras_bert_layers.inference.signatures import Signatures
from keras_bert_layers.io.places import PathLike, place_of
from keras_bert_layers.io.storage import write_json
from keras_bert_layers.layers.base import BertLayer
from keras_bert_layers.models.encoder import policy
from keras_bert_layers.models.surgery import rebuild
from keras_bert_layers.models.task_model import OurModel
from keras_bert_layers.serving import targets
from keras_bert_layers.serving.batching import batched
from keras_bert_layers.serving.calibration import Source
from keras_bert_layers.serving.publishing import add_version
from keras_bert_layers.serving.samples import try_out, warmup_requests
from keras_bert_layers.serving.warmup import WARMUP, write_warmup
from keras_bert_layers.text.tokenizer import Tokenizer

MOST_CHARACTERS, MOST_RESULTS, MOST_ROWS = 100_000_000, 100_000, 100_000
READING = ("text", "text_pair", "question", "context", "encoding")


def export(
    model: keras.Model,
    base: PathLike,
    *,
    tokenizer: Tokenizer | None = None,
    max_length: int | None = None,
    max_characters: int = 1_000_000,
    max_results: int | None = None,
    precision: str = "float32",
    xla: bool = False,
    target: str | None = None,
    calibrate: Source | None = None,
    batch: int | None = None,
    pairs: bool = False,
    prompt: str | None = None,
    **reading: str | int | None,
) -> Any:
    """Write a SavedModel that TF Serving answers from raw text.

    A row that hits a limit is answered as far as the limit allows, and flagged `truncated`.

    Args:
        model: a task model, an Encoder, or a model of your own that has a PositionSegmentEmbedding,
            and either a Preprocessor or inputs named as theirs. Further inputs keep their names.
        base: the folder or URL of numbered versions. The next appears there whole or not at all.
        tokenizer: for a model of your own that carries none.
        max_length: tokens in a row or window; by default the model's.
        max_characters: how much of each text is read.
        max_results: a fixed width for lists of entities or masks, for a server that splits
            batches. By default they are as wide as the request needs, and hold them all.
        precision: "int8" is the fastest on a CPU with VNNI, and needs `calibrate`.
            "mixed_float16" or "mixed_bfloat16" computes in half precision, for GPUs.
        xla: compile the model for a few lengths. The server then needs a flag to allow it.
        target: "portable" runs on any server, and is the default. "x86" is faster, and needs an
            x86-64 CPU, as int8 does.
        calibrate: for int8, texts like those to be served: a list, a table, or a file. For pairs or
            questions, a list holds tuples of two texts. Some are kept back to compare int8 with
            float32. The manifest has the result as `agreement`, and a poor one stops the export.
        batch: run concurrent requests together, up to this many rows at a time.
        pairs: make `text` and `text_pair` the default inputs, for a model that does not say so.
        prompt: for an Embedder, the name of the prompt that the default signature uses, or "none".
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
    results_fit = max_results is None or 1 <= max_results <= MOST_RESULTS
    if not (1 <= max_characters <= MOST_CHARACTERS and results_fit):
        raise InputError(
            f"{argument('max_characters')} and {argument('max_results')} must be positive, "
            f"and at most {MOST_CHARACTERS:,} and {MOST_RESULTS:,}."
        )
    if batch is not None and not (type(batch) is int and 1 <= batch <= MOST_ROWS):
        raise InputError(
            f"{argument('batch')} must be from 1 to {MOST_ROWS:,} rows, not {batch!r}."
        )
    target, needs = targets.choose(target, precision, xla, calibrate is not None)
    columns = _calibration_reading(reading, calibrate)
    ours, floats = isinstance(model, OurModel), "float32" if precision == "int8" else precision
    if ours and policy(model.encoder).name != floats:
        model = rebuild(model, dtype=floats)
    policies = {x.dtype_policy.name for x in layers_within(model) if isinstance(x, BertLayer)}
    if target == "x86" and policies - {"float32"}:
        raise InputError("For an x86 or int8 export, build a model of your own in float32.")

    limits = max_length, max_characters, max_results
    signatures_with = partial(Signatures, model, tokenizer, *limits, pairs=pairs, prompt=prompt)
    signatures, agreement = signatures_with(), None
    signatures.task.signature_for(prompt)  # raises if the model needs a prompt and has none
    try_out(signatures, ours)
    if calibrate is not None:
        signatures, agreement = targets.quantize(signatures_with, calibrate, columns)
    elif needs or xla:
        signatures = signatures_with(xla=xla, kernels=Packed() if needs else None)
    computed = "int8" if agreement else signatures.embedding.dtype_policy.name
    if precision not in (computed, "float32"):
        raise InputError("A model of your own is exported as built: build it under that policy.")

    functions = {name: signatures[name] for name in signatures.names}
    # Only the raw variables: a Keras model would bring its optimizer, and copies of its weights
    # that the server's loader cannot find.
    root = tf.Module()
    root.weights = list({v.ref(): v for f in functions.values() for v in f.variables}.values())
    root.tables = [  # such as a StringLookup's
        value
        for layer in layers_within(model)
        for value in vars(layer).values()
        if isinstance(value, tf.saved_model.experimental.TrackableResource)
    ]
    weights = root.weights if agreement else model.weights
    if cpu.VNNI in needs:
        root.guard = targets.Int8Guard()
    if batch:
        for name in signatures.inputs:
            functions[name] = batched(functions[name], batch, signatures.task.lists)

    manifest: dict[str, Any] = {
        "format_version": FORMAT_VERSION,
        "task": signatures.task.name,
        "options": signatures.task.options(),
        "signatures": {key: list(f.structured_input_signature[1]) for key, f in functions.items()},
        "limits": {
            "max_length": signatures.run.max_length,
            "max_characters": max_characters,
            "max_results": max_results,
        },
        "precision": computed,
        "xla": xla,
        "target": target,
        "needs": needs,
        "batch": batch,
        "agreement": agreement,
        "weight_bytes": sum(math.prod(w.shape) * tf.as_dtype(w.dtype).size for w in weights),
    }

    def write(scratch: Path) -> None:
        tf.saved_model.save(root, str(scratch), functions)
        (scratch / MANIFEST).parent.mkdir()
        write_json(scratch / MANIFEST, manifest)
        write_warmup(scratch / WARMUP, warmup_requests(signatures))

    version = add_version(folder, write)
    return version if isinstance(version, Path) else str(version)


def _calibration_reading(reading: dict[str, Any], calibrate: Source | None) -> Reading:
    if unknown := [name for name in reading if name not in READING]:
        raise TypeError(f"export() got an unexpected keyword argument {unknown[0]!r}")
    given = {name: value for name, value in reading.items() if value is not None}
    if given and not isinstance(calibrate, str | os.PathLike):
        raise InputError(f"{argument(min(given))} is for a file given as {argument('calibrate')}.")
    return Reading.of(**given)
