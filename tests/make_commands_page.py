"""Make docs/commands.md from the command's parser.

python -m tests.make_commands_page
"""

import re
from collections import Counter

from keras_bert_layers.cli.arguments import build_parser
from keras_bert_layers.cli.mistakes import every_command
from keras_bert_layers.jobs.parser import Section, spelled
from tests.data import ROOT

PAGE = ROOT / "docs" / "commands.md"
HEAD = """\
# Commands

Every command and flag, as `kbl COMMAND --help` shows it.
`python -m tests.make_commands_page` makes this page from the parser.

Results go to standard output, and progress to standard error. A mistake gets one message and the
exit status 2. A flag that takes no value is off, unless it says otherwise.
`kbl --version` prints the version.
"""


def commands():
    """The commands that run, without those that only hold others."""
    return [parser for parser in every_command(build_parser()) if not parser.commands]


def arguments(parser):
    return [action for action in parser.arguments() if action.dest != "help"]


def row(action):
    meaning = re.sub(r"--[a-z][a-z0-9-]*", r"`\g<0>`", action.help)
    name = spelled(action).replace("|", r"\|")
    return f"| `{name}` | {meaning} |"


def table(rows):
    return "\n".join(["| Argument | Meaning |", "| --- | --- |", *rows])


def shared_flags(parsers):
    """The rows that several commands have, under their sections."""
    counts = Counter(row(action) for parser in parsers for action in arguments(parser))
    for section in Section:
        actions = [x for parser in parsers for x in parser.sections[section]._group_actions]
        rows = dict.fromkeys(row(action) for action in actions if counts[row(action)] > 1)
        yield section, list(rows)


def page():
    parsers = commands()
    sections = dict(shared_flags(parsers))
    shared = {line for rows in sections.values() for line in rows}
    index = [f"| [`{x.prog}`](#{x.prog.replace(' ', '-')}) | {x.summary} |" for x in parsers]
    parts = [HEAD.rstrip(), "\n".join(["| Command | |", "| --- | --- |", *index])]
    for parser in parsers:
        parts += [f"## {parser.prog}", f"`{parser.synopsis()}`"]
        parts.append("\n".join(["```shell", *parser.examples, "```"]))
        own = [x for x in arguments(parser) if row(x) not in shared]
        common = [f"`{x.option_strings[0]}`" for x in arguments(parser) if x not in own]
        if own:
            parts.append(table(map(row, own)))
        if common:
            parts.append(f"[Shared flags](#shared-flags): {', '.join(common)}.")
    parts.append("## Shared flags")
    for section, rows in sections.items():
        parts += [f"### {section.value.capitalize()}", table(rows)]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
