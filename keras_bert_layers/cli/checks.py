"""Whether the flags of each core command go together. These checks need no TensorFlow."""

import os
import select
import stat
import sys
from argparse import Namespace

from keras_bert_layers.errors import InputError, argument
from keras_bert_layers.jobs.flags import input_flags
from keras_bert_layers.jobs.recipes import FinetuneOptions, PretrainingOptions, Recipe
from keras_bert_layers.jobs.shares import refuse_share_of_corpus
from keras_bert_layers.options import declared_options
from keras_bert_layers.serving.options import check_choices

PIPE_WAIT = 1.0  # seconds for the program that writes to standard input to begin


def finetune(args: Namespace) -> None:
    names = declared_options(FinetuneOptions).keys() & vars(args).keys()
    options = FinetuneOptions(**{name: getattr(args, name) for name in names})
    if args.dev is None:
        options.refuse_what_needs_dev()


def pretrain(args: Namespace) -> None:
    recipe = Recipe.among(vars(args))
    options = PretrainingOptions(
        vocab=args.vocab, size=args.size, family=args.family, neighbour_start=args.neighbour_start
    )
    options.refuse_mixed_starts(recipe, continued=args.model is not None)
    refuse_share_of_corpus(args.dev)
    recipe.require_length()


def export(args: Namespace) -> None:
    check_choices(args.target, args.precision, args.xla, args.calibrate is not None)
    for name in args.warm_up or ():
        if name.replace(".", "", 1).isdecimal():
            raise InputError(f"--warm-up {name} should name a signature, such as serving_default.")


def predict(args: Namespace) -> None:
    if args.input and args.texts:
        raise InputError("Give texts or --input, not both.")
    if not has_typed_rows(args):
        return
    values = input_flags(args)
    for text in [*args.texts, *values.values()]:
        if os.path.isfile(text):  # noqa: PTH113 (never raises)
            raise InputError(
                f"{text} is also a file. To answer its rows, give --input {text}. To answer "
                "that name as a text, send it to standard input."
            )
    could_be_columns = values and not any(" " in value for value in values.values())
    if could_be_columns and not args.texts and _has_piped_input():
        first = argument(next(iter(values)))
        raise InputError(
            f"Without --input, {first} is the text itself, and standard input is not read. To name "
            "a column of standard input, add --input -. To answer that text, add < /dev/null."
        )
    for flag, value in {"--keep": args.keep, "--encoding": args.encoding}.items():
        if value:
            raise InputError(f"{flag} is for a file: give --input.")


def has_typed_rows(args: Namespace) -> bool:
    """Whether the rows of `kbl predict` are its arguments and flags, and no file or pipe."""
    if args.input:
        return False
    return bool(args.texts or input_flags(args)) or sys.stdin.isatty()


def _has_piped_input() -> bool:
    """Whether standard input is a file or a pipe that has something to read."""
    try:
        is_data = stat.S_IFMT(os.fstat(sys.stdin.fileno()).st_mode) in (stat.S_IFIFO, stat.S_IFREG)
    except (OSError, ValueError):  # it is closed, or Python has replaced it
        return False
    if not is_data or not select.select([sys.stdin], [], [], PIPE_WAIT)[0]:
        return False
    return bool(sys.stdin.read(1))  # if there is anything, the command stops
