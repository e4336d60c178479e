"""The flags that bulk work adds to `kbl corpus` and `kbl predict`."""

import os
from argparse import Namespace
from functools import partial

from keras_bert_layers.errors import InputError
from keras_bert_layers.jobs import flags
from keras_bert_layers.jobs.parser import Section

BEAM_HELP = (
    "Run as an Apache Beam pipeline, with these pipeline options in quotes. Default: run in this "
    "process."
)
FORMAT_HELP = (
    "For a bulk job: --out DIR/, with the slash, writes parts in this format, and the same command "
    "again resumes. Default: jsonl."
)
FORMATS = ("jsonl", "csv", "parquet", "npy")


def add_commands(commands: flags.Commands) -> None:
    flags.TAKING_FLAGS.add("--beam")

    commands.parser("corpus").add("--beam", BEAM_HELP, Section.SPEED, metavar="OPTIONS")
    commands.wrap("corpus", _run_corpus)

    predict = commands.parser("predict")
    predict.add("--format", FORMAT_HELP, Section.SPEED, choices=FORMATS)
    predict.add("--beam", BEAM_HELP, Section.SPEED, metavar="OPTIONS")
    predict.examples.append('kbl predict runs/reviews --input "reviews/*.csv" --out answers/')
    predict.checks.append(_check_predict)
    commands.wrap("predict", _run_predict)


def _run_corpus(run_in_core: flags.Run, args: Namespace) -> flags.Result:
    from keras_bert_layers.workflows.bulk.beam import spreader_for

    args.spreader = spreader_for(args.beam)
    del args.beam
    return run_in_core(args)


def _run_predict(run_in_core: flags.Run, args: Namespace) -> flags.Result:
    if _names_folder(args.out):
        return _predict_in_parts(args)
    return run_in_core(args)


def _check_predict(args: Namespace) -> None:
    if _names_folder(args.out):
        if not args.input:
            raise InputError("--out DIR/ goes with --input.")
        return
    for flag, value in {"--format": args.format, "--beam": args.beam}.items():
        if value is not None:
            raise InputError(f"{flag} goes with --out DIR/, with the slash, which writes parts.")
    if not args.out:
        return
    from keras_bert_layers.jobs.results import UnknownSuffix, check_suffix

    try:
        check_suffix(args.out, vectors=True)
    except UnknownSuffix as error:
        message = str(error).removesuffix(".")
        raise InputError(f"{message}; or a folder, with a slash at its end.") from error


def _names_folder(out: str | None) -> bool:
    from keras_bert_layers.io.places import place_of

    if not out:
        return False
    return out.endswith(("/", os.sep)) or place_of(out).is_dir()


def _predict_in_parts(args: Namespace) -> flags.Result:
    from keras_bert_layers.data.inputs import find_inputs
    from keras_bert_layers.data.label_names import read_labels
    from keras_bert_layers.io.places import place_of
    from keras_bert_layers.jobs.from_flags import predictor_from_flags, reading_from_flags
    from keras_bert_layers.workflows.bulk.beam import spreader_for
    from keras_bert_layers.workflows.bulk.job import name_for_workers, predict_in_parts

    out = place_of(args.out)
    inputs = find_inputs(args.input, args.encoding, out)
    spreader = spreader_for(args.beam)

    # A worker loads the model by these arguments, and may not have the file of labels.
    for_workers = Namespace(**flags.keywords(args, without=["input"]))
    for_workers.labels = args.labels and read_labels(args.labels)
    for_workers.model = name_for_workers(args.model, spreader)
    return predict_in_parts(
        partial(predictor_from_flags, for_workers),
        inputs,
        reading_from_flags(args),
        out,
        format=args.format or "jsonl",
        overwrite=args.overwrite,
        spreader=spreader,
    )
