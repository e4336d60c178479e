"""The commands and their flags. Nothing heavy is imported here, so that --help is quick."""

import argparse
import re
import sys
from collections.abc import Sequence
from importlib.metadata import version

from keras_bert_layers.errors import without_secrets
from keras_bert_layers.jobs import flags
from keras_bert_layers.jobs.flags import CORPUS, FORMS, LABELS, MODEL, Commands
from keras_bert_layers.jobs.recipes import FinetuneOptions, PretrainingOptions
from keras_bert_layers.models.config import EXPORT_PRECISIONS, TARGETS
from keras_bert_layers.options import Option, declared_options
from keras_bert_layers.tasks.entry import TaskEntry, fine_tuned_tasks
from keras_bert_layers.workflows.contract import add_workflow_commands

FLAG = re.compile(r"--?[A-Za-z]\S*")

FINETUNE_OPTIONS = declared_options(FinetuneOptions)
# The flags of `kbl finetune` that a task's entry may ask for.
JOB_FLAGS = FINETUNE_OPTIONS | {
    "labels": Option(help=LABELS, metavar="FILE"),
    "offsets": flags.OFFSETS,
    "split": flags.split_option("in --train (train)"),
}


def flag(keyword: str, value: object = None) -> str:
    """Spell one of the library's arguments as the command does."""
    renamed = {"column": "text"}
    name = renamed.get(keyword, keyword).replace("_", "-")
    if value is False:
        return f"--no-{name}"
    if value is None or value is True:
        return f"--{name}"
    return f"--{name} {value}"


