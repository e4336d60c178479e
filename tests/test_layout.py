"""Imports point downwards, and the public surface changes only on purpose."""

import argparse
import ast
import inspect
from pathlib import Path

import keras_bert_layers as kbl
from keras_bert_layers.cli.arguments import build_parser
from tests.data import ROOT

PACKAGE = ROOT / "keras_bert_layers"
ORDER = [
    *("cli", "jobs", "serving", "checkpoints", "tasks", "fitting", "files", "encoder", "text"),
    *("layers", "backend", "config", "progress", "fingerprint", "storage", "errors"),
]
# `Tokenizer.load` is a door to `checkpoints`, kept where users look for it.
EXCEPTIONS = {("text/tokenizer.py", "checkpoints")}


def imports(path):
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_imports_follow_the_layout():
    upwards = set()
    for path in set(PACKAGE.rglob("*.py")) - {PACKAGE / "__init__.py"}:
        name = path.relative_to(PACKAGE)
        level = ORDER.index(name.parts[0].removesuffix(".py"))
        for top, *rest in (module.split(".") for module in imports(path)):
            if top == "keras_bert_layers" and ORDER.index(rest[0]) < level:
                upwards.add((name.as_posix(), rest[0]))
            assert name.parts[0] != "files" or top not in ("tensorflow", "keras")
    assert upwards == EXCEPTIONS


def parameters(function):
    words = []
    for p in inspect.signature(function).parameters.values():
        mark = {p.KEYWORD_ONLY: "*", p.VAR_KEYWORD: "**"}.get(p.kind, "")
        words.append(mark + p.name + ("" if p.default is p.empty else f"={p.default!r}"))
    return words


def flags(parser):
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for inner in action.choices.values():
                yield from flags(inner)
    names = [
        s
        for a in parser._actions
        for s in a.option_strings or [a.dest]
        if s not in ("-h", "--help")
    ]
    yield f"{parser.prog}: {' '.join(names)}"


def surface():
    lines = list(flags(build_parser()))
    for name in sorted(set(kbl.__all__) - {"InputError"}):
        value = getattr(kbl, name)
        lines.append(
            f"{name}: {' '.join(parameters(value.__init__ if inspect.isclass(value) else value))}"
        )
    return lines


def test_public_names_and_flags_are_pinned():
    """Users rely on every word in that file. Add to it; never remove, reorder or change."""
    pinned = Path(__file__).with_name("expected") / "public.txt"
    assert surface() == pinned.read_text().splitlines()
