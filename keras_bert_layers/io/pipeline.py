"""The Beam pipeline of any bulk work: split the sources, shuffle the pieces, and finish each."""

import logging
import re
import shlex
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import apache_beam as beam
from apache_beam.options.pipeline_options import PipelineOptions, StandardOptions
from apache_beam.runners.portability.portable_runner import PortableRunner
from apache_beam.runners.runner import create_runner

from keras_bert_layers.errors import InputError, TrainingError, argument, spelling

log = logging.getLogger(__name__)

# Beam's own default would download a program and run it.
LOCAL_RUNNER = "FnApiRunner"
# Dask keeps the partitions that a pipeline starts with, so one source would stay on one worker.
BLANKS = [()] * 1000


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
        with beam.Pipeline(runner, options) as pipeline:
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
    return runner, options
