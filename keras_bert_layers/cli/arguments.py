"""The commands and their flags. Nothing heavy is imported here, so that --help is quick."""

import argparse
import sys
from collections.abc import Sequence
from importlib.metadata import version

from keras_bert_layers.cli import checks as command_checks
from keras_bert_layers.cli.mistakes import refuse_unknown_words
from keras_bert_layers.errors import spelling
from keras_bert_layers.jobs import checks, flags
from keras_bert_layers.jobs.flags import CORPUS, FORMS, HELD_OUT, MODEL, RESUMES, Commands
from keras_bert_layers.jobs.parser import Parser, Section
from keras_bert_layers.jobs.recipes import FinetuneOptions, PretrainingOptions
from keras_bert_layers.models.config import EXPORT_PRECISIONS, TARGETS
from keras_bert_layers.options import declared_options
from keras_bert_layers.serving.options import current_target, in_place_of_batch
from keras_bert_layers.tasks.entry import TaskEntry, fine_tuned_tasks
from keras_bert_layers.workflows.contract import add_workflow_commands

BASE = "google-bert/bert-base-uncased"  # the model in the examples
FINETUNE_OPTIONS = declared_options(FinetuneOptions)
# The flags of `kbl finetune` that a task's entry may ask for, beside those options.
READING_FLAGS = {"labels": flags.labels, "offsets": flags.offsets, "split": flags.split}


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
    return parse_command(argv)[1]


def parse_command(argv: Sequence[str] | None) -> tuple[Parser, argparse.Namespace]:
    """Return the parser of the command that is named, and its arguments. Exit at a mistake."""
    usual_spelling = spelling.set(flag)
    try:
        parser = build_parser()
        words = list(sys.argv[1:] if argv is None else argv)
        for name in flags.TAKING_FLAGS & set(words[:-1]):
            at = words.index(name)
            words[at : at + 2] = [f"{name}={words[at + 1]}"]
        command = refuse_unknown_words(parser, words)
        arguments, rest = parser.parse_known_args(words)
    finally:
        spelling.reset(usual_spelling)
    if arguments.command == "predict":
        arguments.texts += rest  # argparse loses positional arguments that follow a flag
    elif rest:
        command.error(f"Too many arguments: {' '.join(rest)}. Usage: {command.synopsis()}")
    return command, arguments


def build_parser() -> Parser:
    parser = Parser(
        "kbl",
        "BERT for Keras and TensorFlow. For a command's options, run kbl COMMAND --help.",
        [
            f"kbl finetune classify --model {BASE} --train train.csv --out runs/reviews",
            'kbl predict runs/reviews "A warm, clever delight."',
        ],
    )
    number = version("keras-bert-layers")
    parser.add("--version", "Show the version.", Section.OTHER, action="version", version=number)
    commands = Commands(parser)
    _finetune(commands)
    _evaluate(commands)
    _predict(commands)
    _export(commands)
    _check(commands)
    _convert(commands)
    _vocab(commands)
    _corpus(commands)
    _pretrain(commands)
    add_workflow_commands(commands)
    return parser


def _run(args: argparse.Namespace) -> flags.Result:
    """Run one of the core's commands. Importing them imports TensorFlow."""
    from keras_bert_layers.cli.commands import RUNS

    return RUNS[args.command](args)


def _finetune(commands: Commands) -> None:
    finetune = commands.add("finetune", f"Fine-tune a model for a task. {RESUMES}", _run)
    tasks = commands.subcommands("finetune", "task")
    for name, entry in fine_tuned_tasks().items():
        data = f"--train {entry.example_file} --dev 0.1"
        example = f"kbl finetune {name} --model {BASE} {data} --out runs/{name}"
        finetune.examples.append(example)
        _finetune_task(tasks.add(name, entry.summary or "", examples=[example]), entry)


