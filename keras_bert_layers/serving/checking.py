"""Whether stock TF Serving can serve an export safely, found out without a server."""

import itertools
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from keras_bert_layers.errors import InputError
from keras_bert_layers.inference import cpu
from keras_bert_layers.inference.manifest import MANIFEST, find_export, read_manifest
from keras_bert_layers.io.places import PathLike, local_copy
from keras_bert_layers.io.storage import reading
from keras_bert_layers.serving import inspection
from keras_bert_layers.serving.instructions import XLA_FLAGS
from keras_bert_layers.serving.loader import LoaderError, Request, read_graph, try_batches
from keras_bert_layers.serving.probing import Probe
from keras_bert_layers.serving.warmup import WARMUP, read_warmup


def check(path: PathLike) -> dict[str, Any]:
    """A report on an export, or on the newest version in a folder. No `problems` is a pass."""
    export = find_export(path)
    if export is None:
        raise InputError(
            f"{path} is not an export: neither it nor its newest version has a saved_model.pb."
        )
    with local_copy(export) as folder:
        return {"export": str(export)} | _report(folder)


def _report(export: Path) -> dict[str, Any]:
    manifest = read_manifest(export)
    with reading(export / MANIFEST):
        shown = "task signatures limits precision weight_bytes target needs batch agreement"
        report = {key: manifest[key] for key in shown.split()}
        report["bytes"] = inspection.size_of(export)
        report["server_flags"] = list(XLA_FLAGS) if manifest["xla"] else []
        probes = [Probe(name, inputs, manifest) for name, inputs in manifest["signatures"].items()]

    cpu.require(manifest["needs"], export)
    problems: list[str] = []
    try:
        for problem in _problems(export, manifest, probes):
            problems.append(problem)
    except LoaderError as error:
        problems.append(f"TensorFlow's C++ loader cannot load the export: {error}.")
    return report | {"problems": problems}


def _problems(export: Path, manifest: Mapping[str, Any], probes: list[Probe]) -> Iterator[str]:
    graph = read_graph(export)
    yield from inspection.graph_problems(graph, manifest)
    yield from inspection.size_problems(export, manifest)
    unusable = list(inspection.signature_problems(graph, manifest))
    yield from unusable

    warmup: list[Request] = []
    try:
        warmup = _warmup(export, manifest["signatures"])
    except ValueError as error:
        yield f"The warm-up file, {WARMUP}, {error}."
    if unusable:
        return

    batches = [*warmup, *(batch for probe in probes for batch in probe.batches)]
    results = iter(try_batches(export, batches, xla=manifest["xla"]))
    for batch, result in zip(warmup, results, strict=False):
        if isinstance(result, LoaderError):
            yield f"The warm-up of {batch.signature} fails, so no server would load it: {result}."
    for probe in probes:
        yield from probe.problems(list(itertools.islice(results, len(probe.batches))))


def _warmup(export: Path, signatures: Mapping[str, list[str]]) -> list[Request]:
    batches = read_warmup(export / WARMUP)
    for name, inputs in batches:
        if name not in signatures or set(inputs) != set(signatures[name]):
            raise ValueError(f"has a request for {name} that fits no signature")
    if cold := [name for name in signatures if name not in dict(batches)]:
        raise ValueError(f"has no request for {' or '.join(cold)}")
    return batches
