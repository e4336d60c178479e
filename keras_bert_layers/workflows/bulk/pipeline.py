"""The Beam pipeline of any bulk work: split the sources, shuffle the pieces, and finish each."""

import logging
import re
import shlex
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import apache_beam as beam
from apache_beam.options.pipeline_options import PipelineOptions, SetupOptions, StandardOptions
from apache_beam.runners.direct.direct_runner import BundleBasedDirectRunner, SwitchingDirectRunner
from apache_beam.runners.portability.fn_api_runner import FnApiRunner
from apache_beam.runners.portability.portable_runner import PortableRunner
from apache_beam.runners.runner import create_runner

from keras_bert_layers.errors import InputError, TrainingError, argument, spelling
from keras_bert_layers.io.places import Place, on_disk

log = logging.getLogger(__name__)

# Beam's own default would download a program and run it.
LOCAL_RUNNER = "FnApiRunner"
# Dask keeps the partitions that a pipeline starts with, so one source would stay on one worker.
BLANKS = [()] * 1000
LOOPBACK = ("localhost", "127.0.0.1", "::1")
PINNED = ("keras", "tensorflow", "tensorflow-text")  # which decide the tokens and the answers


def check_pipeline(given: str, places: Sequence[Place]) -> None:
    """Refuse a pipeline whose work would be lost, or done by other versions than this machine's."""
    runner, options = _parsed(given)
    if _runs_here(runner, options):
        return
    for place in places:
        if isinstance(place, Path):
            raise InputError(
                f"{place} is on this machine, and the workers of {type(runner).__name__} are not. "
                f"Give a URL, such as gs://...; or if they all mount it, local://{place.absolute()}"
            )
    _require_pins(options.view_as(SetupOptions))


def run_pipeline(
    split: Callable[[Any], Iterator[Any]],
    finish: Callable[[Any, Any], None],
    sources: Sequence[Any],
    given: str,
    label: str,
    unit: str,
) -> None:
    runner, options = _parsed(given)
    counter = beam.metrics.Metrics.counter("keras_bert_layers", unit)
    pieces_of, finished = (partial(_spelled, spelling.get(), x) for x in (split, finish))
    log.info("%s on Beam's %s.", label, type(runner).__name__)
    try:
        with _Pipeline(runner, options) as pipeline:
            every = pipeline | beam.Create([*sources, *BLANKS]) | beam.Filter(lambda x: bool(x))
            pieces = every | "Split" >> beam.FlatMap(pieces_of)
            # Without a shuffle, whichever worker reads a file would finish all its pieces. On Dask,
            # `Reshuffle` leaves them there too.
            by_name = pieces | beam.Map(lambda piece: (piece.name, piece)) | beam.GroupByKey()
            shuffled = by_name | beam.MapTuple(lambda _, alike: next(iter(alike)))
            _ = shuffled | label >> beam.Map(finished, counter.inc)
    except Exception as error:  # runners pass a worker's error on as text, in types of their own
        cause = f"{type(error).__name__}: {error}"
        if ours := re.findall(r"InputError: (.*?)(?: \[while running .*)?$", cause, re.MULTILINE):
            raise InputError(ours[-1]) from error
        raise TrainingError(
            f"Beam's pipeline failed; what it had finished is kept. {cause[-2000:]}"
        ) from error


class _Pipeline(beam.Pipeline):
    """Shows the job's id as soon as the runner has taken it."""

    def run(self, *given: Any, **more: Any) -> Any:
        result = super().run(*given, **more)
        job = getattr(result, "_job_id", None)  # runners with a job server keep it private
        if hasattr(result, "job_id"):
            job = result.job_id()
        if job:
            log.info("The job's id is %s. If this command dies, cancel that job.", job)
        return result


def _runs_here(runner: Any, options: PipelineOptions) -> bool:
    """Whether the workers are processes on this machine."""
    if isinstance(runner, PortableRunner):
        runner.default_environment(options)  # which chooses LOOPBACK if the cluster is local
        return options.get_all_options()["environment_type"] == "LOOPBACK"
    if type(runner).__name__ == "DaskRunner":  # importing it would need Dask
        scheduler = options.get_all_options()["address"] or LOOPBACK[0]
        return urlsplit("//" + scheduler.rpartition("//")[2]).hostname in LOOPBACK
    return isinstance(runner, FnApiRunner | BundleBasedDirectRunner | SwitchingDirectRunner)


def _require_pins(setup: SetupOptions) -> None:
    """Workers that install this package would take the newest of all that it needs."""
    if not any(Path(x).name.startswith("keras_bert_layers") for x in setup.extra_packages or ()):
        return
    listed = ""
    if setup.requirements_file:
        listed = on_disk(setup.requirements_file).read_text("utf-8").lower().replace("_", "-")
    pins = re.findall(r"^([\w-]+)(?:\[.*\])? *==", listed, re.MULTILINE)
    loose = [name for name in PINNED if name not in pins]
    if loose:
        raise InputError(
            f"The workers would install the newest {', '.join(loose)}, which may not be this "
            "machine's. Give Beam a requirements_file that pins them, as `pip freeze` writes it, "
            "less the line for keras-bert-layers."
        )


def _spelled(spell: Any, function: Callable[..., Any], *given: Any) -> Any:
    """Call a function on a worker, whose messages then name flags as the caller typed them."""
    spelling.set(spell)
    return function(*given)


def _parsed(given: str) -> tuple[Any, PipelineOptions]:
    try:
        options = PipelineOptions(shlex.split(given))
        runner = create_runner(options.view_as(StandardOptions).runner or LOCAL_RUNNER)
    except (ImportError, ValueError, AttributeError) as error:
        raise InputError(f"{argument('beam')} cannot be used: {error}") from error
    # Beam would drop an unknown option. Only a runner with a job server has options of its own.
    every = options.get_all_options(retain_unknown_options=True)
    unknown = every.keys() - options.get_all_options().keys()
    if unknown and not isinstance(runner, PortableRunner):
        raise InputError(f"Beam has no pipeline option {min(unknown)!r}.")
    if options.view_as(StandardOptions).no_wait_until_finish:
        raise InputError("The command writes the last file, so leave out no_wait_until_finish.")
    return runner, options
