"""Whether stock TF Serving can serve an export safely, found out without a server."""

import itertools
import json
from collections.abc import Iterator
from pathlib import Path

from keras_bert_layers.data.types import Report
from keras_bert_layers.errors import InputError
from keras_bert_layers.inference import cpu
from keras_bert_layers.inference.manifest import (
    ABOUT,
    MANIFEST,
    Manifest,
    find_export,
    read_manifest,
)
from keras_bert_layers.io.places import PathLike, local_copy
from keras_bert_layers.io.storage import reading
from keras_bert_layers.serving import inspection
from keras_bert_layers.serving.instructions import server_flags
from keras_bert_layers.serving.loader import (
    LoaderError,
    Outputs,
    Request,
    Trial,
    read_graph,
    try_batches,
)
from keras_bert_layers.serving.probing import Probe
from keras_bert_layers.serving.warmup import WARMUP, read_warmup

# What oneDNN's kernels for every shape, and eight requests at once, add to one large request.
# `python -m benchmarks.load` measures that.
ALLOWANCE_MB = 500

# The entries of the manifest that a report repeats.
SHOWN = (
    "task",
    "signatures",
    "limits",
    "precision",
    "weight_bytes",
    "target",
    "needs",
    "agreement",
    "warm_up",
)


def check(path: PathLike) -> Report:
    """Report on an export, or on the newest version in a folder. No `problems` is a pass."""
    export = find_export(path)
    if export is None:
        raise InputError(
            f"{path} is not an export: neither it nor its newest version has a saved_model.pb."
        )
    with local_copy(export) as folder:
        return {"export": str(export), **_report(folder)}


def _report(export: Path) -> Report:
    manifest = read_manifest(export)
    with reading(export / MANIFEST):
        entries = dict(manifest)
        report = {key: entries[key] for key in SHOWN}
        report["bytes"] = inspection.size_of(export)
        report["server_flags"] = list(itertools.chain(*server_flags(manifest, "BASE")))
        signatures = manifest["signatures"]
        probes = [Probe(name, signatures[name], manifest) for name in signatures if name != ABOUT]

    cpu.require(manifest["needs"], export)
    report["memory_mb"] = None
    problems = []
    try:
        for problem in _problems(export, manifest, probes, report):
            problems.append(problem)
    except LoaderError as error:
        problems.append(f"TensorFlow's C++ loader cannot load the export: {error}.")
    report["problems"] = problems
    return report


def _problems(
    export: Path, manifest: Manifest, probes: list[Probe], report: Report
) -> Iterator[str]:
    """Inspect an export, and then run it. If it runs, its memory goes into `report`."""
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
    if not unusable:
        yield from _running_problems(export, manifest, probes, warmup, report)


def _running_problems(
    export: Path, manifest: Manifest, probes: list[Probe], warmup: list[Request], report: Report
) -> Iterator[str]:
    in_use = [probe for probe in probes if probe.signature in manifest["warm_up"]]
    large = [probe.large for probe in in_use or probes[:1]]
    one_of_each = [probe.batches[0] for probe in probes]
    about = []
    if ABOUT in manifest["signatures"]:
        about.append(Request(ABOUT, {"text": [""]}))
    stages = [warmup, large, one_of_each, about, *(probe.batches for probe in probes)]

    trial = try_batches(export, list(itertools.chain(*stages)), xla=manifest["xla"])
    report["memory_mb"] = _memory(trial, *itertools.accumulate(map(len, stages[:3])))
    warmed, _, _, described, *probed = _by_stage(trial, stages)
    for request, result in zip(warmup, warmed, strict=True):
        if isinstance(result, LoaderError):
            yield f"The warm-up of {request.signature} fails, so no server would load it: {result}."
    for probe, answers in zip(probes, probed, strict=True):
        yield from probe.problems(answers)
    for result in described:
        if isinstance(result, LoaderError) or json.loads(result[ABOUT][0]) != manifest:
            yield f"The signature {ABOUT} does not give what {MANIFEST} says."


def _by_stage(trial: Trial, stages: list[list[Request]]) -> list[list[Outputs | LoaderError]]:
    results = iter(trial.results)
    return [list(itertools.islice(results, len(stage))) for stage in stages]


def _memory(trial: Trial, warmed: int, worked: int, all_run: int) -> dict[str, int] | None:
    """Report the process's peak memory at some stages, each given by the requests that had run."""
    if not trial.libraries_mb:
        return None
    return {
        "libraries": trial.libraries_mb,
        "warmed_up": trial.peaks_mb[warmed],
        "large_request": trial.peaks_mb[worked],
        "every_signature": trial.peaks_mb[all_run],
        "container": trial.peaks_mb[worked] + ALLOWANCE_MB,
    }


def _warmup(export: Path, manifest: Manifest) -> list[Request]:
    """Read the warm-up requests, and check them against the manifest."""
    requests = read_warmup(export / WARMUP)
    signatures = manifest["signatures"]
    for name, inputs in requests:
        if name not in signatures or set(inputs) != set(signatures[name]):
            raise ValueError(f"has a request for {name} that fits no signature")
    warmed = {request.signature for request in requests}
    cold = [name for name in manifest["warm_up"] if name not in warmed]
    if cold:
        raise ValueError(f"has no request for {' or '.join(cold)}")
    return requests
