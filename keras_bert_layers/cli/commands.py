"""One function for each command: arguments in, a library call, output out."""

import sys
from argparse import Namespace
from collections.abc import Iterable, Sequence
from itertools import chain

from keras_bert_layers.checkpoints import GivenHead, load, load_as_stored, save
from keras_bert_layers.checkpoints.formats import output_for
from keras_bert_layers.cli.checks import has_typed_rows
from keras_bert_layers.cli.standard_output import writing_results
from keras_bert_layers.data.inputs import find_inputs, rows_in
from keras_bert_layers.data.label_names import read_labels
from keras_bert_layers.data.opening import as_table
from keras_bert_layers.data.reading import located_rows
from keras_bert_layers.data.rows import Located
from keras_bert_layers.data.schema import Schema
from keras_bert_layers.errors import InputError, without_secrets
from keras_bert_layers.io.places import Place, place_of
from keras_bert_layers.io.progress import progress
from keras_bert_layers.jobs.answering import answers_for, column_names, refuse_unanswerable
from keras_bert_layers.jobs.corpus import tokenize_corpus
from keras_bert_layers.jobs.evaluate import evaluate
from keras_bert_layers.jobs.finetune import finetune
from keras_bert_layers.jobs.flags import Result, Run, input_flags, keywords
from keras_bert_layers.jobs.from_flags import (
    MODEL_FLAGS,
    model_from_flags,
    predictor_from_flags,
    reading_from_flags,
)
from keras_bert_layers.jobs.pretrain import pretrain
from keras_bert_layers.jobs.results import as_json, guard_for, table_writer
from keras_bert_layers.jobs.vocab import extend, learn
from keras_bert_layers.metrics.classes import abridged
from keras_bert_layers.serving.checking import check
from keras_bert_layers.serving.exporting import export
from keras_bert_layers.serving.instructions import instructions
from keras_bert_layers.text.tokenizer import Tokenizer


def run_vocab(args: Namespace) -> Result:
    out = place_of(args.out)
    reading = {"encoding": args.encoding, "text": args.text}
    if args.extend:
        source = args.extend
        return extend(args.corpus, args.size, out, source=source, revision=args.revision, **reading)
    return learn(args.corpus, args.size, out, lowercase=not args.cased, **reading)


def run_corpus(args: Namespace) -> Result:
    casing = {}
    if args.lowercase is not None:
        casing["lowercase"] = args.lowercase
    tokenizer = Tokenizer.load(args.vocab or args.model, revision=args.revision, **casing)
    options = keywords(args, without=("vocab", "model", "revision", "lowercase"))
    return tokenize_corpus(tokenizer=tokenizer, **options)


def run_pretrain(args: Namespace) -> Result:
    return pretrain(nsp=not args.no_nsp, **keywords(args, without=["no_nsp"]))


def run_finetune(args: Namespace) -> Result:
    return finetune(**keywords(args))


def run_evaluate(args: Namespace) -> Result:
    options = keywords(args, without=(*MODEL_FLAGS, "file"))
    if args.against is not None:
        for_other = vars(args) | {"model": args.against, "revision": None}
        options["against"] = model_from_flags(Namespace(**for_other))
    return abridged(evaluate(model_from_flags(args), args.file, **options))


def run_predict(args: Namespace) -> None:
    labels_file = args.labels
    args.labels = labels_file and read_labels(labels_file)  # once, as it may be a pipe
    inputs = _inputs_to_predict(args)
    write = None
    suffix = None
    if args.out:
        guarded = inputs or [place_of("-")]
        guard = guard_for([labels_file, *guarded], [args.model], args.overwrite)
        write = table_writer(args.out, guard, vectors=True)
        suffix = place_of(args.out).suffix.lower()

    predictor = predictor_from_flags(args)
    refuse_unanswerable(predictor, suffix, args.keep)
    tables = _tables_to_predict(args, inputs, predictor.task.schema(labelled=False))
    stream = chain.from_iterable(answers_for(predictor, rows, suffix) for rows in tables)
    answers = progress("Predicting", stream, unit="rows")
    if write:
        write(answers, lambda: column_names(predictor, args.keep))
        return
    for answer in answers:
        print_json(answer)


def _inputs_to_predict(args: Namespace) -> list[Place]:
    """Return the files to answer. There are none if the rows are typed as arguments and flags."""
    if args.input:
        return find_inputs(args.input, args.encoding)
    if has_typed_rows(args):
        return []
    return find_inputs(["-"], args.encoding)


def _tables_to_predict(
    args: Namespace, inputs: Sequence[Place], schema: Schema
) -> Iterable[Iterable[Located]]:
    if not inputs:
        return [_typed_rows(args, schema)]
    reading = reading_from_flags(args)
    return (rows_in(table, schema, reading, len(inputs) > 1) for table in inputs)


def _typed_rows(args: Namespace, schema: Schema) -> Iterable[Located]:
    """Return the typed rows. A flag gives one input to them all, and the texts give the rest."""
    flags = input_flags(args)
    rest = [name for name in schema.inputs if name not in flags]
    if args.texts and not rest:  # they are second texts, if the model can also read pairs
        rest = [name for name in schema.optional if name not in flags]
    if rest:
        count, left_over = divmod(len(args.texts), len(rest))
    else:
        count = 1
        left_over = len(args.texts)
    if left_over or not count:
        raise InputError(f"Give the {' and '.join(schema.inputs)} of each row, or --input FILE.")
    columns = {name: args.texts[at :: len(rest)] for at, name in enumerate(rest)}
    columns |= {name: [value] * count for name, value in flags.items()}
    return located_rows(as_table(None, schema, keywords=columns), schema)


def run_export(args: Namespace) -> None:
    args.labels = args.labels and read_labels(args.labels)  # once, as it may be a pipe
    model = model_from_flags(args)
    if isinstance(model, str):
        model = load_as_stored(model, GivenHead(args.labels, args.kind))
    path = export(model, args.out, **keywords(args, without=(*MODEL_FLAGS, "out")))
    print_line(without_secrets(instructions(path)))


def run_check(args: Namespace) -> None:
    report = check(args.export)
    print_json(report)
    if report["problems"]:
        sys.exit(1)


def run_convert(args: Namespace) -> None:
    out = place_of(args.out)
    output_for(out, args.to, guard_for([], [args.source], args.overwrite))
    model = load(args.source, revision=args.revision, labels=args.labels, kind=args.kind)
    save(model, args.out, format=args.to, overwrite=args.overwrite)
    print_line(str(out))


def print_json(value: object) -> None:
    print_line(as_json(value))


def print_line(text: str) -> None:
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
