"""The Beam pipeline of any bulk work: split the sources, shuffle the pieces, and finish each."""

import logging
import re
import shlex
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TypeVar
from urllib.parse import urlsplit

import apache_beam as beam
from apache_beam.options.pipeline_options import PipelineOptions, SetupOptions, StandardOptions
from apache_beam.runners.direct.direct_runner import BundleBasedDirectRunner, SwitchingDirectRunner
from apache_beam.runners.portability.fn_api_runner import FnApiRunner
from apache_beam.runners.portability.portable_runner import PortableRunner
from apache_beam.runners.runner import PipelineResult, PipelineRunner, create_runner

from keras_bert_layers.errors import InputError, TrainingError, argument, spelling
from keras_bert_layers.io.places import Place, in_full, on_disk, place_of
from keras_bert_layers.io.spreading import PieceT, SourceT, Spreader, Tick, Work

log = logging.getLogger(__name__)

T = TypeVar("T")

# Beam's own default would download a program and run it.
LOCAL_RUNNER = "FnApiRunner"
# Dask keeps the partitions that a pipeline starts with, so one source would stay on one worker.
BLANKS = [()] * 1000
LOOPBACK = ("localhost", "127.0.0.1", "::1")
PINNED = ("keras", "tensorflow", "tensorflow-text")  # which decide the tokens and the answers


@dataclass(frozen=True)
class BeamSpreader(Spreader):
    """Hands work to a pipeline. `options` are Beam's, as they would be typed in a shell."""

    options: str

    def for_workers(self, places: Sequence[Place]) -> list[Place]:
        """Refuse a pipeline whose work would be lost, or done by other versions than ours."""
        runner, options = _parse(self.options)
        if not _runs_here(runner, options):
            _refuse_local_paths(places, runner)
            _require_pins(options.view_as(SetupOptions))
        return [place_of(in_full(place)) for place in places]

    def run(
        self,
        work: Work[SourceT, PieceT],
        sources: Sequence[SourceT],
        label: str,
        unit: str,
        total: int | None = None,
    ) -> None:
        # These loggers print a worker's error, and so does the command.
        for name in ("common", "worker.sdk_worker"):
            logging.getLogger(f"apache_beam.runners.{name}").addFilter(_is_below_error)
        run_pipeline(work.split, work.finish, sources, self.options, label, unit)


def _is_below_error(record: logging.LogRecord) -> bool:
    return record.levelno < logging.ERROR


def run_pipeline(
    split: Callable[[SourceT], Iterator[PieceT]],
    finish: Callable[[PieceT, Tick], None],
    sources: Sequence[SourceT],
    typed_options: str,
    label: str,
    unit: str,
) -> None:
    runner, options = _parse(typed_options)
    counter = beam.metrics.Metrics.counter("keras_bert_layers", unit)
    split_on_worker = partial(_call_with_spelling, spelling.get(), split)
    finish_on_worker = partial(_call_with_spelling, spelling.get(), finish)
    log.info("%s on Beam's %s.", label, type(runner).__name__)
    try:
        with _Pipeline(runner, options) as pipeline:
            padded = pipeline | beam.Create([*sources, *BLANKS])
            real = padded | beam.Filter(lambda source: bool(source))
            pieces = real | "Split" >> beam.FlatMap(split_on_worker)
            # Without a shuffle, whichever worker reads a file would finish all its pieces. On Dask,
            # `Reshuffle` leaves them there too.
            by_name = pieces | beam.Map(lambda piece: (piece.name, piece)) | beam.GroupByKey()
            shuffled = by_name | beam.MapTuple(lambda _, alike: next(iter(alike)))
            _ = shuffled | label >> beam.Map(finish_on_worker, counter.inc)
    except Exception as error:  # runners pass a worker's error on as text, in types of their own
        cause = f"{type(error).__name__}: {error}"
        ours = re.findall(r"InputError: (.*?)(?: \[while running .*)?$", cause, re.MULTILINE)
        if ours:
            raise InputError(ours[-1]) from error
        raise TrainingError(
            f"Beam's pipeline failed; what it had finished is kept. {cause[-2000:]}"
        ) from error


class _Pipeline(beam.Pipeline):
    """Shows the job's id as soon as the runner has taken it."""

    def run(self, test_runner_api: bool | str = "AUTO") -> PipelineResult:
        result = super().run(test_runner_api)
        job = getattr(result, "_job_id", None)  # runners with a job server keep it private
        if hasattr(result, "job_id"):
            job = result.job_id()
        if job:
            log.info("The job's id is %s. If this command dies, cancel that job.", job)
        return result


def _refuse_local_paths(places: Sequence[Place], runner: PipelineRunner) -> None:
    for place in places:
        if isinstance(place, Path):
            raise InputError(
                f"{place} is on this machine, and the workers of {type(runner).__name__} are not. "
                f"Give a URL, such as gs://...; or if they all mount it, local://{place.absolute()}"
            )


def _runs_here(runner: PipelineRunner, options: PipelineOptions) -> bool:
    """Whether the workers are processes on this machine."""
    if isinstance(runner, PortableRunner):
        runner.default_environment(options)  # which chooses LOOPBACK if the cluster is local
        return options.get_all_options()["environment_type"] == "LOOPBACK"
    if type(runner).__name__ == "DaskRunner":  # importing it would need Dask
        scheduler = options.get_all_options()["address"] or LOOPBACK[0]
        return urlsplit("//" + scheduler.rpartition("//")[2]).hostname in LOOPBACK
    return isinstance(runner, FnApiRunner | BundleBasedDirectRunner | SwitchingDirectRunner)


def _require_pins(setup: SetupOptions) -> None:
    """Refuse workers that would install this package with the newest of its dependencies."""
    packages = [Path(package).name for package in setup.extra_packages or ()]
    if not any(name.startswith("keras_bert_layers") for name in packages):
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


def _call_with_spelling(
    spell: Callable[[str, object], str], function: Callable[..., T], *arguments: object
) -> T:
    """Call a function on a worker, whose messages then name flags as the caller typed them."""
    spelling.set(spell)
    return function(*arguments)


def _parse(typed_options: str) -> tuple[PipelineRunner, PipelineOptions]:
    try:
        options = PipelineOptions(shlex.split(typed_options))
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
