"""The flags that bulk work adds to `kbl corpus` and `kbl predict`."""

import os
from argparse import Namespace
from functools import partial

from keras_bert_layers.errors import InputError
from keras_bert_layers.jobs import flags

BEAM_HELP = "run as an Apache Beam pipeline, with these pipeline options in quotes"
PARTS_HELP = (
    "--out DIR/, with the slash, writes parts that the same command again resumes. "
    "--overwrite replaces any that are there."
)
FORMATS = ("jsonl", "csv", "parquet", "npy")


def add_commands(commands: flags.Commands) -> None:
    flags.TAKING_FLAGS.add("--beam")

    commands.parser("corpus").add_argument("--beam", metavar="OPTIONS", help=BEAM_HELP)
    commands.wrap("corpus", _run_corpus)

    parts = commands.parser("predict").add_argument_group("answers in parts", PARTS_HELP)
    parts.add_argument("--format", choices=FORMATS, help="of the parts (jsonl)")
    parts.add_argument("--beam", metavar="OPTIONS", help=BEAM_HELP)
    commands.wrap("predict", _run_predict)


def _run_corpus(run_in_core: flags.Run, args: Namespace) -> flags.Result:
    from keras_bert_layers.workflows.bulk.beam import spreader_for

    args.spreader = spreader_for(args.beam)
    del args.beam
    return run_in_core(args)


def _run_predict(run_in_core: flags.Run, args: Namespace) -> flags.Result:
    if _names_folder(args.out):
        return _predict_in_parts(args)
    for flag, value in {"--format": args.format, "--beam": args.beam}.items():
        if value is not None:
            raise InputError(f"{flag} goes with --out DIR/, with the slash, which writes parts.")
    from keras_bert_layers.jobs.results import UnknownSuffix

    try:
        return run_in_core(args)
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

    if not args.input:
        raise InputError("--out DIR/ goes with --input.")
    if args.texts:
        raise InputError("Give texts or --input, not both.")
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