def parse(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = build_parser()
    words = list(sys.argv[1:] if argv is None else argv)
    for name in flags.TAKING_FLAGS & set(words[:-1]):
        at = words.index(name)
        words[at : at + 2] = [f"{name}={words[at + 1]}"]
    arguments, rest = parser.parse_known_args(words)
    if arguments.command == "predict" and not any(map(FLAG.fullmatch, rest)):
        arguments.texts += rest  # argparse loses positional arguments that follow a flag
    elif rest:
        parser.error(f"unrecognized arguments: {without_secrets(' '.join(rest))}")
    return arguments


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("kbl", description="BERT for Keras and TensorFlow.")
    parser.add_argument("--version", action="version", version=version("keras-bert-layers"))
    commands = Commands(parser)
    _vocab(commands)
    _corpus(commands)
    _pretrain(commands)
    _finetune(commands)
    _evaluate(commands)
    _predict(commands)
    _export(commands)
    _check(commands)
    _convert(commands)
    add_workflow_commands(commands)
    return parser


def _run(args: argparse.Namespace) -> flags.Result:
    """Run one of the core's commands. Importing them imports TensorFlow."""
    from keras_bert_layers.cli.commands import RUNS

    return RUNS[args.command](args)


def _vocab(commands: Commands) -> None:
    summary = "learn a WordPiece vocabulary, or extend a model's"
    parser = commands.add("vocab", summary, _run)
    add = parser.add_argument
    add("corpus", nargs="+", metavar="CORPUS", help=CORPUS)
    add(
        "--size",
        type=flags.count,
        required=True,
        metavar="N",
        help="the most tokens; see --extend",
    )
    add("--out", required=True, metavar="DIR")
    either = parser.add_mutually_exclusive_group()
    either.add_argument("--cased", action="store_true", help="keep capitals and accents")
    extend = "write this model with more words; a --size below its own is the number to add"
    either.add_argument("--extend", metavar="MODEL", help=extend)
    flags.revision(parser)
    flags.columns(parser, "text", more=", in a table")
    flags.encoding(parser)


def _corpus(commands: Commands) -> None:
    summary = "tokenize text for pretraining; the same command again does what is missing"
    parser = commands.add("corpus", summary, _run)
    add = parser.add_argument
    start = parser.add_mutually_exclusive_group(required=True)
    add("corpus", nargs="+", metavar="CORPUS", help=CORPUS)
    start.add_argument("--vocab", metavar="DIR", help="the vocabulary that will be trained")
    start.add_argument("--model", help="or the model that will be continued")
    add("--out", required=True, metavar="DIR")
    flags.overwrite(parser, "a finished corpus")
    flags.as_in_training(parser, "lowercase")
    flags.revision(parser)
    flags.columns(parser, "text", more=", in a table")
    flags.encoding(parser)


def _pretrain(commands: Commands) -> None:
    summary = "train with masked LM and next sentence prediction; the same command again resumes"
    parser = commands.add("pretrain", summary, _run)
    add = parser.add_argument
    kinds = "of text or Google's TFRecords; or what kbl corpus wrote"
    add("corpus", nargs="+", metavar="CORPUS", help=f"{CORPUS}, {kinds}")
    add("--model", help=f"continue from {MODEL}")
    add("--dev", nargs="+", metavar="CORPUS", help="held-out text, which picks the best step")
    for name, option in declared_options(PretrainingOptions).items():
        flags.add_option(parser, name, option)
    add("--family", choices=("bert", "modernbert"), help="a new model's kind of block (bert)")
    add("--no-nsp", action="store_true", help="train the masked LM alone")
    flags.columns(parser, "text", more=", in a table")
    flags.encoding(parser)
    flags.training(parser, by_recipe=True)


def _finetune(commands: Commands) -> None:
    summary = "train a model for a task; the same command again resumes"
    commands.add("finetune", summary, _run)
    tasks = commands.subcommands("finetune", "task")
    for name, entry in fine_tuned_tasks().items():
        _finetune_task(tasks.add(name, entry.summary or ""), entry)


def _finetune_task(parser: argparse.ArgumentParser, entry: TaskEntry) -> None:
    add = parser.add_argument
    add("--model", required=True, help=MODEL)
    add("--train", required=True, metavar="FILE")
    add("--dev", metavar="FILE", help="score each epoch, and keep the best")
    for name in ("patience", "freeze", "keep_head"):
        flags.add_option(parser, name, FINETUNE_OPTIONS[name])
    flags.encoding(parser)
    flags.columns(parser, *(role.replace("_", "-") for role in entry.columns))
    for name, option in entry.options.flags().items():
        flags.add_option(parser, name, option)
    for name in entry.job_flags:
        flags.add_option(parser, name, JOB_FLAGS[name])
    flags.training(parser)


def _evaluate(commands: Commands) -> None:
    summary = "score a model on a labelled file, a dataset's folder or a corpus, as one JSON object"
    parser = commands.add("evaluate", summary, _run)
    parser.add_argument("model", metavar="MODEL", help=f"{MODEL}; or an export")
    parser.add_argument("file", metavar="FILE")
    parser.add_argument("--errors", metavar="FILE", help=f"for the wrong rows, {FORMS}")
    flags.split(parser, "(test, or else dev)")
    flags.overwrite(parser, "a file")
    flags.dimensions(parser)
    flags.zero_shot(parser, f"{LABELS}; ")
    flags.columns(parser, "text", "text-pair", "negative", "label", "question", "context")
    flags.offsets(parser)
    flags.keep(parser, "wrong row")
    flags.add_prompt(parser)
    flags.encoding(parser)
    flags.precision(parser)
    flags.answering(parser)


def _predict(commands: Commands) -> None:
    summary = "answer texts, as one line of JSON for each"
    parser = commands.add("predict", summary, _run)
    add = parser.add_argument
    add("model", metavar="MODEL", help=f"{MODEL}; or an export")
    add("texts", nargs="*", metavar="TEXT", help="two for each row if the model takes two")
    tables = "tables, or a text on each line: files, folders, globs or URLs; - is standard input"
    add("--input", nargs="+", action="extend", metavar="FILE", help=tables)
    add("--out", metavar="FILE", help=f"for the answers, {FORMS}; for vectors, also .npy")
    flags.overwrite(parser, "a file")
    flags.keep(parser, "answer")
    flags.columns(
        parser, "text", "text-pair", "question", "context", more="; without --input, a value"
    )
    flags.prompts(parser)
    flags.dimensions(parser)
    flags.zero_shot(parser)
    flags.encoding(parser)
    flags.precision(parser)
    flags.answering(parser)


def _export(commands: Commands) -> None:
    summary = "write the next version of a SavedModel for TF Serving"
    parser = commands.add("export", summary, _run)
    add = parser.add_argument
    add("model", metavar="MODEL", help=MODEL)
    add("--out", required=True, metavar="BASE", help="writes BASE/<version>/")
    flags.answering(parser)
    read = "how much of a text is read (1000000)"
    add("--max-characters", type=flags.count, default=1_000_000, metavar="N", help=read)
    width = "a fixed width for lists of entities or masks; by default all are returned"
    add("--max-results", type=flags.count, metavar="N", help=width)
    targets = "gpu is compiled, in half precision; x86 is the fastest on such a CPU (portable)"
    add("--target", choices=TARGETS, help=targets)
    precisions = "by default float32, or half precision for gpu; int8 is for CPUs with VNNI"
    add("--precision", choices=EXPORT_PRECISIONS, help=precisions)
    compiled = "compile the model, as gpu does by default; the server needs a flag for it"
    add("--xla", action=argparse.BooleanOptionalAction, help=compiled)
    add("--pairs", action="store_true", help="take text and text_pair by default")
    flags.prompts(parser)
    flags.dimensions(parser)
    flags.zero_shot(parser)
    add("--examples", action="store_true", help="add a signature that takes tf.train.Examples")
    warmed = "a signature that a server runs as it loads; repeat for more (serving_default)"
    add("--warm-up", action="append", metavar="SIGNATURE", help=warmed)
    add(
        "--calibrate",
        metavar="FILE",
        help="for int8 or half precision: texts like those to be served",
    )
    flags.columns(parser, "text", "text-pair", "question", "context", more=" in that file")
    flags.encoding(parser)
    breaking = "add the version even if it would break the last one's clients"
    add("--overwrite", action="store_true", help=breaking)


def _check(commands: Commands) -> None:
    summary = "verify that an export suits stock TF Serving"
    parser = commands.add("check", summary, _run)
    parser.add_argument("export", metavar="EXPORT")


def _convert(commands: Commands) -> None:
    summary = "write a checkpoint in another format"
    parser = commands.add("convert", summary, _run)
    add = parser.add_argument
    add("source", metavar="SOURCE", help=MODEL)
    add("--to", required=True, choices=("huggingface", "google", "keras", "kerashub"))
    add("--out", required=True, metavar="PATH")
    flags.zero_shot(parser)
    flags.revision(parser)
    flags.overwrite(parser, "a model")
