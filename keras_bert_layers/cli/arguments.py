"""The commands and their flags. Nothing heavy is imported here, so that --help is quick."""

import argparse
import math
import re
import sys
from collections.abc import Callable, Sequence
from importlib.metadata import version
from typing import Any

from keras_bert_layers.models.config import PRECISIONS, SIZES

MODEL = "a Hugging Face Hub name, or a checkpoint's path or URL"
CORPUS = "files, folders or globs, here or at a URL"
LABELS = "names for numbered labels, one on each line"
FORMS = "ending in .jsonl, .csv or .parquet"
FLAG = re.compile(r"--?[A-Za-z]\S*")


def flag(keyword: str, value: object = None) -> str:
    """How the command spells one of the library's arguments."""
    renamed = {"source": "model", "vocabulary": "vocab", "column": "text"}
    name = renamed.get(keyword, keyword).replace("_", "-")
    if value is None or isinstance(value, bool):
        return f"--no-{name}" if value is False else f"--{name}"
    return f"--{name} {value}"


def parse(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = build_parser()
    words = [*(sys.argv[1:] if argv is None else argv)]
    if "--beam" in words[:-1]:  # argparse would take its value for a flag of ours
        at = words.index("--beam")
        words[at : at + 2] = [f"--beam={words[at + 1]}"]
    arguments, rest = parser.parse_known_args(words)
    if arguments.command == "predict" and not any(map(FLAG.fullmatch, rest)):
        arguments.texts += rest  # argparse loses positional arguments that follow a flag
    elif rest:
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    return arguments


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("kbl", description="BERT for Keras and TensorFlow.")
    parser.add_argument("--version", action="version", version=version("keras-bert-layers"))
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    training = _vocab, _corpus, _pretrain, _finetune, _mine, _distill
    for add_flags in (*training, _evaluate, _predict, _export, _check, _convert):
        add_flags(_command(commands, add_flags.__name__[1:], add_flags.__doc__))
    return parser


def _vocab(parser: argparse.ArgumentParser) -> None:
    """learn a WordPiece vocabulary, or extend a model's"""
    add = parser.add_argument
    add("corpus", nargs="+", metavar="CORPUS", help=CORPUS)
    add("--size", type=_count, required=True, metavar="N", help="the most tokens; see --extend")
    add("--out", required=True, metavar="DIR")
    kind = parser.add_mutually_exclusive_group().add_argument
    kind("--cased", action="store_true", help="keep capitals and accents")
    extend = "write this model with more words; a --size below its own is the number to add"
    kind("--extend", metavar="MODEL", help=extend)
    _revision(parser)
    _columns(parser, "text", more=", in a table")
    _encoding(parser)


def _corpus(parser: argparse.ArgumentParser) -> None:
    """tokenize text for pretraining; the same command again does what is missing or changed"""
    add, start = parser.add_argument, parser.add_mutually_exclusive_group(required=True)
    add("corpus", nargs="+", metavar="CORPUS", help=CORPUS)
    start.add_argument("--vocab", metavar="DIR", help="the vocabulary that will be trained")
    start.add_argument("--model", help="or the model that will be continued")
    add("--out", required=True, metavar="DIR")
    _lowercase(add)
    _revision(parser)
    _columns(parser, "text", more=", in a table")
    _encoding(parser)
    _beam(parser)


def _pretrain(parser: argparse.ArgumentParser) -> None:
    """train with masked LM and next sentence prediction; the same command again resumes"""
    add = parser.add_argument
    kinds = "of text or Google's TFRecords; or what kbl corpus wrote"
    add("corpus", nargs="+", metavar="CORPUS", help=f"{CORPUS}, {kinds}")
    add("--model", help=f"continue from {MODEL}")
    add("--vocab", metavar="DIR", help="start afresh with this vocabulary")
    add("--size", choices=SIZES, help="and this size")
    add("--family", choices=("bert", "modernbert"), help="and this kind of block (bert)")
    recipes = "the defaults of other flags: fast from scratch, and paper with --model"
    add("--recipe", choices=("fast", "paper"), help=recipes)
    add("--dev", nargs="+", metavar="CORPUS", help="held-out text to score along the way")
    add("--mask-rate", type=_fraction, metavar="R", help="default: the recipe's")
    counted = "start a new masked LM's bias at the log of each token's frequency"
    add("--frequency-bias", action=argparse.BooleanOptionalAction, help=counted)
    near = "in a new BERT, start two heads of each lower block looking at a token's two neighbours"
    add("--neighbour-start", action=argparse.BooleanOptionalAction, help=near)
    add("--whole-words", action="store_true", help="mask all the pieces of a word together")
    add("--no-nsp", action="store_true", help="train the masked LM alone")
    _columns(parser, "text", more=", in a table")
    _encoding(parser)
    _training(parser, by_recipe=True)


def _finetune(parser: argparse.ArgumentParser) -> None:
    """train a model for a task; the same command again resumes"""
    tasks = parser.add_subparsers(dest="task", required=True, metavar="TASK")
    classify = _command(tasks, "classify", "labels or scores for texts or pairs, from a table")
    tag = _command(tasks, "tag", "entities or tags on words, from spans or CoNLL columns")
    qa = _command(tasks, "qa", "answers from a context, from SQuAD JSON")
    embed = _command(tasks, "embed", "vectors for search, from pairs, triplets or judgements")
    _columns(embed, "text", "text-pair", "negative", "label")
    pooling = "default: an embedder's own, or else mean"
    embed.add_argument("--pooling", choices=("cls", "mean", "max"), help=pooling)
    _add_prompt(embed)
    nested = "also train the first so many values of each vector, as in 256,128,64"
    embed.add_argument("--dimensions", type=_counts, metavar="N,...", help=nested)
    for task in (classify, embed):
        _split(task, "in --train (train)")
    for task in (classify, tag, qa, embed):
        add = task.add_argument
        add("--model", required=True, help=MODEL)
        add("--train", required=True, metavar="FILE")
        add("--dev", metavar="FILE", help="score each epoch, and keep the best")
        add("--patience", type=_count, metavar="N", help="stop after N epochs with no better score")
        add("--freeze", type=int, metavar="N", help="leave the embeddings and N blocks unchanged")
        _encoding(task)
        _training(task)
    _columns(classify, "text", "text-pair", "label")
    _columns(tag, "text", "label")
    _columns(qa, "question", "context", "label")
    _offsets(tag)
    heads = "crf learns which tag follows which; spans lets entities nest (default: tokens)"
    tag.add_argument("--head", choices=("tokens", "crf", "spans"), help=heads)
    for task in (classify, tag):
        task.add_argument("--labels", metavar="FILE", help=LABELS)
        kept = "go on from the model's own head, and add any new labels to it"
        task.add_argument("--keep-head", action="store_true", help=kept)
    add, kinds = classify.add_argument, ("multi-class", "multi-label", "regression")
    add("--kind", choices=kinds, help="default: inferred from the labels")
    heads = "cosine starts from the labels' names; it is the default for an embedder and few rows"
    add("--head", choices=("linear", "cosine"), help=heads)
    add("--class-weights", type=_class_weights, metavar="W", help="balanced, or as in spam=5,ham=1")
    ways = "what to read of a text over --max-length (default: start)"
    add("--long-texts", choices=("start", "ends", "windows"), help=ways)
    fitted = "fit a temperature to --dev, and for multi-label a threshold for each label"
    add("--calibrate-scores", action="store_true", help=fitted)
    sure = "abstain on the least sure rows, so that the rest of --dev has this precision"
    add("--min-precision", type=_fraction, metavar="P", help=sure)


def _mine(parser: argparse.ArgumentParser) -> None:
    """find hard negatives with an embedder, and write rows of query, pos and neg"""
    add = parser.add_argument
    add("model", metavar="MODEL", help=f"{MODEL}; or an export")
    add("--train", required=True, metavar="FILE", help="pairs, or a folder of judgements")
    add("--out", required=True, metavar="FILE", help=FORMS)
    add("--negatives", type=_count, default=3, metavar="N", help="for each query (3)")
    below = "leave out what scores within this share of a positive's score, or above it (0.05)"
    add("--margin", type=_fraction, default=0.05, metavar="F", help=below)
    add("--max-length", type=_count, metavar="N", help="tokens in a text")
    _split(parser, "(train)")
    _overwrite(parser, "a file")
    _columns(parser, "text", "text-pair", "negative", "label")
    _add_prompt(parser)
    _revision(parser)
    _encoding(parser)


def _distill(parser: argparse.ArgumentParser) -> None:
    """teach a small model to answer as a large one does; the same command again resumes"""
    add, student = parser.add_argument, parser.add_mutually_exclusive_group(required=True)
    add("--teacher", required=True, metavar="MODEL", help=MODEL)
    student.add_argument("--model", help="the student's encoder")
    student.add_argument("--layers", type=_count, metavar="N", help="or N of the teacher's blocks")
    add("--train", required=True, nargs="+", metavar="FILE", help=f"{CORPUS}; they need no labels")
    add("--dev", metavar="FILE", help="to report on; by default a part of --train is held out")
    add("--labels", metavar="FILE", help=LABELS)
    _columns(parser, "text", "text-pair", "negative", "label", "question", "context")
    _split(parser, "in --train (train)")
    _offsets(parser)
    _no_answer(parser)
    _encoding(parser)
    _training(parser)


def _evaluate(parser: argparse.ArgumentParser) -> None:
    """score a model on a labelled file, a folder of judgements or a corpus, as one JSON object"""
    parser.add_argument("model", metavar="MODEL", help=f"{MODEL}; or an export")
    parser.add_argument("file", metavar="FILE")
    parser.add_argument("--errors", metavar="FILE", help=f"for the wrong rows, {FORMS}")
    _split(parser, "(test, or else dev)")
    second = "a cross-encoder that rescores an embedder's best 100 documents"
    parser.add_argument("--rerank", metavar="MODEL", help=second)
    parser.add_argument("--run", metavar="FILE", help="for each query's best 100, as a TREC run")
    _overwrite(parser, "a file")
    _dimensions(parser)
    _zero_shot(parser, f"{LABELS}; ")
    _columns(parser, "text", "text-pair", "negative", "label", "question", "context")
    _offsets(parser)
    _keep(parser, "wrong row")
    _add_prompt(parser)
    _encoding(parser)
    _answering(parser)


def _predict(parser: argparse.ArgumentParser) -> None:
    """answer texts, as one line of JSON for each"""
    add = parser.add_argument
    add("model", metavar="MODEL", help=f"{MODEL}; or an export")
    add("texts", nargs="*", metavar="TEXT", help="two for each row if the model takes two")
    tables = "tables, or a text on each line: files, folders, globs or URLs; - is standard input"
    add("--input", nargs="+", action="extend", metavar="FILE", help=tables)
    parts = "or DIR/, for parts that the same command again resumes"
    add("--out", metavar="FILE", help=f"for the answers, {FORMS}; for vectors, also .npy; {parts}")
    add("--format", choices=("jsonl", "csv", "parquet", "npy"), help="of the parts (jsonl)")
    _overwrite(parser, "a file, or any parts,")
    _beam(parser)
    _keep(parser, "answer")
    _columns(parser, "text", "text-pair", "question", "context", more="; without --input, a value")
    _prompts(parser)
    _dimensions(parser)
    _zero_shot(parser)
    _encoding(parser)
    _answering(parser)


def _export(parser: argparse.ArgumentParser) -> None:
    """write the next version of a SavedModel for TF Serving"""
    add = parser.add_argument
    add("model", metavar="MODEL", help=MODEL)
    add("--out", required=True, metavar="BASE", help="writes BASE/<version>/")
    _answering(parser)
    read = "how much of a text is read (1000000)"
    add("--max-characters", type=_count, default=1_000_000, metavar="N", help=read)
    width = "a fixed width for lists of entities or masks; by default all are returned"
    add("--max-results", type=_count, metavar="N", help=width)
    precisions = (
        "int8 is for CPUs with VNNI; half precision is for GPUs, or bfloat16 with --target x86"
    )
    add("--precision", choices=(*PRECISIONS, "int8"), default="float32", help=precisions)
    add("--xla", action="store_true", help="compile the model; the server needs a flag for it")
    targets = "x86 is faster there; x86-bf16 lets int8 use bfloat16 too (default: portable)"
    add("--target", choices=("portable", "x86", "x86-bf16"), help=targets)
    add(
        "--batch", type=_count, metavar="N", help="run concurrent requests together, N rows at most"
    )
    add("--pairs", action="store_true", help="take text and text_pair by default")
    _prompts(parser)
    _dimensions(parser)
    _zero_shot(parser)
    add("--examples", action="store_true", help="add a signature that takes tf.train.Examples")
    warmed = "a signature that a server runs as it loads; repeat for more (serving_default)"
    add("--warm-up", action="append", metavar="SIGNATURE", help=warmed)
    add("--calibrate", metavar="FILE", help="for int8 or bfloat16: texts like those to be served")
    _columns(parser, "text", "text-pair", "question", "context", more=" in that file")
    _encoding(parser)


def _check(parser: argparse.ArgumentParser) -> None:
    """verify that an export suits stock TF Serving"""
    parser.add_argument("export", metavar="EXPORT")


def _convert(parser: argparse.ArgumentParser) -> None:
    """write a checkpoint in another format"""
    add = parser.add_argument
    add("source", metavar="SOURCE", help=MODEL)
    add("--to", required=True, choices=("huggingface", "google", "keras", "kerashub"))
    add("--out", required=True, metavar="PATH")
    _revision(parser)
    _overwrite(parser, "a model")


def _training(parser: argparse.ArgumentParser, by_recipe: bool = False) -> None:
    def choice(name: str, usual: object, meaning: str, **kind: Any) -> None:
        default, shown = (None, "the recipe's") if by_recipe else (usual, usual or "the model's")
        add(name, default=default, help=f"{meaning} ({0 if default == 0 else shown})", **kind)

    parser.add_argument("--out", required=True, metavar="DIR")
    _revision(parser)
    group = parser.add_argument_group("training")
    length, add = group.add_mutually_exclusive_group().add_argument, group.add_argument
    length("--epochs", type=_count, metavar="N")
    length("--steps", type=_count, metavar="N")
    add("--batch-size", type=_count, default=32, metavar="N", help="over all replicas (32)")
    add("--learning-rate", type=_rate, metavar="R", help="the peak; by default to suit the model")
    share: Any = {"type": _fraction, "metavar": "F"}
    choice("--warmup", 0.1, "the share of the steps in which the rate rises", **share)
    choice("--hold", 0.0, "the share for which it then stays, before it falls", **share)
    choice("--weight-decay", 0.01, "of matrices", **share)
    lower = "the rate's share in the last block, and again in each below it (1)"
    add("--layer-decay", type=_rate, default=1.0, metavar="F", help=lower)
    adapters = "freeze the encoder and train adapters of this rank, which --out/adapter gets too"
    add("--lora", type=_count, metavar="RANK", help=adapters)
    kinds = "lamb is for batches of thousands, and muon for training from scratch"
    choice("--optimizer", "adamw", kinds, choices=("adamw", "lamb", "muon"))
    choice("--beta-2", 0.999, "Adam's second beta", **share)
    choice("--dropout", None, "for this run; the saved model keeps its own", **share)
    add("--max-length", type=_count, metavar="N", help="tokens in a row or window")
    _lowercase(add)
    add("--seed", type=_seed, default=0, metavar="N")
    add("--strategy", default="auto", help="one, mirrored, mirrored:N, multi-worker or tpu:NAME")
    add("--precision", choices=PRECISIONS, default="float32")
    add("--accumulate", type=_count, default=1, metavar="N", help="run each batch in N pieces")
    again = (
        "compute each block twice, in far less memory; by default for large batches of long rows"
    )
    add("--remat", action=argparse.BooleanOptionalAction, help=again)
    add("--xla", action="store_true", help="compile the step, for a few lengths")
    add("--checkpoint-every", type=_count, default=1000, metavar="N", help="steps (1000)")


def _lowercase(add: Callable[..., Any]) -> None:
    add("--lowercase", action=argparse.BooleanOptionalAction, help="override the model's casing")


def _beam(parser: argparse.ArgumentParser) -> None:
    piped = "run as an Apache Beam pipeline, with these pipeline options in quotes"
    parser.add_argument("--beam", metavar="OPTIONS", help=piped)


def _answering(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--max-length", type=_count, metavar="N", help="tokens in a row or window")
    _revision(parser)
    _no_answer(parser)


def _no_answer(parser: argparse.ArgumentParser) -> None:
    elsewhere = "for a model trained on SQuAD 2.0 elsewhere"
    parser.add_argument("--allow-no-answer", action="store_true", help=elsewhere)


def _keep(parser: argparse.ArgumentParser, where: str) -> None:
    listed: Any = {"type": lambda text: text.split(","), "action": "extend", "default": []}
    copied = f"copy these columns into each {where}"
    parser.add_argument("--keep", metavar="COLUMN,...", help=copied, **listed)


def _offsets(parser: argparse.ArgumentParser) -> None:
    counted = "what the offsets of spans count, where it could be either"
    parser.add_argument("--offsets", choices=("code-points", "utf-16"), help=counted)


def _overwrite(parser: argparse.ArgumentParser, what: str) -> None:
    parser.add_argument("--overwrite", action="store_true", help=f"replace {what} that is there")


def _revision(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--revision", help="the model's branch, tag or commit on the Hub")


def _split(parser: argparse.ArgumentParser, usual: str) -> None:
    parser.add_argument("--split", metavar="NAME", help=f"which of a folder's judgements {usual}")


def _dimensions(parser: argparse.ArgumentParser) -> None:
    cut = "cut an embedder's vectors to so many values"
    parser.add_argument("--dimensions", type=_count, metavar="N", help=cut)


def _prompts(parser: argparse.ArgumentParser) -> None:
    _add_prompt(parser)
    parser.add_argument(
        "--prompt", metavar="NAME", help="put this prompt, or none, before each text"
    )


def _zero_shot(parser: argparse.ArgumentParser, also: str = "") -> None:
    listed = "names, each perhaps with a tab and a description, which make an embedder a classifier"
    parser.add_argument("--labels", metavar="FILE", help=also + listed)
    several = "whether that classifier gives one label or several (multi-class)"
    parser.add_argument("--kind", choices=("multi-class", "multi-label"), help=several)


def _add_prompt(parser: argparse.ArgumentParser) -> None:
    named = "give an embedder a prompt, as in 'query=query: '"
    parser.add_argument(
        "--add-prompt", action="append", type=_prompt, metavar="NAME=TEXT", help=named
    )


def _columns(parser: argparse.ArgumentParser, *names: str, more: str = "") -> None:
    for name in names:
        parser.add_argument(f"--{name}", metavar="COLUMN", help=f"its name or number{more}")


def _encoding(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--encoding", metavar="NAME", help="default: detected")


def _command(commands: Any, name: str, summary: str | None) -> argparse.ArgumentParser:
    return commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)


def _number(kind: type, low: float, high: float, wanted: str) -> Callable[[str], Any]:
    def convert(text: str) -> Any:
        try:
            if low <= (value := kind(text)) < high:
                return value
        except ValueError:
            pass
        raise argparse.ArgumentTypeError(f"{text!r} is not {wanted}")

    return convert


_count = _number(int, 1, math.inf, "a positive whole number")
_seed = _number(int, 0, 2**31, "a whole number from 0 to 2147483647")
_rate = _number(float, 1e-30, math.inf, "a positive number")
_fraction = _number(float, 0, 1, "at least 0 and below 1")


def _counts(text: str) -> list[int]:
    return [_count(part) for part in text.split(",")]


def _prompt(text: str) -> tuple[str, str]:
    name, sign, prefix = text.partition("=")
    if not sign:
        raise argparse.ArgumentTypeError(f"{text!r} is not NAME=TEXT")
    return name, prefix


def _class_weights(text: str) -> str | dict[str, float]:
    if text.lower() == "balanced":
        return "balanced"
    pairs = (item.rpartition("=") for item in text.split(","))
    return {name.strip(): _rate(weight) for name, _, weight in pairs}
