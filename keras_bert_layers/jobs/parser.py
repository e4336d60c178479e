"""The parser of one command: its flags in sections, its examples, and its checks.

Nothing heavy is imported here, so that the help is quick.
"""

import argparse
import shutil
import textwrap
from collections.abc import Callable, Sequence
from enum import Enum
from functools import partial
from typing import Any, NoReturn

from keras_bert_layers.errors import without_secrets

# Raises `InputError` for a mistake in a command's arguments. It must not import Keras.
Check = Callable[[argparse.Namespace], None]
# The same for one value of one argument.
ValueCheck = Callable[[str, argparse.Namespace], None]


class Section(Enum):
    """The headings of a command's help, in their order."""

    COMMON = "common options"
    TASK = "the model and its task"
    DATA = "reading the data"
    OPTIMIZER = "optimizer and schedule"
    SPEED = "memory, speed and devices"
    OTHER = "other options"


class _Formatter(argparse.RawDescriptionHelpFormatter):
    def _split_lines(self, text: str, width: int) -> list[str]:
        """Wrap a help without breaking a flag's name at its hyphens."""
        return textwrap.wrap(text, width, break_on_hyphens=False)


class Parser(argparse.ArgumentParser):
    """A command's parser. It takes no abbreviations, which a later flag could make mean another.

    Attributes:
        summary: what the command does, in a sentence.
        examples: whole command lines.
        commands: those under this one, by name.
        checks: what is checked before TensorFlow is imported.
        twins: for a flag that is easily taken for another, a sentence that names the other. It
            ends any message about that flag, which this command need not have.
    """

    def __init__(self, prog: str, summary: str, examples: Sequence[str] = ()) -> None:
        super().__init__(prog, formatter_class=_Formatter, add_help=False, allow_abbrev=False)
        self.summary = summary
        self.examples = list(examples)
        self.commands: dict[str, Parser] = {}
        self.checks: list[Check] = []
        self.twins: dict[str, str] = {}
        self.sections = {section: self.add_argument_group(section.value) for section in Section}
        self.sections[Section.OTHER].add_argument(
            "-h", "--help", action="help", help="Show this help."
        )

    def add(
        self,
        name: str,
        help: str,
        section: Section | argparse._MutuallyExclusiveGroup = Section.COMMON,
        *,
        check: ValueCheck | None = None,
        twin: str | None = None,
        **settings: Any,
    ) -> None:
        """Add a flag or a positional argument. `settings` are those of `add_argument`."""
        group = self.sections[section] if isinstance(section, Section) else section
        container = group if name.startswith("-") else self
        action = container.add_argument(name, help=help, **settings)
        if check:
            self.checks.append(partial(_check_values, action, check))
        if twin:
            self.twins[name] = twin

    def one_of(self, required: bool = False) -> argparse._MutuallyExclusiveGroup:
        """Return a place among the common options for flags that exclude each other."""
        return self.sections[Section.COMMON].add_mutually_exclusive_group(required=required)

    def arguments(self) -> list[argparse.Action]:
        """Return the positional arguments and the flags, in the order of the help."""
        return [action for group in self._action_groups for action in group._group_actions]

    def synopsis(self) -> str:
        """Return how the command is called, with only what it cannot do without."""
        words = [self.prog]
        for action in self.arguments():
            if action.required or not action.option_strings:
                words.append(spelled(action))
        for group in self._mutually_exclusive_groups:
            if group.required:
                words.append(f"({' | '.join(map(spelled, group._group_actions))})")
        return " ".join([*words, "[options]"])

    def format_help(self) -> str:
        self.usage = self.synopsis()
        self.description = textwrap.fill(self.summary, shutil.get_terminal_size().columns - 2)
        if self.examples:
            self.description += "\n  ".join(["\n\nexamples:", *self.examples])
        return super().format_help()

    def error(self, message: str) -> NoReturn:
        """Exit with one line, in place of argparse's list of every flag."""
        for flag, twin in self.twins.items():
            if message.startswith(f"argument {flag}:"):
                message = f"{message.removesuffix('.')}. {twin}"
        self.exit(2, f"{self.prog}: error: {without_secrets(message)}\n")


def spelled(action: argparse.Action) -> str:
    """Return an argument as the help shows it, with a name for its value."""
    flags = ", ".join(action.option_strings)
    if action.nargs == 0:
        return flags
    value = str(action.metavar or action.dest.upper())
    if action.choices and not action.metavar:
        value = "{" + ",".join(action.choices) + "}"
    if action.nargs == "+":
        value = f"{value}..."
    if action.nargs == "*":
        value = f"[{value}...]"
    return f"{flags} {value}".strip()


def _check_values(action: argparse.Action, check: ValueCheck, args: argparse.Namespace) -> None:
    given = getattr(args, action.dest)
    for value in given if isinstance(given, list) else [given]:
        if value is not None:
            check(value, args)
