"""One function for each command: arguments in, a library call, output out."""

import os
import sys
from argparse import Namespace
from functools import partial
from itertools import chain
from typing import Any

from keras_bert_layers.checkpoints import GivenHead, load, load_as_stored, save
from keras_bert_layers.checkpoints.formats import output_for
from keras_bert_layers.cli.standard_output import writing_results
from keras_bert_layers.data.inputs import find_inputs, rows_in
from keras_bert_layers.data.label_names import read_labels
from keras_bert_layers.data.opening import given_by_keyword
from keras_bert_layers.data.rows import located_rows
from keras_bert_layers.data.table import Reading, Schema
from keras_bert_layers.errors import InputError, without_secrets
from keras_bert_layers.inference.manifest import find_export
from keras_bert_layers.inference.predicting import Predictor
from keras_bert_layers.io.places import in_full, place_of
from keras_bert_layers.io.progress import progress
from keras_bert_layers.io.spreading import for_workers
from keras_bert_layers.jobs.answering import answers_for, column_names, refuse_unanswerable
from keras_bert_layers.jobs.corpus import tokenize_corpus
from keras_bert_layers.jobs.evaluate import evaluate
from keras_bert_layers.jobs.finetune import finetune
from keras_bert_layers.jobs.flags import Run, keywords
from keras_bert_layers.jobs.model_flags import MODEL_FLAGS, model_from_flags
from keras_bert_layers.jobs.pretrain import pretrain
from keras_bert_layers.jobs.results import as_json, guard_for, table_writer
from keras_bert_layers.jobs.vocab import extend, learn
from keras_bert_layers.metrics.classes import abridged
from keras_bert_layers.models.embedder_uses import with_dimensions, with_labels
from keras_bert_layers.serving.checking import check
from keras_bert_layers.serving.exporting import READING, export
from keras_bert_layers.serving.instructions import instructions
from keras_bert_layers.text.tokenizer import Tokenizer
from keras_bert_layers.workflows.bulk.job import predict_in_parts


def run_vocab(args: Namespace) -> None:
    common = args.corpus, args.size, place_of(args.out)
    reading = _given(args, "encoding", "text")
    if args.extend:
        print_result(extend(*common, source=args.extend, revision=args.revision, **reading))
    elif args.revision:
        raise InputError("--revision goes with --extend.")
    else:
        print_result(learn(*common, lowercase=not args.cased, **reading))


def run_corpus(args: Namespace) -> None:
    casing = {} if args.lowercase is None else {"lowercase": args.lowercase}
    tokenizer = Tokenizer.load(args.vocab or args.model, revision=args.revision, **casing)
    options = _given(args, "encoding", "text", "beam", "overwrite")
    print_result(tokenize_corpus(args.corpus, tokenizer, args.out, **options))


def run_pretrain(args: Namespace) -> None:
    options = keywords(args)
    options["nsp"] = not options.pop("no_nsp")
    print_result(pretrain(**options))


def run_finetune(args: Namespace) -> None:
    print_result(finetune(**keywords(args)))


def run_evaluate(args: Namespace) -> None:
    options = keywords(args, without=(*MODEL_FLAGS, "file"))
    print_result(abridged(evaluate(model_from_flags(args), args.file, **options)))


def run_predict(args: Namespace) -> None:
    out = args.out and place_of(args.out)
    labels_file = args.labels
    args.labels = args.labels and read_labels(args.labels)  # a worker may not have the file
    in_parts = out and (args.out.endswith(("/", os.sep)) or out.is_dir())
    if args.overwrite and not out:
        raise InputError("--overwrite goes with --out.")
    if not in_parts and (args.format or args.beam is not None):
        flag = "--format" if args.format else "--beam"
        raise InputError(f"{flag} goes with --out DIR/, with the slash, which writes parts.")
    flags = _given(args, "text", "text_pair", "question", "context")
    flags = {name: value for name, value in flags.items() if value is not None}
    if args.input and args.texts:
        raise InputError("Give texts or --input, not both.")
    piped = not (args.input or args.texts or flags or sys.stdin.isatty())
    inputs = find_inputs(args.input or ["-"] * piped, args.encoding, out if in_parts else None)
    reading = Reading.of(**flags, encoding=args.encoding, keep=args.keep)
    if in_parts:
        if not args.input:
            raise InputError("--out DIR/ goes with --input.")
        options = _given(args, "overwrite", "beam")
        options["format"] = args.format or "jsonl"
        print_result(
            predict_in_parts(partial(_predictor, _pinned(args)), inputs, reading, out, **options)
        )
        return

    write = None
    if out:
        guard = guard_for([labels_file, *(inputs or [place_of("-")])], [args.model], args.overwrite)
        write = table_writer(args.out, guard, vectors=True)
    predictor, suffix = _predictor(args), out.suffix.lower() if out else None
    refuse_unanswerable(predictor, suffix, args.keep)
    schema = predictor.task.schema(labelled=False)
    tables = (rows_in(table, schema, reading, len(inputs) > 1) for table in inputs)
    each = tables if inputs else [located_rows(*_typed_rows(args, flags, schema))]
    stream = chain.from_iterable(answers_for(predictor, rows, suffix) for rows in each)
    answers = progress("Predicting", stream, unit="rows")
    if write:
        write(answers, lambda: column_names(predictor, args.keep))
        return
    for answer in answers:
        print_result(answer)


