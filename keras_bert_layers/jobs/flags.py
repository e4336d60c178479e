"""What commands are made of: the table of commands, and the flags that several of them share.

Nothing heavy is imported here, so that `kbl --help` is quick.
"""

import argparse
from collections.abc import Callable, Collection, Mapping
from functools import partial
from typing import Any

from keras_bert_layers.jobs import flag_values
from keras_bert_layers.models.config import PRECISIONS
from keras_bert_layers.options import Option
from keras_bert_layers.tasks.classify.options import KINDS
from keras_bert_layers.tasks.embed.options import ADD_PROMPT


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
        type=flag_values.for_argparse(parse),
        choices=option.choices,
        default=option.default,
        metavar=metavar,
        help=option.help,
    )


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


def training(parser: argparse.ArgumentParser, by_recipe: bool = False) -> None:
    def choice(name: str, usual: object, meaning: str, **kind: Any) -> None:
        default, shown = (None, "the recipe's") if by_recipe else (usual, usual or "the model's")
        add(name, default=default, help=f"{meaning} ({0 if default == 0 else shown})", **kind)

    parser.add_argument("--out", required=True, metavar="DIR")
    revision(parser)
    group = parser.add_argument_group("training")
    length, add = group.add_mutually_exclusive_group().add_argument, group.add_argument
    length("--epochs", type=flag_values.count, metavar="N")
    length("--steps", type=flag_values.count, metavar="N")
    add(
        "--batch-size",
        type=flag_values.count,
        default=32,
        metavar="N",
        help="over all replicas (32)",
    )
    add(
        "--learning-rate",
        type=flag_values.rate,
        metavar="R",
        help="the peak; by default to suit the model",
    )
    share: Any = {"type": flag_values.fraction, "metavar": "F"}
    choice("--warmup", 0.1, "the share of the steps in which the rate rises", **share)
    choice("--hold", 0.0, "the share for which it then stays, before it falls", **share)
    choice("--weight-decay", 0.01, "of matrices", **share)
    lower = "the rate's share in the last block, and again in each below it (1)"
    add("--layer-decay", type=flag_values.rate, default=1.0, metavar="F", help=lower)
    adapters = "freeze the encoder and train adapters of this rank, which --out/adapter gets too"
    add("--lora", type=flag_values.count, metavar="RANK", help=adapters)
    kinds = "lamb is for batches of thousands, and muon for training from scratch"
    choice("--optimizer", "adamw", kinds, choices=("adamw", "lamb", "muon"))
    choice("--beta-2", 0.999, "Adam's second beta", **share)
    choice("--dropout", None, "for this run; the saved model keeps its own", **share)
    add("--max-length", type=flag_values.count, metavar="N", help="tokens in a row or window")
    lowercase(add)
    add("--seed", type=flag_values.seed, default=0, metavar="N")
    add("--strategy", default="auto", help="one, mirrored, mirrored:N, multi-worker or tpu:NAME")
    fastest = "auto takes mixed_bfloat16 with XLA where that is faster, and else float32 (auto)"
    add("--precision", choices=("auto", *PRECISIONS), default="auto", help=fastest)
    add(
        "--accumulate",
        type=flag_values.count,
        default=1,
        metavar="N",
        help="run each batch in N pieces",
    )
    again = "compute each block twice, in far less memory; by default if memory would run short"
    add("--remat", action=argparse.BooleanOptionalAction, help=again)
    compiled = "compile the step; by default on a GPU, if the run is long enough to repay it"
    add("--xla", action=argparse.BooleanOptionalAction, help=compiled)
    add(
        "--checkpoint-every", type=flag_values.count, default=1000, metavar="N", help="steps (1000)"
    )


def lowercase(add: Callable[..., Any]) -> None:
    add("--lowercase", action=argparse.BooleanOptionalAction, help="override the model's casing")


def answering(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--max-length", type=flag_values.count, metavar="N", help="tokens in a row or window")
    revision(parser)
    no_answer(parser)


def precision(parser: argparse.ArgumentParser) -> None:
    halved = "half precision is several times as fast on a GPU, once it is compiled (float32)"
    parser.add_argument("--precision", choices=PRECISIONS, help=halved)


def no_answer(parser: argparse.ArgumentParser) -> None:
    elsewhere = "for a model trained on SQuAD 2.0 elsewhere"
    parser.add_argument("--allow-no-answer", action="store_true", help=elsewhere)


def keep(parser: argparse.ArgumentParser, where: str) -> None:
    listed: Any = {"type": lambda text: text.split(","), "action": "extend", "default": []}
    copied = f"copy these columns into each {where}"
    parser.add_argument("--keep", metavar="COLUMN,...", help=copied, **listed)


def offsets(parser: argparse.ArgumentParser) -> None:
    add_option(parser, "offsets", OFFSETS)


def overwrite(parser: argparse.ArgumentParser, what: str) -> None:
    parser.add_argument("--overwrite", action="store_true", help=f"replace {what} that is there")


def revision(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--revision", help="the model's branch, tag or commit on the Hub")


def split(parser: argparse.ArgumentParser, usual: str) -> None:
    parser.add_argument("--split", metavar="NAME", help=f"which of a folder's judgements {usual}")


def dimensions(parser: argparse.ArgumentParser) -> None:
    cut = "cut an embedder's vectors to so many values"
    parser.add_argument("--dimensions", type=flag_values.count, metavar="N", help=cut)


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
