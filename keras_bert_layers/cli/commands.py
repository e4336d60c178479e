"""One function for each command: arguments in, a library call, output out."""

import os
import sys
from argparse import Namespace
from dataclasses import fields
from typing import Any

from keras_bert_layers.checkpoints import load, save
from keras_bert_layers.data.opening import given_by_keyword
from keras_bert_layers.data.rows import stream_rows
from keras_bert_layers.data.table import Reading, Wanted
from keras_bert_layers.errors import InputError
from keras_bert_layers.inference.predicting import Predictor
from keras_bert_layers.io.places import place_of
from keras_bert_layers.jobs.answering import as_columns, column_names, joined
from keras_bert_layers.jobs.distill import distill
from keras_bert_layers.jobs.evaluate import evaluate
from keras_bert_layers.jobs.finetune import READING as FILE_FLAGS
from keras_bert_layers.jobs.finetune import finetune
from keras_bert_layers.jobs.pretrain import pretrain
from keras_bert_layers.jobs.results import as_json, writer_for
from keras_bert_layers.jobs.training import Recipe
from keras_bert_layers.jobs.vocab import extend, learn
from keras_bert_layers.metrics.classes import abridged
from keras_bert_layers.models.task_model import OurModel, set_options
from keras_bert_layers.serving.checking import check
from keras_bert_layers.serving.exporting import READING, export
from keras_bert_layers.serving.instructions import instructions
from keras_bert_layers.tasks.task import Axis


def run_vocab(args: Namespace) -> None:
    common = args.corpus, args.size, place_of(args.out)
    reading = _given(args, "encoding", "text")
    if args.extend:
        _print(extend(*common, source=args.extend, revision=args.revision, **reading))
    elif args.revision:
        raise InputError("--revision goes with --extend.")
    else:
        _print(learn(*common, lowercase=not args.cased, **reading))


def run_pretrain(args: Namespace) -> None:
    options = _given(args, "size", "dev", "mask_rate", "whole_words", "encoding")
    options["column"] = args.text
    start = {"source": args.model, "vocabulary": args.vocab}
    _print(pretrain(args.corpus, args.out, _recipe(args), nsp=not args.no_nsp, **start, **options))


def run_finetune(args: Namespace) -> None:
    # Whatever else the task's parser took is for the task.
    common = {"command", "task", "model", "train", "dev", "out", *vars(recipe := _recipe(args))}
    options = _given(args, *(name for name in vars(args) if name not in common))
    files = args.train, args.dev, args.out
    _print(finetune(args.task, args.model, *files, recipe, **options))


def run_distill(args: Namespace) -> None:
    options = _given(args, "model", "layers", "dev", "allow_no_answer", *FILE_FLAGS)
    options |= vars(_recipe(args))
    _print(distill(args.teacher, args.train, args.out, **options))


def run_evaluate(args: Namespace) -> None:
    options = _given(args, "max_length", "errors", "keep", "overwrite", *FILE_FLAGS)
    _print(abridged(evaluate(_model(args), args.file, **options)))


def run_predict(args: Namespace) -> None:
    if args.overwrite and not args.out:
        raise InputError("--overwrite goes with --out.")
    write = args.out and writer_for(args.out, [args.input or "-"], args.overwrite, vectors=True)
    predictor = Predictor.of(_model(args), max_length=args.max_length).with_prompt(args.prompt)
    axes = [output.axes for output in predictor.task.outputs.values()]
    suffix = place_of(args.out).suffix.lower() if write else None
    if suffix == ".npy" and (args.keep or axes != [(Axis.ROW, Axis.FEATURE)]):
        raise InputError("A .npy file holds an embedder's vectors, and nothing else.")
    wanted = predictor.task.wanted(labelled=False)
    with_text = bool(write) and wanted.words  # a file of entities means nothing without its texts
    answers = joined(predictor, stream_rows(*_rows(args, wanted)), with_text)
    if write:
        flat = answers if suffix in (".jsonl", ".ndjson") else map(as_columns, answers)
        write(flat, lambda: column_names(predictor, args.keep, with_text))
    for answer in answers:  # none are left, if they were written
        _print(answer)


def run_export(args: Namespace) -> None:
    model = _model(args)
    options = _given(args, "max_length", "max_characters", "max_results", "precision", "xla")
    options |= _given(args, "target", "calibrate", "batch", "pairs", "prompt", *READING)
    options |= _given(args, "examples", "warm_up")
    model = load(model) if isinstance(model, str) else model
    path = export(model, args.out, **options)
    print(instructions(path))


def run_check(args: Namespace) -> None:
    report = check(args.export)
    _print(report)
    if report["problems"]:
        sys.exit(1)


def run_convert(args: Namespace) -> None:
    model = load(args.source, revision=args.revision)
    save(model, args.out, format=args.to, overwrite=args.overwrite)
    print(args.out)


def _model(args: Namespace) -> OurModel | str:
    """The model's name, or the model itself if a flag changes it."""
    prompts = dict(getattr(args, "add_prompt", None) or ())
    if not (args.allow_no_answer or args.revision or prompts):
        return args.model
    model = load(args.model, revision=args.revision)
    if args.allow_no_answer:
        set_options(model, "allow_no_answer", allow_no_answer=True)
    if prompts:
        set_options(model, "add_prompt", prompts=getattr(model, "prompts", {}) | prompts)
    return model


def _rows(args: Namespace, wanted: Wanted) -> tuple[Any, Wanted, Reading]:
    """What to answer: a file, or the rows that are typed as arguments and flags."""
    flags = _given(args, "text", "text_pair", "question", "context")
    flags = {name: value for name, value in flags.items() if value is not None}
    if args.input and args.texts:
        raise InputError("Give texts or --input, not both.")
    if args.input or not (args.texts or flags or sys.stdin.isatty()):
        reading = Reading.of(**flags, encoding=args.encoding, keep=args.keep)
        return args.input or "-", wanted, reading
    if args.keep or args.encoding:
        raise InputError(f"--{'keep' if args.keep else 'encoding'} is for a file: give --input.")
    if files := [text for text in args.texts if os.path.isfile(text)]:  # noqa: PTH113 (never raises)
        raise InputError(
            f"{files[0]} is also a file. To answer its rows, give --input {files[0]}. To answer "
            "that name as a text, send it to standard input."
        )
    rest = [name for name in wanted.inputs if name not in flags]
    if bool(rest) != bool(args.texts) or len(args.texts) % (len(rest) or 1):
        raise InputError(f"Give the {' and '.join(wanted.inputs)} of each row, or --input FILE.")
    count = len(args.texts) // len(rest) if rest else 1
    columns = {name: args.texts[at :: len(rest)] for at, name in enumerate(rest)}
    columns |= {name: [value] * count for name, value in flags.items()}
    return given_by_keyword(None, wanted, columns)


def _recipe(args: Namespace) -> Recipe:
    return Recipe(**_given(args, *(field.name for field in fields(Recipe))))


def _given(args: Namespace, *names: str) -> dict[str, Any]:
    return {name: getattr(args, name) for name in names if name in args}


def _print(value: Any) -> None:
    print(as_json(value))