def _finetune_task(parser: Parser, entry: TaskEntry) -> None:
    add = parser.add
    add("--model", f"The model to start from: {MODEL}.", check=checks.model, required=True)
    train = "The labelled training data: a file or a folder, here or at a URL."
    add("--train", train, check=checks.data, required=True, metavar="FILE")
    dev = (
        f"The validation data, {HELD_OUT}. Each epoch is scored on it, and the best is kept. "
        "Default: none, and the last epoch is kept."
    )
    add("--dev", dev, check=checks.data_or_share, metavar="FILE|SHARE")
    flags.columns(parser, *entry.columns)
    for name, option in entry.options.flags().items():
        flags.add_option(parser, name, option)
    for name in (*entry.job_flags, "freeze", "keep_head"):
        if name in READING_FLAGS:
            READING_FLAGS[name](parser)
        else:
            flags.add_option(parser, name, FINETUNE_OPTIONS[name])
    flags.encoding(parser)
    flags.training(parser)
    flags.add_option(parser, "patience", FINETUNE_OPTIONS["patience"], Section.COMMON)
    if "min_precision" in entry.job_flags:
        parser.twins["--precision"] += " For the precision of the answers, give --min-precision."
    parser.checks.append(command_checks.finetune)


def _evaluate(commands: Commands) -> None:
    summary = "Score a model on labelled data, and print the metrics as one JSON object."
    examples = [
        "kbl evaluate runs/reviews test.csv --errors errors.csv",
        "kbl evaluate runs/new test.csv --against runs/old --errors changed.csv",
    ]
    parser = commands.add("evaluate", summary, _run, examples)
    add = parser.add
    flags.model_or_export(parser)
    data = "The labelled file or dataset's folder; or for a masked LM, a corpus."
    add("file", data, check=checks.data, metavar="FILE")
    against = (
        "Compare with this model or export on the same rows, and say by a paired confidence "
        "interval whether MODEL is better. All flags but --revision apply to both. Default: none."
    )
    add("--against", against, check=checks.other_model, metavar="OTHER")
    errors = (
        f"Write the wrong rows to this file, {FORMS}; or with --against, the rows that changed. "
        "Default: none."
    )
    add("--errors", errors, check=checks.table_name, metavar="FILE")
    flags.keep(parser, "row of --errors")
    flags.columns(parser, "text", "text_pair", "negative", "label", "question", "context")
    flags.zero_shot(parser)
    flags.split(parser, "test, or else dev")
    flags.offsets(parser)
    flags.encoding(parser)
    flags.dimensions(parser)
    flags.add_prompt(parser)
    flags.precision(parser)
    flags.answering(parser)
    flags.overwrite(parser)
    parser.twins["--out"] = "The metrics go to standard output, and --errors FILE gets wrong rows."
    parser.checks.append(checks.goes_with("keep", "errors"))
    parser.checks.append(checks.goes_with("overwrite", "errors", "run"))


def _predict(commands: Commands) -> None:
    summary = "Run a model on texts or files, and print a line of JSON for each row."
    examples = [
        'kbl predict runs/reviews "A warm, clever delight."',
        "kbl predict runs/reviews --input new.csv --keep id --out answers.csv",
        'kbl predict runs/qa --question "Who left?" --context "Ada left Oslo."',
    ]
    parser = commands.add("predict", summary, _run, examples)
    add = parser.add
    flags.model_or_export(parser)
    texts = "The texts, two for each row if the model takes pairs. Default: read standard input."
    add("texts", texts, nargs="*", metavar="TEXT")
    tables = (
        f"Read tables, or a text on each line, from {CORPUS}. - is standard input. "
        "Default: the texts that are given as arguments."
    )
    add("--input", tables, check=checks.data, nargs="+", action="extend", metavar="FILE")
    out = f"Write to this file, {FORMS}, or for embeddings .npy. Default: standard output."
    add("--out", out, metavar="FILE")
    flags.keep(parser, "answer")
    value = "Without --input, it is that text itself, for every row. "
    flags.columns(parser, *flags.INPUTS, also=value)
    for name in map(flag, flags.INPUTS):
        parser.twins[name] = (
            f"With --input, {name} names a column. For one text, leave --input out."
        )
    flags.zero_shot(parser)
    flags.encoding(parser)
    flags.prompts(parser)
    flags.dimensions(parser)
    flags.precision(parser)
    flags.answering(parser)
    flags.overwrite(parser)
    parser.checks.append(checks.goes_with("overwrite", "out"))
    parser.checks.append(command_checks.predict)


