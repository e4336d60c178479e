"""What commands are made of: the table of commands, and the flags that several of them share.

Nothing heavy is imported here, so that `kbl --help` is quick.
"""

import argparse
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial, wraps
from typing import Any, TypeVar

from keras_bert_layers.errors import InputError
from keras_bert_layers.fitting.options import check_strategy
from keras_bert_layers.jobs import checks
from keras_bert_layers.jobs.parser import Parser, Section, ValueCheck
from keras_bert_layers.jobs.recipes import FAST, PAPER, Recipe, Trait
from keras_bert_layers.models.config import PRECISIONS
from keras_bert_layers.options import COUNT, FRACTION, Option, declared_options
from keras_bert_layers.tasks.classify.options import KINDS
from keras_bert_layers.tasks.embed.options import ADD_PROMPT

MODEL = "a Hugging Face Hub name, or a checkpoint's path or URL"
CORPUS = "files, folders or globs, here or at a URL"
FORMS = "ending in .jsonl, .csv or .parquet"
RESUMES = "The same command again resumes."
HELD_OUT = "or a share of --train to hold out, such as 0.1"
COLUMNS = {
    "text": "the texts",
    "text_pair": "the second texts of pairs",
    "negative": "the texts that do not match",
    "label": "the labels, scores, tags or answers",
    "question": "the questions",
    "context": "the passages that hold the answers",
}
INPUTS = ("text", "text_pair", "question", "context")
# Where the help shows each option of a `Recipe`. Any other is among the last.
RECIPE_SECTIONS = {
    Section.COMMON: ("batch_size", "learning_rate", "max_length", "seed"),
    Section.TASK: ("lora", "lowercase", "revision"),
    Section.OPTIMIZER: (*PAPER, "layer_decay"),
    Section.SPEED: ("precision", "accumulate", "strategy", "xla", "remat"),
}
INT8_IS_EXPORTED = "For int8 quantization, run kbl export --precision int8."
# The flags whose value itself looks like flags, which argparse would take for ours.
TAKING_FLAGS: set[str] = set()

T = TypeVar("T")
Result = Mapping[str, object] | None  # a command prints it as one line of JSON
Run = Callable[[argparse.Namespace], Result]


class Commands:
    """The subcommands of a parser, each with the function that runs it."""

    def __init__(self, parser: Parser, dest: str = "command") -> None:
        self._parent = parser
        self._parsers = parser.add_subparsers(
            dest=dest, required=True, metavar=dest.upper(), prog=parser.prog
        )
        self._subcommands: dict[str, Commands] = {}

    def add(
        self, name: str, summary: str, run: Run | None = None, examples: Sequence[str] = ()
    ) -> Parser:
        """Add a command, and return its parser. Without `run`, its parent command's is used."""
        parser = self._parsers.add_parser(name, help=summary, summary=summary, examples=examples)
        if run:
            parser.set_defaults(run_command=run)
        self._parent.commands[name] = parser
        return parser

    def parser(self, name: str) -> Parser:
        """Return the parser of a command that has been added, to give it more flags."""
        return self._parent.commands[name]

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


def input_flags(args: argparse.Namespace) -> dict[str, str]:
    """Return those of the flags for a model's inputs that were given."""
    given = vars(args)
    return {name: given[name] for name in INPUTS if given[name] is not None}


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


def add_option(
    parser: Parser,
    name: str,
    option: Option,
    section: Section | argparse._MutuallyExclusiveGroup = Section.TASK,
    check: ValueCheck | None = None,
) -> None:
    """Add the flag of a declared option. One with no help has no flag."""
    if option.help is None:
        return
    add = partial(parser.add, "--" + name.replace("_", "-"), option.help, section, check=check)
    if option.switch and option.default is False:
        add(action="store_true")
        return
    if option.switch:
        add(action=argparse.BooleanOptionalAction, default=option.default)
        return
    parse = option.parse or str
    metavar = option.metavar
    if option.range is not None:
        parse = option.range.parse
        metavar = metavar or option.range.metavar
    add(
        action="append" if option.repeated else "store",
        type=for_argparse(parse),
        choices=option.choices,
        default=option.default,
        metavar=metavar,
    )


def with_recipes_default(name: str, option: Option) -> Option:
    """Add to an option's help its default, which pretraining's fast recipe may change."""
    usual = "the model's" if PAPER[name] is None else PAPER[name]
    default = f"Default: {usual}"
    if FAST[name] != PAPER[name]:
        default += f", but {FAST[name]} in pretraining's fast recipe"
    return replace(option, help=f"{option.help} {default}.")


# The flags that several commands share. Each function adds its own to a parser.


