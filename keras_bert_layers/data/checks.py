"""Checks on what was read, whatever its format. They stop a reading that cannot have been meant.

Each has a way on: a column that the user names is read as it is, and so are tags that they list.
"""

import re
from collections import Counter
from collections.abc import Collection, Mapping

from keras_bert_layers.data import names
from keras_bert_layers.data.cells import texts_in
from keras_bert_layers.data.columns import Columns
from keras_bert_layers.data.contents import is_prose
from keras_bert_layers.data.source import IN_MEMORY, Origin
from keras_bert_layers.errors import InputError, argument, first_few, quote

# A URL, one code with a digit in it, or numbers with only spaces and punctuation between them.
ID = re.compile(r"https?://\S+|(?=.*\d)([!-~]+|[\s!-@\[\]]+)", re.ASCII)
LIKE_A_PREFIX = re.compile(r"\W*[BI][\W_].+|.+[\W_][BI]\W*", re.IGNORECASE)
LIKE_OUTSIDE = re.compile(r"[\W_]*(o|0|out|outside)?[\W_]*", re.IGNORECASE)
LONG = 25  # characters, beyond which a text that recurs is no category


def check_columns(roles: Columns) -> None:
    """Stop if the texts are no texts, or if a column is left out that the model could read."""
    inputs = [role for role in roles.schema.all_inputs if role in roles.columns]
    texts = [role for role in inputs if role not in roles.schema.raw]
    for role in texts:
        if role not in roles.named and len(roles.keys) > 1:
            _refuse_ids(roles, role)
    main = [role for role in texts if role in ("text", "text_pair")]
    if not roles.named.issuperset(main):
        _refuse_unused_texts(roles, texts, main)
    if "text_pair" in texts and "text_pair" not in roles.named:
        _refuse_unused_grades(roles)
    if roles.schema.label == "entities" and "label" not in roles.named:
        _refuse_unused_tags(roles)


def are_ids(texts: Collection[str]) -> bool:
    """Whether all but a few are numbers, codes or URLs."""
    return sum(bool(ID.fullmatch(text)) for text in texts) > 0.9 * len(texts)


def are_entity_tags(tags: Collection[str]) -> bool:
    """Whether they mark typed entities. Chunks, as in CoNLL 2003, are written alike."""
    typed = any(len(tag) > 2 for tag in tags)
    return typed and "B-NP" not in tags and all(map(names.ENTITY_TAG.fullmatch, tags))


def check_tags(
    origin: Origin, counts: Counter[str], lines: Mapping[str, int], fitting: Collection[str]
) -> None:
    """Stop if tags nearly mark entities, as each word would then be learned by itself.

    `counts` and `lines` have each tag's number of uses and its first line. Those that are
    `fitting` have a place in a scheme with prefixes.
    """
    odd = [tag for tag in counts if tag not in fitting]
    if not odd or all(map(str.isdecimal, counts)):
        return
    commonest, count = counts.most_common(1)[0]
    prefixed = [tag for tag in counts if LIKE_A_PREFIX.fullmatch(tag)]
    if commonest in odd and 2 * count > counts.total() and LIKE_OUTSIDE.fullmatch(commonest):
        tag = commonest
        cause = "looks like O, the tag of words outside any entity. If it is, write O"
    elif prefixed:
        tag = odd[0]
        cause = (
            f"has no prefix such as B- or I-, though tags such as {quote(prefixed[0])} seem to "
            "mark entities. Write each as O, B-TYPE or I-TYPE"
        )
    else:
        return
    raise origin.error(
        lines[tag],
        f"the tag {quote(tag)} {cause}. If the tags are right as they are, list them all in a file "
        f"for {argument('labels')}.",
    )


def _refuse_ids(roles: Columns, role: str) -> None:
    column = roles.columns[role]
    values = roles.contents[column].texts
    blank = all(cell == "" for c in roles.all_of(role) for cell in roles.contents[c].cells)
    if len(values) > 1 and are_ids(values):
        cause = f"holds numbers or ids, not texts: {first_few([*map(quote, values[:3])])}"
    elif blank and roles.schema.label and len(roles.table.sample) > 1:
        cause = "holds no text"
    else:
        return
    cure = f"Name the right column with {argument(role)}; or if it is this one, give "
    cure += roles.flag(role, *roles.all_of(role))
    raise _error(roles, f"{roles.table.describe(column)} {cause}", cure)


