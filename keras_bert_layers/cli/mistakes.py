"""Saying what was probably meant by a command or a flag that does not exist, or was misused."""

import re
from argparse import Namespace
from collections.abc import Iterator, Sequence
from itertools import takewhile

from keras_bert_layers.errors import probably_meant, without_secrets
from keras_bert_layers.jobs.parser import Parser, spelled

FLAG = re.compile(r"--?[A-Za-z]\S*")


def refuse_unknown_words(root: Parser, words: Sequence[str]) -> Parser:
    """Return the parser of the command that the words name. Exit at an unknown command or flag.

    Argparse would first complain of a required flag, which is only missing as it was misspelled.
    """
    parser = root
    rest = list(words)
    while parser.commands and rest and rest[0] in parser.commands:
        parser = parser.commands[rest.pop(0)]
    own = _flags_of(parser)
    if parser.commands:
        if not rest or rest[0] not in own:
            parser.error(_unknown_command(parser, rest))
        return parser
    if {"-h", "--help"} & set(rest):
        return parser
    for word in takewhile(lambda word: word != "--", rest):
        name = word.partition("=")[0]
        if FLAG.fullmatch(word) and name not in own:
            parser.error(f"There is no flag {name}. {_advice_on_flag(name, parser, root)}")
    return parser


def with_twin(message: str, parser: Parser, args: Namespace) -> str:
    """End a message that quotes a flag and its value with the flag that it may be taken for."""
    for flag, twin in parser.twins.items():
        given = vars(args).get(_keyword(flag))
        values = given if isinstance(given, list) else [given]
        if any(without_secrets(f"{flag} {value} ") in message for value in values):
            return f"{message} {twin}"
    return message


def every_command(parser: Parser) -> Iterator[Parser]:
    """Yield a parser, and those of all the commands under it."""
    yield parser
    for command in parser.commands.values():
        yield from every_command(command)


def _unknown_command(parser: Parser, words: Sequence[str]) -> str:
    choices = f"one of {', '.join(parser.commands)}. See {parser.prog} --help."
    if not words or words[0].startswith("-"):
        return f"First give {choices}"
    word = words[0].lower()
    described = [
        name
        for name, command in parser.commands.items()
        if word in re.findall(r"\w+", command.summary.lower())
    ]
    meant = probably_meant(word, parser.commands)
    if not meant and len(described) == 1:  # as with ner, or quantization
        meant = described[0]
    if meant:
        return f"There is no command {words[0]}. Did you mean {parser.prog} {meant}?"
    return f"There is no command {words[0]}. Give {choices}"


def _advice_on_flag(flag: str, parser: Parser, root: Parser) -> str:
    if flag in parser.twins:
        return parser.twins[flag]
    advice = []
    owners = [command.prog for command in every_command(root) if flag in _flags_of(command)]
    actions = {action.dest: action for action in parser.arguments()}
    meant = probably_meant(_keyword(flag), actions)
    if meant and not actions[meant].option_strings:
        return f"Give {spelled(actions[meant])} with no flag: {parser.synopsis()}"
    if meant:
        purpose = (actions[meant].help or "").partition(". ")[0].removesuffix(".")
        advice.append(f"Did you mean {spelled(actions[meant])}? ({purpose}.)")
    if owners:
        advice.append(f"{flag} is for {', '.join(owners)}.")
    return " ".join(advice) or f"See {parser.prog} --help."


def _flags_of(parser: Parser) -> set[str]:
    return {flag for action in parser.arguments() for flag in action.option_strings}


def _keyword(flag: str) -> str:
    return flag.lstrip("-").replace("-", "_").lower()
