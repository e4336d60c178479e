"""Whether stock TF Serving can serve an export safely, found out without a server."""

import itertools
import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from keras_bert_layers.errors import InputError
from keras_bert_layers.inference import cpu
from keras_bert_layers.inference.manifest import ABOUT, MANIFEST, find_export, read_manifest
from keras_bert_layers.io.places import PathLike, local_copy
from keras_bert_layers.io.storage import reading
from keras_bert_layers.serving import inspection
from keras_bert_layers.serving.instructions import server_flags
from keras_bert_layers.serving.loader import LoaderError, Request, Trial, read_graph, try_batches
from keras_bert_layers.serving.probing import Probe
from keras_bert_layers.serving.warmup import WARMUP, read_warmup

# What oneDNN's kernels for every shape, and eight requests at once, add to one large request.
# It covers the models that docs/figures.md has, under its varied load.
ALLOWANCE_MB = 500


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
        shown = "task signatures limits precision weight_bytes target needs agreement warm_up"
        report = {key: manifest[key] for key in shown.split()}
        report["bytes"] = inspection.size_of(export)
        report["server_flags"] = [*itertools.chain(*server_flags(manifest, "VERSION"))]
        answering = (item for item in manifest["signatures"].items() if item[0] != ABOUT)
        probes = [Probe(name, inputs, manifest) for name, inputs in answering]

    cpu.require(manifest["needs"], export)
    report |= {"memory_mb": None, "problems": []}
    try:
        for problem in _problems(export, manifest, probes, report):
            report["problems"].append(problem)
    except LoaderError as error:
        report["problems"].append(f"TensorFlow's C++ loader cannot load the export: {error}.")
    return report


def _problems(
    export: Path, manifest: Mapping[str, Any], probes: list[Probe], report: dict[str, Any]
) -> Iterator[str]:
    """If the export runs, its memory goes into `report`."""
    graph = read_graph(export)
    yield from inspection.graph_problems(graph, manifest)
    yield from inspection.size_problems(export, manifest)
    unusable = list(inspection.signature_problems(graph, manifest))
    yield from unusable

    warmup: list[Request] = []
    try:
        warmup = _warmup(export, manifest)
    except ValueError as error:
        yield f"The warm-up file, {WARMUP}, {error}."
    if unusable:
        return

    in_use = [probe for probe in probes if probe.signature in manifest["warm_up"]]
    stages = [
        warmup,
        [probe.large for probe in in_use or probes[:1]],
        [probe.batches[0] for probe in probes],
        [Request(ABOUT, {"text": [""]})] * (ABOUT in manifest["signatures"]),
        *(probe.batches for probe in probes),
    ]
    trial = try_batches(export, [*itertools.chain(*stages)], xla=manifest["xla"])
    report["memory_mb"] = _memory(trial, *itertools.accumulate(map(len, stages[:3])))
    results = iter(trial.results)
    warmed, _, _, about, *probed = ([*itertools.islice(results, len(stage))] for stage in stages)
    for batch, result in zip(warmup, warmed, strict=True):
        if isinstance(result, LoaderError):
            yield f"The warm-up of {batch.signature} fails, so no server would load it: {result}."
    for probe, answers in zip(probes, probed, strict=True):
        yield from probe.problems(answers)
    if any(isinstance(x, LoaderError) or json.loads(x[ABOUT][0]) != manifest for x in about):
        yield f"The signature {ABOUT} does not give what {MANIFEST} says."


def _memory(trial: Trial, warmed: int, worked: int, all_run: int) -> dict[str, int] | None:
    """The process's highest size at some stages, each given by the requests that had run."""
    if not trial.libraries_mb:
        return None
    return {
        "libraries": trial.libraries_mb,
        "warmed_up": trial.peaks_mb[warmed],
        "large_request": trial.peaks_mb[worked],
        "every_signature": trial.peaks_mb[all_run],
        "container": trial.peaks_mb[worked] + ALLOWANCE_MB,
    }


def _warmup(export: Path, manifest: Mapping[str, Any]) -> list[Request]:
    batches, signatures = read_warmup(export / WARMUP), manifest["signatures"]
    for name, inputs in batches:
        if name not in signatures or set(inputs) != set(signatures[name]):
            raise ValueError(f"has a request for {name} that fits no signature")
    if cold := [name for name in manifest["warm_up"] if name not in dict(batches)]:
        raise ValueError(f"has no request for {' or '.join(cold)}")
    return batches