def run_export(args: Namespace) -> None:
    args.labels = args.labels and read_labels(args.labels)  # once, as it may be a pipe
    model = model_from_flags(args)
    options = _given(args, "max_length", "max_characters", "max_results", "precision", "xla")
    options |= _given(args, "target", "calibrate", "pairs", "prompt", *READING)
    options |= _given(args, "examples", "warm_up", "labels", "kind", "dimensions", "overwrite")
    if isinstance(model, str):
        model = load_as_stored(model, GivenHead(args.labels, args.kind))
    path = export(model, args.out, **options)
    _show(without_secrets(instructions(path)))


def run_check(args: Namespace) -> None:
    report = check(args.export)
    print_result(report)
    if report["problems"]:
        sys.exit(1)


def run_convert(args: Namespace) -> None:
    out = place_of(args.out)
    output_for(out, args.to, guard_for([], [args.source], args.overwrite))
    model = load(args.source, **_given(args, "revision", "labels", "kind"))
    save(model, args.out, format=args.to, overwrite=args.overwrite)
    _show(str(out))


def _predictor(args: Namespace) -> Predictor:
    model = model_from_flags(args)
    if isinstance(model, str) and not find_export(model):
        model = load_as_stored(model, GivenHead(args.labels, args.kind))
    model = with_labels(with_dimensions(model, args.dimensions), args.labels, args.kind)
    predictor = Predictor.of(model, max_length=args.max_length, precision=args.precision)
    return predictor.with_prompt(args.prompt)


def _pinned(args: Namespace) -> Namespace:
    """The arguments, with a name for the model that means the same on every worker."""
    place = find_export(args.model) or place_of(args.model)
    model = args.model
    if place.exists():
        model = in_full(*for_workers([place], args.beam))
    return Namespace(**vars(args) | {"model": model, "input": None})


def _typed_rows(
    args: Namespace, flags: dict[str, str], schema: Schema
) -> tuple[Any, Schema, Reading]:
    """The rows that are typed as arguments and flags."""
    if args.keep or args.encoding:
        raise InputError(f"--{'keep' if args.keep else 'encoding'} is for a file: give --input.")
    if files := [text for text in args.texts if os.path.isfile(text)]:  # noqa: PTH113 (never raises)
        raise InputError(
            f"{files[0]} is also a file. To answer its rows, give --input {files[0]}. To answer "
            "that name as a text, send it to standard input."
        )
    rest = [name for name in schema.inputs if name not in flags]
    if bool(rest) != bool(args.texts) or len(args.texts) % (len(rest) or 1):
        raise InputError(f"Give the {' and '.join(schema.inputs)} of each row, or --input FILE.")
    count = len(args.texts) // len(rest) if rest else 1
    columns = {name: args.texts[at :: len(rest)] for at, name in enumerate(rest)}
    columns |= {name: [value] * count for name, value in flags.items()}
    return given_by_keyword(None, schema, columns)


def _given(args: Namespace, *names: str) -> dict[str, Any]:
    return {name: getattr(args, name) for name in names if name in args}


def print_result(value: object) -> None:
    _show(as_json(value))


def _show(text: str) -> None:
    with writing_results():
        print(text)


RUNS: dict[str, Run] = {
    "vocab": run_vocab,
    "corpus": run_corpus,
    "pretrain": run_pretrain,
    "finetune": run_finetune,
    "evaluate": run_evaluate,
    "predict": run_predict,
    "export": run_export,
    "check": run_check,
    "convert": run_convert,
}