def _export(commands: Commands) -> None:
    summary = "Write a SavedModel that TF Serving can serve from raw text, with any quantization."
    examples = [
        "kbl export runs/reviews --out saved_models/reviews",
        "kbl export runs/reviews --precision int8 --calibrate texts.txt --out saved_models/int8",
    ]
    parser = commands.add("export", summary, _run, examples)
    add = parser.add
    add("model", f"The model: {MODEL}.", check=checks.model, metavar="MODEL")
    base = (
        "The folder or URL of numbered versions. The next is written as BASE/1, BASE/2 and so on."
    )
    add("--out", base, required=True, metavar="BASE")
    targets = (
        "The hardware that will serve it: portable runs anywhere, x86 is the fastest on such a "
        "CPU, and gpu is compiled in half precision. Default: portable, or x86 for int8."
    )
    add("--target", targets, type=flags.for_argparse(current_target), choices=TARGETS)
    precisions = (
        "int8 is quantization for CPUs with VNNI, and needs --calibrate. Default: float32, or half "
        "precision for --target gpu."
    )
    add("--precision", precisions, choices=EXPORT_PRECISIONS)
    calibrate = (
        "Texts like those to be served. They calibrate int8, and compare it or half precision with "
        "float32. Default: built-in texts, for half precision only."
    )
    add("--calibrate", calibrate, check=checks.data, metavar="FILE")
    flags.columns(parser, *flags.INPUTS, also="It is for the file of --calibrate. ")
    flags.zero_shot(parser)
    flags.encoding(parser)
    pairs = "Take text and text_pair as inputs, for a model that does not say that it takes pairs."
    add("--pairs", pairs, Section.TASK, action="store_true")
    flags.prompts(parser)
    flags.dimensions(parser)
    flags.answering(parser)
    _serving(parser)
    parser.checks.append(command_checks.export)


def _serving(parser: Parser) -> None:
    """Add the flags of `kbl export` that say how a server runs the export."""
    add = parser.add
    compiled = "Compile the model with XLA, which the server must allow. Default: for --target gpu."
    add("--xla", compiled, Section.SPEED, action=argparse.BooleanOptionalAction)
    warmed = (
        "A signature that the server runs as it loads, so that the first request is fast. Repeat "
        "it for more. Default: serving_default."
    )
    add("--warm-up", warmed, Section.SPEED, action="append", metavar="SIGNATURE")
    read = "How many characters of a text are read. Default: 1000000."
    add("--max-characters", read, Section.OTHER, type=flags.count, default=1_000_000, metavar="N")
    width = "A fixed width for the lists of entities or masks. Default: as wide as a request needs."
    add("--max-results", width, Section.OTHER, type=flags.count, metavar="N")
    records = "Add a signature that takes serialized tf.train.Example records."
    add("--examples", records, Section.OTHER, action="store_true")
    breaking = "Add the version even if it would break clients or the server. None is deleted."
    add("--overwrite", breaking, Section.OTHER, action="store_true")
    parser.twins["--batch"] = in_place_of_batch()
    parser.twins["--warmup"] = (
        "A server's warm-up is --warm-up SIGNATURE; --warmup is for training."
    )
    parser.twins["--warm-up"] = "The learning rate's warm-up is --warmup, in training."


def _check(commands: Commands) -> None:
    summary = "Check that stock TF Serving can load and run an export. If not, the status is 1."
    parser = commands.add("check", summary, _run, ["kbl check saved_models/reviews"])
    export = "The path or URL of one version, or of the folder of versions for the latest."
    parser.add("export", export, check=checks.data, metavar="EXPORT")


def _convert(commands: Commands) -> None:
    summary = "Write a checkpoint in another format."
    example = f"kbl convert {BASE} --to keras --out bert.keras"
    parser = commands.add("convert", summary, _run, [example])
    add = parser.add
    add("source", f"The model: {MODEL}.", check=checks.model, metavar="SOURCE")
    formats = ("huggingface", "google", "keras", "kerashub")
    add("--to", "The format to write.", required=True, choices=formats)
    add("--out", "The folder, .keras file or URL to write.", required=True, metavar="PATH")
    flags.zero_shot(parser)
    flags.revision(parser)
    flags.overwrite(parser)


