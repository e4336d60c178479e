"""What commands are made of: the table of commands, and the flags that several of them share.

Nothing heavy is imported here, so that `kbl --help` is quick.
"""

import argparse
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from functools import partial, wraps
from typing import Any, TypeVar

from keras_bert_layers.errors import InputError
from keras_bert_layers.jobs.recipes import PAPER, Recipe, Trait
from keras_bert_layers.models.config import PRECISIONS
from keras_bert_layers.options import COUNT, FRACTION, Option, declared_options
from keras_bert_layers.tasks.classify.options import KINDS
from keras_bert_layers.tasks.embed.options import ADD_PROMPT

MODEL = "a Hugging Face Hub name, or a checkpoint's path or URL"
CORPUS = "files, folders or globs, here or at a URL"
LABELS = "names for numbered labels, one on each line"
FORMS = "ending in .jsonl, .csv or .parquet"
OFFSETS = Option(
    help="what the offsets of spans count, where it could be either",
    choices=("code-points", "utf-16"),
)
# The flags whose value itself looks like flags, which argparse would take for ours.
TAKING_FLAGS: set[str] = set()

T = TypeVar("T")
Result = Mapping[str, object] | None  # a command prints it as one line of JSON
Run = Callable[[argparse.Namespace], Result]


class Commands:
    """The subcommands of a parser, each with the function that runs it."""

    def __init__(self, parser: argparse.ArgumentParser, dest: str = "command") -> None:
        self._parsers = parser.add_subparsers(dest=dest, required=True, metavar=dest.upper())
        self._subcommands: dict[str, Commands] = {}

    def add(self, name: str, summary: str, run: Run | None = None) -> argparse.ArgumentParser:
        """Add a command, and return its parser. Without `run`, its parent command's is used."""
        parser = self._parsers.add_parser(
            name, help=summary, description=summary, allow_abbrev=False
        )
        if run:
            parser.set_defaults(run_command=run)
        return parser

    def parser(self, name: str) -> argparse.ArgumentParser:
        """Return the parser of a command that has been added, to give it more flags."""
        return self._parsers.choices[name]

    def subcommands(self, name: str, dest: str = "task") -> "Commands":
        """Return the commands under one, as `classify` is under `finetune`."""
        if name not in self._subcommands:
            self._subcommands[name] = Commands(self.parser(name), dest)
        return self._subcommands[name]

    def wrap(self, name: str, wrapper: Callable[[Run, argparse.Namespace], Result]) -> None:
        """Run a command through `wrapper`, which is given the function that ran it until now."""
        parser = self.parser(name)
        parser.set_defaults(run_command=partial(wrapper, parser.get_default("run_command")))


def keywords(args: argparse.Namespace, without: Collection[str] = ()) -> dict[str, Any]:
    """Return a command's arguments, for a function that has a keyword for each."""
    left_out = {"command", "run_command", *without}
    return {name: value for name, value in vars(args).items() if name not in left_out}


def for_argparse(parse: Callable[[str], T]) -> Callable[[str], T]:
    """Wrap a parser of a flag's text, so that argparse shows the message of its `InputError`."""

    @wraps(parse)  # argparse names it in the message for any other error
    def convert(text: str) -> T:
        try:
            return parse(text)
        except InputError as error:
            raise argparse.ArgumentTypeError(str(error)) from error

    return convert


# For argparse's `type`.
count = for_argparse(COUNT.parse)
fraction = for_argparse(FRACTION.parse)


def add_option(parser: argparse._ActionsContainer, name: str, option: Option) -> None:
    """Add the flag of a declared option, to a parser or a group. One with no help has no flag."""
    if option.help is None:
        return
    flag = "--" + name.replace("_", "-")
    if option.switch and option.default is False:
        parser.add_argument(flag, action="store_true", help=option.help)
        return
    if option.switch:
        both_forms = argparse.BooleanOptionalAction
        parser.add_argument(flag, action=both_forms, default=option.default, help=option.help)
        return
    parse = option.parse or str
    metavar = option.metavar
    if option.range is not None:
        parse = option.range.parse
        metavar = metavar or option.range.metavar
    parser.add_argument(
        flag,
        action="append" if option.repeated else "store",
        type=for_argparse(parse),
        choices=option.choices,
        default=option.default,
        metavar=metavar,
        help=option.help,
    )


