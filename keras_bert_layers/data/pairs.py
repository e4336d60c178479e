"""Texts that belong together, from a table: pairs, perhaps with a negative or with a score."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from keras_bert_layers.data import names
from keras_bert_layers.data.columns import Labelled, text_of
from keras_bert_layers.data.names import name_key
from keras_bert_layers.data.roles import Roles
from keras_bert_layers.data.tables import open_table
from keras_bert_layers.errors import InputError, argument, first_few
from keras_bert_layers.io.places import PathLike

FIRST, SECOND = ({"anchor"},), ({"positive", "pos"}, {"context"})
NEGATIVE = ({"negative", "neg", "hardnegative", "hardneg", "负例"}, {"negative1"})
SCORES = re.compile("score|similarity|rating|stars|relevance|评分")
# The names of columns that show a table to hold pairs. After `question`, `sentence` is one too, but
# on its own it is the text.
SECOND_NAMES = set[str]().union(*SECOND, (second for _, second in names.PAIRS)) - {"sentence"}


@dataclass(frozen=True)
class Pairs(Labelled):
    """`label` is empty if they have no scores."""

    negative: list[str] | None = None


def read_pairs(path: PathLike, encoding: str | None = None, **flags: str | None) -> Pairs:
    """`flags` are the names or numbers of `text`, `text_pair`, `negative` and `label`."""
    usual = (name for tiers in (FIRST, SECOND, NEGATIVE) for tier in tiers for name in tier)
    table = open_table(path, encoding, [*filter(None, flags.values())], more_names=usual)
    if not table.sample:
        raise InputError(f"{table.source.name} has no rows of data.")
    roles = Roles(table)
    unlabelled = flags.get("label") == "none" and "none" not in table.names
    tiers = {"text": FIRST, "text_pair": SECOND, "negative": NEGATIVE, "label": names.LABEL}
    if unlabelled:
        del tiers["label"]
    found = {role: roles.given(role, flags.get(role)) for role in tiers}
    found = {role: roles.named(role, tiers[role]) if c is None else c for role, c in found.items()}
    found["text"], found["text_pair"] = roles.texts(found["text"], found["text_pair"], pair=True)
    found.setdefault("label", None)
    if not unlabelled and found["label"] is found["negative"] is None:
        bare = not any(table.names) and len(table.names) > 2
        found["label"] = roles.label() if bare else roles.verdict()
    if None not in (found["negative"], found["label"]):
        raise InputError(
            f"{table.source.name} has both negatives and scores, and an embedder learns from one "
            f"or the other. Remove the column of {argument('negative')} or of {argument('label')}."
        )
    chosen = {role: column for role, column in found.items() if column is not None}
    said = {role.replace("_", " "): [column] for role, column in chosen.items()}
    roles.announce(said, [role for role in ("text", "label") if not flags.get(role)])

    cells: dict[str, list[str]] = {role: [] for role in found}
    lines = []
    for line, row in table.rows:
        lines.append(line)
        for role, column in chosen.items():
            cells[role].append(text_of(table, line, row, column))
            if not cells[role][-1].strip():
                raise table.source.error(line, f"{table.describe(column)} is empty.")
    if cells["label"] and not flags.get("label"):
        text, label = (name_key(table.names[chosen[role]]) for role in ("text", "label"))
        refuse_class_ids(cells["label"], text, label, table.source.name)
    return Pairs(
        path,
        cells["text"],
        cells["text_pair"],
        [*cells["label"]],
        lines,
        table.source.unit,
        negative=cells["negative"] or None,
    )


def refuse_class_ids(cells: Iterable[object], text: str, label: str, where: str) -> None:
    """As scores, NLI's 0, 1 and 2 would pull contradictions together. A name may say otherwise."""
    found = {str(cell).strip().removesuffix(".0") for cell in cells}
    marks = text != "premise" and (found <= {"0", "1"} or found <= {"-1", "1"})
    if all(x.lstrip("-").isdecimal() for x in found) and not (marks or SCORES.search(label)):
        raise InputError(
            f"{where}: the labels {first_few(sorted(found), 10)} may be classes, and an embedder "
            f"would take a higher number for a closer pair. If they are such scores, name their "
            f"column with {argument('label')}."
        )