def _corpus_of_text(parser: Parser, also: str = "") -> None:
    """Add the corpus, and the flags that say how to read it."""
    parser.add(
        "corpus", f"The text: {CORPUS}.{also}", check=checks.data, nargs="+", metavar="CORPUS"
    )
    flags.columns(parser, "text")
    flags.encoding(parser)


def _vocab(commands: Commands) -> None:
    summary = "Learn a WordPiece vocabulary from text, or add words to a model's."
    examples = [
        "kbl vocab corpus/ --size 30000 --out runs/vocab",
        f"kbl vocab corpus/ --extend {BASE} --size 500 --out runs/extended",
    ]
    parser = commands.add("vocab", summary, _run, examples)
    add = parser.add
    _corpus_of_text(parser)
    size = (
        "The most tokens in the vocabulary. With --extend, a number below the model's own is how "
        "many to add."
    )
    twin = "It counts tokens here. A model's size goes to kbl pretrain --size."
    add("--size", size, twin=twin, type=flags.count, required=True, metavar="N")
    add("--out", "The folder or URL to write.", required=True, metavar="DIR")
    either = parser.one_of()
    add("--cased", "Keep capitals and accents.", either, action="store_true")
    extend = "Write this model with the text's commonest words added. Default: a new vocabulary."
    add("--extend", extend, either, check=checks.model, metavar="MODEL")
    flags.revision(parser)
    parser.twins["--lowercase"] = "A new vocabulary is lower-cased, unless you give --cased."
    parser.checks.append(checks.goes_with("revision", "extend"))


def _corpus(commands: Commands) -> None:
    summary = f"Tokenize a corpus once, for several runs of pretraining. {RESUMES}"
    example = 'kbl corpus "wiki/*.txt" --vocab runs/vocab --out runs/tokens'
    parser = commands.add("corpus", summary, _run, [example])
    add = parser.add
    _corpus_of_text(parser)
    start = parser.one_of(required=True)
    vocab = "The vocabulary of the model that will be trained from scratch. Give this or --model."
    add("--vocab", vocab, start, check=checks.model, metavar="DIR")
    model = "The model whose pretraining will be continued. Give this or --vocab."
    add("--model", model, start, check=checks.model)
    add("--out", "The folder or URL to write.", required=True, metavar="DIR")
    flags.as_in_training(parser, "lowercase", "revision")
    flags.overwrite(parser)


def _pretrain(commands: Commands) -> None:
    summary = f"Pretrain a model with masked LM and next sentence prediction. {RESUMES}"
    examples = [
        "kbl pretrain corpus/ --vocab runs/vocab --size tiny --steps 10000 --out runs/tiny",
        f"kbl pretrain corpus/ --model {BASE} --epochs 1 --out runs/domain",
    ]
    parser = commands.add("pretrain", summary, _run, examples)
    add = parser.add
    options = declared_options(PretrainingOptions)
    _corpus_of_text(parser, " They may also be Google's TFRecords, or what kbl corpus wrote.")
    add("--model", f"Continue from this model, in place of --vocab: {MODEL}.", check=checks.model)
    flags.add_option(parser, "vocab", options.pop("vocab"), Section.COMMON, checks.model)
    flags.add_option(parser, "size", options.pop("size"), Section.COMMON)
    dev = "Held-out text, whose loss chooses the best step. Default: none, and the last is kept."
    add("--dev", dev, check=checks.data_or_share, nargs="+", metavar="CORPUS")
    options["mask_rate"] = flags.with_recipes_default("mask_rate", options["mask_rate"])
    for name, option in options.items():
        flags.add_option(parser, name, option)
    family = "The architecture of a model that is trained from scratch. Default: bert."
    add("--family", family, Section.TASK, choices=("bert", "modernbert"))
    alone = "Train the masked LM alone, without next sentence prediction."
    add("--no-nsp", alone, Section.TASK, action="store_true")
    flags.training(parser, by_recipe=True)
    parser.twins["--size"] = "A vocabulary's size goes to kbl vocab --size."
    parser.checks.append(command_checks.pretrain)