# The flags that several commands share. Each function adds its own to a parser.


def training(parser: argparse.ArgumentParser, by_recipe: bool = False) -> None:
    """Add a flag for each option of a `Recipe`. With `by_recipe`, --recipe gives the defaults."""
    parser.add_argument("--out", required=True, metavar="DIR")
    group = parser.add_argument_group("training")
    length = group.add_mutually_exclusive_group()
    for name, option in declared_options(Recipe).items():
        if name in PAPER:
            option = _with_recipes_default(option, PAPER[name], by_recipe)
        add_option(length if Trait.LENGTH in option.traits else group, name, option)


def _with_recipes_default(option: Option, usual: object, by_recipe: bool) -> Option:
    if by_recipe:
        return replace(option, help=f"{option.help} (the recipe's)")
    shown = "the model's" if usual is None else usual
    return replace(option, default=usual, help=f"{option.help} ({shown})")


def as_in_training(parser: argparse.ArgumentParser, *names: str) -> None:
    """Add flags that mean the same here as in the commands that train."""
    for name in names:
        add_option(parser, name, declared_options(Recipe)[name])


def answering(parser: argparse.ArgumentParser) -> None:
    as_in_training(parser, "max_length", "revision")
    no_answer(parser)


def precision(parser: argparse.ArgumentParser) -> None:
    halved = "half precision is for many rows on a GPU, as it is compiled first (float32)"
    parser.add_argument("--precision", choices=PRECISIONS, help=halved)


def no_answer(parser: argparse.ArgumentParser) -> None:
    elsewhere = "for a model trained on SQuAD 2.0 elsewhere"
    parser.add_argument("--allow-no-answer", action="store_true", help=elsewhere)


def keep(parser: argparse.ArgumentParser, where: str) -> None:
    parser.add_argument(
        "--keep",
        type=lambda text: text.split(","),
        action="extend",
        default=[],
        metavar="COLUMN,...",
        help=f"copy these columns into each {where}",
    )


def offsets(parser: argparse.ArgumentParser) -> None:
    add_option(parser, "offsets", OFFSETS)


def overwrite(parser: argparse.ArgumentParser, what: str) -> None:
    parser.add_argument("--overwrite", action="store_true", help=f"replace {what} that is there")


def revision(parser: argparse.ArgumentParser) -> None:
    as_in_training(parser, "revision")


def split(parser: argparse.ArgumentParser, usual: str) -> None:
    add_option(parser, "split", split_option(usual))


def split_option(usual: str) -> Option:
    return Option(help=f"which split of a dataset's folder {usual}", metavar="NAME")


def dimensions(parser: argparse.ArgumentParser) -> None:
    cut = "cut an embedder's vectors to so many values"
    parser.add_argument("--dimensions", type=count, metavar="N", help=cut)


def prompts(parser: argparse.ArgumentParser) -> None:
    add_prompt(parser)
    parser.add_argument(
        "--prompt", metavar="NAME", help="put this prompt, or none, before each text"
    )


def zero_shot(parser: argparse.ArgumentParser, also: str = "") -> None:
    listed = (
        "names for the outputs of an adapter's head; or names, each perhaps with a tab and a "
        "description, which make an embedder a classifier"
    )
    parser.add_argument("--labels", metavar="FILE", help=also + listed)
    kind = "of that head, or of that classifier, which is multi-class by default"
    parser.add_argument("--kind", choices=KINDS, help=kind)


def add_prompt(parser: argparse.ArgumentParser) -> None:
    add_option(parser, "add_prompt", ADD_PROMPT)


def columns(parser: argparse.ArgumentParser, *names: str, more: str = "") -> None:
    for name in names:
        parser.add_argument(f"--{name}", metavar="COLUMN", help=f"its name or number{more}")


def encoding(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--encoding", metavar="NAME", help="default: detected")