def _refuse_unused_texts(roles: Columns, texts: list[str], main: list[str]) -> None:
    used = [column for role in texts for column in roles.all_of(role)]
    unused = [c for c in _could_be_read(roles) if _adds_texts(roles, c, used)]
    if not unused:
        return
    table = roles.table
    as_chosen = " ".join(roles.flag(role, *roles.all_of(role)) for role in main)
    cure = f"To read only {table.describe(*used)}, give {as_chosen}"
    flags = [x for x in roles.schema.all_inputs if x in ("text", "text_pair", "negative")]
    cure += f". To read another column, name it with {' or '.join(map(argument, flags))}"
    if not (roles.schema.words or roles.contents[unused[0]].lengths):
        joined = roles.flag(main[-1], unused[0], *roles.all_of(main[-1]))
        cure += f"; {joined} joins two"
    cause = f"the texts in {table.describe(*unused)} would be left unused"
    if "text" in roles.guessed and len(used) == 1:
        cause = f"the text could be any of {table.describe(*used, *unused)}"
    raise _error(roles, cause, cure)


def _could_be_read(roles: Columns) -> list[int]:
    """The unused columns that some other reading would give to the model, if they hold texts."""
    schema = roles.schema
    free = [column for column in roles.free() if column not in roles.kept.values()]
    if roles.key_of("text_pair") == "context":  # SQuAD's title is that of a whole article
        free = [column for column in free if roles.keys[column] != "title"]
    if "text" in roles.guessed and schema.label != "entities":
        return free
    if "text_pair" not in schema.all_inputs and not schema.documents:
        return []
    unscored = "label" not in roles.columns or "negative" in roles.columns
    if schema.label and ("text_pair" not in roles.columns or unscored):
        return free  # as a second text, or as more negatives
    return [c for c in free if roles.keys[c] == "title" or _is_negative(roles, c)]


def _is_negative(roles: Columns, column: int) -> bool:
    return bool(roles.schema.label) and names.is_negative(roles.keys[column])


def _adds_texts(roles: Columns, column: int, used: list[int]) -> bool:
    """Whether half of the rows have a text there, at any depth, that is not in their used texts.

    Names, dates, URLs and categories are no texts. Spans and short answers add none.
    """
    contents = roles.contents[column]
    key = roles.keys[column]
    called_a_text = key in names.INPUTS or key == "title" or names.is_negative(key)
    # If the chosen column is no prose, a few words are as good.
    outdone = "text" in roles.guessed and not roles.contents[roles.columns["text"]].holds_prose
    lenient = contents.holds_words and contents.is_spaced and (called_a_text or outdone)
    lenient = lenient or key == "title"  # which is often one word
    rows = []
    for cells in roles.table.sample:
        found = [text for text in texts_in(cells[column]) if lenient or is_prose(text)]
        read = "\n".join(text for c in used for text in texts_in(cells[c])) if found else ""
        if added := " ".join(text for text in found if text not in read):
            rows.append(added)
    if 2 * len(rows) < len(roles.table.sample):
        return False
    distinct = len(set(rows))
    long = sum(map(len, rows)) > LONG * len(rows)
    return 2 * distinct > len(rows) or (distinct > 1 and (called_a_text or long))


def _refuse_unused_grades(roles: Columns) -> None:
    """Of a document that is a record, only the title and the text are read."""
    column = roles.columns["text_pair"]
    items = roles.contents[column].of_items().cells
    fields = {name for item in items if isinstance(item, dict) for name in item}
    others = [name for name in sorted(fields) if names.name_key(name) in names.GRADES]
    if others:
        raise _error(
            roles,
            f"the records in {roles.table.describe(column)} have a {quote(others[0])}, which would "
            "be left unused",
            f"Give each text a row of its own; or if all are matches, give "
            f"{roles.flag('text_pair', column)}",
        )


def _refuse_unused_tags(roles: Columns) -> None:
    if "label" in roles.columns and not roles.contents[roles.columns["label"]].holds_spans:
        others = [c for c in roles.free() if are_entity_tags(roles.contents[c].tags)]
        roles.take_only("label", [roles.columns["label"], *others])


def _error(roles: Columns, cause: str, cure: str) -> InputError:
    if roles.table.origin.name == IN_MEMORY:
        cure += ". Where there is no such argument, as in fit, pass the columns themselves"
    return roles.error(cause, cure)