def training(parser: Parser, by_recipe: bool = False) -> None:
    """Add a flag for each option of a `Recipe`. With `by_recipe`, --recipe gives the defaults."""
    folder = "The run's folder or URL. It holds the checkpoints, and in the end the model."
    parser.add("--out", folder, required=True, metavar="DIR")
    length = parser.one_of()
    sections = {name: section for section, names in RECIPE_SECTIONS.items() for name in names}
    for name, option in declared_options(Recipe).items():
        if name in PAPER:
            option = with_recipes_default(name, option)
            option = replace(option, default=None if by_recipe else PAPER[name])
        section = length if Trait.LENGTH in option.traits else sections.get(name, Section.OTHER)
        add_option(parser, name, option, section)
    parser.checks.append(lambda args: check_strategy(args.strategy))
    parser.twins["--precision"] = INT8_IS_EXPORTED
    parser.twins["--warm-up"] = "The learning rate's warm-up is --warmup."
    parser.twins["--warmup"] = (
        "It is a share of the steps, such as 0.1. To warm up a server, run kbl export --warm-up."
    )


def as_in_training(parser: Parser, *names: str) -> None:
    """Add flags that mean the same here as in the commands that train."""
    for name in names:
        add_option(parser, name, declared_options(Recipe)[name])


def model_or_export(parser: Parser, what: str = "The model") -> None:
    parser.add("model", f"{what}: {MODEL}; or an export.", check=checks.model, metavar="MODEL")


def answering(parser: Parser) -> None:
    max_length(parser)
    revision(parser)
    no_answer(parser)


def max_length(parser: Parser) -> None:
    longest = "The maximum sequence length of a row or a window, in tokens. Default: the model's."
    parser.add("--max-length", longest, Section.TASK, type=count, metavar="N")


def precision(parser: Parser) -> None:
    halved = (
        "Half precision is faster for many rows on a GPU, but is compiled first. Default: float32."
    )
    parser.add("--precision", halved, Section.SPEED, twin=INT8_IS_EXPORTED, choices=PRECISIONS)


def no_answer(parser: Parser) -> None:
    elsewhere = "Let a question answerer give no answer, if it was trained on SQuAD 2.0 elsewhere."
    parser.add("--allow-no-answer", elsewhere, Section.TASK, action="store_true")


def keep(parser: Parser, where: str) -> None:
    parser.add(
        "--keep",
        f"Copy these columns of the input, such as an id, into each {where}. Default: none.",
        type=lambda text: text.split(","),
        action="extend",
        default=[],
        metavar="COLUMN,...",
    )


def offsets(parser: Parser) -> None:
    counted = "What the offsets of entities count. Default: detected, or the command stops."
    parser.add("--offsets", counted, Section.DATA, choices=("code-points", "utf-16"))


def overwrite(parser: Parser) -> None:
    replacing = "Replace the output if it is there already."
    parser.add("--overwrite", replacing, Section.OTHER, action="store_true")


def revision(parser: Parser) -> None:
    as_in_training(parser, "revision")


def split(parser: Parser, usual: str = "train") -> None:
    which = f"Which split of a dataset's folder to read. Default: {usual}."
    parser.add("--split", which, Section.DATA, metavar="NAME")
    parser.twins["--split"] = "To hold out a share of the rows in training, give --dev 0.1."


def dimensions(parser: Parser) -> None:
    cut = "Cut an embedder's vectors to their first N values. Default: all of them."
    twin = "Several sizes are for training: kbl finetune embed --dimensions."
    parser.add("--dimensions", cut, Section.TASK, twin=twin, type=count, metavar="N")


def prompts(parser: Parser) -> None:
    named = "The name of an embedder's prompt for each text, or none. Default: the model's own."
    twin = "It takes a prompt's name. To give a prompt's text, use --add-prompt NAME=TEXT."
    parser.add("--prompt", named, Section.TASK, twin=twin, metavar="NAME")
    add_prompt(parser)
    parser.twins["--add-prompt"] = "To choose one of the model's prompts, give --prompt NAME."


def labels(parser: Parser, also: str = "") -> None:
    names = f"A file of names for numbered labels, one on each line. {also}Default: none."
    parser.add("--labels", names, Section.DATA, check=checks.labels, metavar="FILE")


def zero_shot(parser: Parser) -> None:
    labels(
        parser,
        "With an embedder, the names make a zero-shot classifier, and each may be followed by a "
        "tab and a description. With a PEFT adapter, they name its head's outputs. ",
    )
    kind = "The kind of the classifier that --labels names. Default: multi-class for zero-shot."
    parser.add("--kind", kind, Section.DATA, choices=KINDS)


def add_prompt(parser: Parser) -> None:
    add_option(parser, "add_prompt", ADD_PROMPT)


def columns(parser: Parser, *roles: str, also: str = "") -> None:
    """Add a flag that names the column of each role."""
    for role in roles:
        holds = COLUMNS.get(role, f"the {role}")
        column = f"The name or number of the column with {holds}. {also}Default: inferred."
        parser.add("--" + role.replace("_", "-"), column, Section.DATA, metavar="COLUMN")
    if "text" in roles:
        parser.twins["--text"] = "--text names a column here, and is neither a text nor a file."
    if "label" in roles:
        parser.twins["--label"] = "--label names a column, and --labels a file of label names."
        parser.twins["--labels"] = "To name the column of labels, give --label."


def encoding(parser: Parser) -> None:
    named = "The encoding of the files, such as utf-8 or gb18030. Default: detected."
    parser.add("--encoding", named, Section.DATA, check=checks.encoding, metavar="NAME")
