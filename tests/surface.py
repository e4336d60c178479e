"""The public surface as data: what a program written against a release may rely on.

To freeze a release's, run this in its checkout:

    python -m tests.surface > tests/released/COMMIT.json
"""

import argparse
import inspect
import json
import re
import sys
import tempfile

import keras_bert_layers as kbl
from keras_bert_layers.cli.arguments import build_parser
from keras_bert_layers.serving.loader import read_graph, signatures_of
from tests.data import ROOT
from tests.serving.support import MODELS, small_model

CALLS = ("__init__", "__call__")


def parameters(function):
    found = {}
    for index, p in enumerate(inspect.signature(function).parameters.values()):
        facts = {"kind": p.kind.name, "default": "" if p.default is p.empty else repr(p.default)}
        found[p.name] = facts | ({"position": index} if p.kind == p.POSITIONAL_OR_KEYWORD else {})
    return found


def members(cls):
    """Our public methods and properties."""
    ours = [base for base in cls.__mro__ if base.__module__.startswith("keras_bert_layers")]
    found = {}
    for name in {name for base in ours for name in vars(base)}:
        value = getattr(cls, name, None)
        is_method = inspect.isroutine(value) and not hasattr(value, "attrname")
        if not name.startswith("_") or name in CALLS:
            found[name] = parameters(value) if is_method else {}
    return found


def python_names():
    names = {}
    for name in kbl.__all__:
        value = getattr(kbl, name)
        if inspect.isclass(value):
            names |= {name: {}} | {f"{name}.{k}": v for k, v in members(value).items()}
        else:
            names[name] = parameters(value)
    return names


def documented(names):
    """Without the members that no page for users shows. Only the rest is promised."""
    pages = {ROOT / "README.md", *ROOT.glob("docs/*.md")} - {ROOT / "docs/architecture.md"}
    manual = "".join(page.read_text("utf-8") for page in pages)
    shown = {"", *CALLS, *re.findall(r"[\w)\]]\.(\w+)", manual)}
    return {name: facts for name, facts in names.items() if name.partition(".")[2] in shown}


def commands(parser):
    flags, found = {}, {}
    for index, action in enumerate(parser._actions):
        if isinstance(action, argparse._SubParsersAction):
            for inner in action.choices.values():
                found |= commands(inner)
        for flag in action.option_strings or [action.dest]:
            flags[flag] = {
                "default": "" if action.required else repr(action.default),
                "values": repr(action.nargs),
                "choices": sorted(action.choices or ()),
            } | ({} if action.option_strings else {"position": index})
    return found | {parser.prog: flags}


def served(export):
    """Each signature's tensors, with their types and shapes."""
    return {
        f"{name} {role}": {
            key: {"dtype": info.dtype, "shape": str([d.size for d in info.tensor_shape.dim])}
            for key, info in getattr(signature, role).items()
        }
        for name, signature in signatures_of(read_graph(export)).items()
        for role in ("inputs", "outputs")
    }


def losses(old, new, place=""):
    """What `old` offered and `new` does not, and what `new` demands and `old` did not."""
    if isinstance(old, dict):
        for key in old:
            if key in new:
                yield from losses(old[key], new[key], f"{place}/{key}")
            else:
                yield f"{place}/{key} is gone"
        for key in new.keys() - old.keys():
            added = new[key]
            required = isinstance(added, dict) and added.get("default") == ""
            if (required and "VAR_" not in added.get("kind", "")) or place.endswith(" inputs"):
                yield f"{place}/{key} is new and required"
    elif place.endswith("/default") and old == "":
        return  # what was required may become optional
    elif not (set(old) <= set(new) if isinstance(old, list) else old == new):
        yield f"{place} was {old} and is {new}"


def main():
    with tempfile.TemporaryDirectory() as folder:
        exports = {
            name: served(kbl.export(small_model(name), f"{folder}/{name}")) for name in MODELS
        }
    names = documented(python_names())
    parts = {"python": names, "commands": commands(build_parser()), "exports": exports}
    lines = (
        f'"{part}": {{\n'
        + ",\n".join(f"{json.dumps(k)}: {json.dumps(v)}" for k, v in sorted(entries.items()))
        + "\n}"
        for part, entries in parts.items()
    )
    sys.stdout.write("{" + ",\n".join(lines) + "}\n")


if __name__ == "__main__":
    main()
