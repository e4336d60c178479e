"""Make docs/api.md from the docstrings.

python -m tests.make_api_page
"""

import inspect
import re
import textwrap

import keras_bert_layers as kbl
from tests.data import ROOT

PAGE = ROOT / "docs" / "api.md"
SETUP = """\
from pathlib import Path

import numpy as np
import tensorflow as tf
import keras_bert_layers as kbl

encoder = kbl.load("google/bert_uncased_L-2_H-128_A-2").encoder
"""
HEAD = f"""\
# API reference

Every public name, as `help()` shows it. `python -m tests.make_api_page` makes this page from the
docstrings. The examples assume:

```python
{SETUP}```
"""
METHODS = {
    "BertConfig": ["named"],
    "Encoder": ["details", "freeze", "enable_lora", "start_at_neighbours"],
    "Tokenizer": ["load", "__call__", "tokenize_with_offsets", "replace"],
    "Classifier": ["wrap", "compile"],  # every other task model's `compile` is the same
    "Tagger": ["wrap"],
    "Embedder": ["wrap"],
    "Pretrainer": ["wrap", "with_nsp", "start_from_frequencies"],
    "MultiTask": ["for_data", "compile"],
}


def entries():
    """Each public name and documented method, with its object."""
    for name in kbl.__all__:
        yield name, (value := getattr(kbl, name))
        yield from ((f"{name}.{key}", getattr(value, key)) for key in METHODS.get(name, ()))


def signature_of(value):
    """The signature without `self`. An exception has none of its own."""
    if value is kbl.InputError:
        return inspect.Signature()
    signature = inspect.signature(value.__init__ if inspect.isclass(value) else value)
    return signature.replace(
        parameters=[p for p in signature.parameters.values() if p.name != "self"]
    )


def sections(value):
    """A docstring's parts by their headings. The opening text has none."""
    opening, *rest = re.split(r"^(Args|Returns|Example):\n", inspect.getdoc(value), flags=re.M)
    bodies = (textwrap.dedent(body).strip() for body in rest[1::2])
    return {"": opening.strip()} | dict(zip(rest[::2], bodies, strict=True))


def arguments(text):
    found = re.findall(r"^(\S+): (.*(?:\n +.*)*)", text, re.M)
    return {name: " ".join(meaning.split()) for name, meaning in found}


def markdown(name, value):
    parts, signature = sections(value), signature_of(value)
    bare = [p.replace(annotation=p.empty) for p in signature.parameters.values()]
    call = f"{name}{inspect.Signature(bare)}" if bare else name
    yield f"{'###' if '.' in name else '##'} {name}"
    yield f"```text\n{textwrap.fill(call, 96, subsequent_indent='    ')}\n```"
    yield parts[""]
    if described := arguments(parts.get("Args", "")):
        yield "\n".join(f"- `{key}`: {meaning}" for key, meaning in described.items())
    if "Returns" in parts:
        yield f"**Returns:** {parts['Returns']}"
    yield f"```pycon\n{parts['Example']}\n```"


def page():
    return (
        "\n\n".join([HEAD.rstrip(), *(p for entry in entries() for p in markdown(*entry))]) + "\n"
    )


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
