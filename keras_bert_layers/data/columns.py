"""Which column has which role: by a flag, then by its name, then by content if only one fits.

The choice is then checked, and one that cannot have been meant is refused. A column that the user
names is always read as it is.
"""

import logging
from collections.abc import Sequence

from keras_bert_layers.data import names
from keras_bert_layers.data.cells import texts_in
from keras_bert_layers.data.contents import are_ids, is_prose
from keras_bert_layers.data.names import name_key
from keras_bert_layers.data.schema import Roles, Schema
from keras_bert_layers.data.source import IN_MEMORY
from keras_bert_layers.data.table import Table
from keras_bert_layers.errors import InputError, argument, first_few, quote

logger = logging.getLogger(__name__)

TEXTS = ("text", "text_pair")
PLAINEST_NAMES = {"text": names.TEXT[0], "text_pair": {"textpair"}, "label": names.LABEL[0]}
PLAIN_LABEL_NAMES = {"score", "answers", *names.LABEL[0], *names.SPANS, *names.TAGS[:2]}
ANY_LABEL_NAMES = {"sampleweight"}.union(*names.LABEL, *names.ANSWERS, names.TAGS, names.SPANS)
LONG = 25  # characters, beyond which a text that recurs is not a category


def choose_roles(table: Table, schema: Schema) -> Roles:
    """Give a table's columns to the roles of a schema, check the choice, and log it."""
    roles = Roles(table, schema)
    label = schema.label
    _take_declared(roles)
    if label:
        if "sample_weight" not in roles.named:
            roles.take_by_name("sample_weight", [{"sampleweight"}])
        label.choose_before_inputs(roles)
    _choose_inputs(roles)
    if label:
        label.choose_after_inputs(roles)
        roles.labels = label.label_columns(roles)
    roles.guessed = _guessed(roles)
    _check_inputs(roles)
    if label:
        label.check_choice(roles)
    table.awaited |= _awaited(roles)
    unused = set(roles.free()) - set(roles.kept.values())
    table.use([column for column in range(len(table.names)) if column not in unused])
    _announce(roles)
    return roles


# What the user and the source declare.


def _take_declared(roles: Roles) -> None:
    table = roles.table
    declared = {*table.reading.columns, *table.roles}
    _refuse_other_roles(roles.schema, declared)
    roles.named = {role.partition("/")[0] for role in declared}
    roles.columns |= table.roles
    for role, value in table.reading.columns.items():
        if role in table.roles:
            continue
        for name in _names_in(roles, role, value):
            column = roles.find(role, name)
            if column not in roles.free():
                raise roles.refusal(role, f"{table.describe(column)} is named twice")
            roles.take(role, [*roles.all_of(role), column])
    for name in table.reading.keep:
        column = roles.find("keep", name)
        roles.kept[table.names[column] or f"column {column + 1}"] = column


def _refuse_other_roles(schema: Schema, declared: set[str]) -> None:
    known = set(schema.all_inputs)
    if schema.label:
        known |= {"label", "sample_weight"}
    for role in sorted(declared):
        if role.partition("/")[0] not in known:
            takes = " and ".join(schema.inputs)
            raise InputError(f"This model takes {takes}, so {argument(role)} has no use.")


def _names_in(roles: Roles, role: str, value: str) -> list[str]:
    """Split a user's value for a role into the names of columns. "a,b" may be two, "none" none."""
    schema = roles.schema
    if not _may_have_parts(schema, role) or roles.matches(value):
        return [value]
    if (role, value) == ("label", "none") and schema.label and schema.label.may_be_left_out(schema):
        return []
    return value.split(",")


def _may_have_parts(schema: Schema, role: str) -> bool:
    if role in schema.raw:
        return False
    if role in TEXTS:
        return not schema.words  # joining would shift the offsets in the answers
    return role in ("label", "negative")


# The inputs that are left.


def _choose_inputs(roles: Roles) -> None:
    schema = roles.schema
    if schema.words and "text" not in roles.columns:
        _choose_words(roles)
    for role in schema.inputs:
        if role not in TEXTS or role in schema.raw:
            roles.take_by_name(role, [{name_key(role)}, *names.USUAL.get(role, ())])
    if "text" in schema.inputs:
        _choose_texts(roles)
    for role in schema.inputs:
        if role not in roles.columns:
            roles.take_only(role, [])
    _choose_title(roles)


def _choose_words(roles: Roles) -> None:
    """Take a column of words as the text. Beside spans, or no label, a whole text is preferred."""
    label = roles.columns.get("label")
    if label is None or roles.contents[label].is_nested:
        if roles.called(names.TEXT[0]):
            return
        found = [
            column for column in roles.ranked(names.WORDS) if roles.contents[column].holds_lists
        ]
    else:
        found = roles.lists_first(names.WORDS)
    if found:
        roles.columns["text"] = found[0]


def _choose_texts(roles: Roles) -> None:
    """Take the text, and its pair if the model needs one or the table plainly has one."""
    schema = roles.schema
    needs_pair = "text_pair" in schema.inputs
    if "text" in roles.columns and ("text_pair" in roles.columns or not needs_pair):
        return
    pair = _pair_by_name(roles)
    if pair:
        if "text_pair" not in schema.all_inputs:
            raise roles.refusal("text", "it holds pairs, but the model takes single texts")
        roles.columns["text"], roles.columns["text_pair"] = pair
        return
    roles.take_by_name("text", names.TEXT)
    if schema.documents and not needs_pair:
        roles.take_by_name("text", [names.TEXT_NAMES])
    if "text" not in roles.columns:
        _choose_by_content(roles)
    if needs_pair and "text_pair" not in roles.columns:
        _take_text(roles, "text_pair", _prose(roles))


def _choose_by_content(roles: Roles) -> None:
    """Take the only column of prose, or several in their order if the model takes so many."""
    schema = roles.schema
    prose = _prose(roles)
    in_order = list(TEXTS)
    if "text_pair" in schema.all_inputs and not any(roles.keys):
        if "negative" in schema.optional:
            in_order.append("negative")
    elif "text_pair" not in schema.inputs:
        in_order = []
    if 1 < len(prose) <= len(in_order) and "text_pair" not in roles.columns:
        roles.columns |= zip(in_order, prose, strict=False)
    else:
        _take_text(roles, "text", prose)


def _take_text(roles: Roles, role: str, candidates: Sequence[int]) -> None:
    nested = [column for column in roles.free() if roles.contents[column].is_nested]
    nested = [column for column in nested if roles.contents[column].holds_words]
    if nested and not candidates:
        raise roles.refusal(
            role,
            f"no column looks like the {role.replace('_', ' ')}, which must be whole and in "
            f"one cell: {roles.table.describe(*nested)} holds records or lists of them",
        )
    roles.take_only(role, candidates)


def _prose(roles: Roles) -> list[int]:
    """Return the free columns that read as sentences or, failing that, as varied words."""
    sentences = roles.sentences()
    if sentences:
        return sentences
    lettered = [column for column in roles.informative() if roles.contents[column].is_lettered]
    if len(roles.keys) == 1:
        return lettered
    return [column for column in lettered if roles.contents[column].is_varied]


def _pair_names(schema: Schema) -> list[tuple[str, str]]:
    """Return the usual names of two texts. `text` is the second only to a model that needs two."""
    if "text_pair" in schema.inputs:
        return [*names.PAIRS, ("query", "text")]
    return names.PAIRS


def _pair_by_name(roles: Roles) -> tuple[int, int] | None:
    def candidates(role: str, key: str) -> list[int]:
        if role not in roles.columns:
            return roles.called({key})
        return [roles.columns[role]] if roles.key_of(role) == key else []

    found = []
    for first_key, second_key in _pair_names(roles.schema):
        for first in candidates("text", first_key):
            found += [(first, second) for second in candidates("text_pair", second_key)]
    if len(found) > 1:
        raise roles.refusal("text", "several pairs of columns could be the texts")
    return found[0] if found else None


def _choose_title(roles: Roles) -> None:
    """Put a document's title before its text. Beside negatives, it would give the answer away."""
    if "text_pair" not in roles.columns and roles.schema.documents:
        role = "text"
    elif roles.key_of("text") in names.QUERIES and "negative" not in roles.columns:
        role = "text_pair"
    else:
        return
    titles = roles.called({"title"})
    if titles and role not in roles.named and roles.key_of(role) in names.DOCUMENTS:
        body = roles.columns[role]
        if not roles.contents[body].lengths:
            roles.take(role, [titles[0], body])


def _guessed(roles: Roles) -> set[str]:
    if roles.labels and "label" not in roles.columns:  # the names of the inputs give the labels
        return set()
    inferred = (roles.columns.keys() - roles.named) & PLAINEST_NAMES.keys()
    guessed = {role for role in inferred if roles.key_of(role) not in PLAINEST_NAMES[role]}
    if (roles.key_of("text"), roles.key_of("text_pair")) in _pair_names(roles.schema):
        guessed.discard("text")
    return guessed


# Checks on the inputs that were chosen.


def _check_inputs(roles: Roles) -> None:
    """Raise if the texts are not texts, or if a column is left out that the model could read."""
    inputs = [role for role in roles.schema.all_inputs if role in roles.columns]
    texts = [role for role in inputs if role not in roles.schema.raw]
    for role in texts:
        if role not in roles.named and len(roles.keys) > 1:
            _refuse_ids(roles, role)
    main = [role for role in texts if role in TEXTS]
    if not roles.named.issuperset(main):
        _refuse_unused_texts(roles, texts, main)
    if "text_pair" in texts and "text_pair" not in roles.named:
        _refuse_unused_grades(roles)


def _refuse_ids(roles: Roles, role: str) -> None:
    column = roles.columns[role]
    parts = roles.all_of(role)
    values = roles.contents[column].texts
    is_blank = all(cell == "" for part in parts for cell in roles.contents[part].cells)
    if len(values) > 1 and are_ids(values):
        cause = f"holds numbers or ids, not texts: {first_few([*map(quote, values[:3])])}"
    elif is_blank and roles.schema.label and len(roles.table.sample) > 1:
        cause = "holds no text"
    else:
        return
    cure = f"Name the right column with {argument(role)}; or if it is this one, give "
    cure += roles.flag(role, *parts)
    raise _error(roles, f"{roles.table.describe(column)} {cause}", cure)


def _refuse_unused_texts(roles: Roles, texts: list[str], main: list[str]) -> None:
    used = [column for role in texts for column in roles.all_of(role)]
    unused = [column for column in _could_be_read(roles) if _adds_texts(roles, column, used)]
    if not unused:
        return
    table = roles.table
    as_chosen = " ".join(roles.flag(role, *roles.all_of(role)) for role in main)
    cure = f"To read only {table.describe(*used)}, give {as_chosen}"
    flags = [argument(role) for role in roles.schema.all_inputs if role in (*TEXTS, "negative")]
    cure += f". To read another column, name it with {' or '.join(flags)}"
    if not (roles.schema.words or roles.contents[unused[0]].lengths):
        joined = roles.flag(main[-1], unused[0], *roles.all_of(main[-1]))
        cure += f"; {joined} joins two"
    if "text" in roles.guessed and len(used) == 1:
        cause = f"the text could be any of {table.describe(*used, *unused)}"
    else:
        cause = f"the texts in {table.describe(*unused)} would be left unused"
    raise _error(roles, cause, cure)


def _could_be_read(roles: Roles) -> list[int]:
    """Return the unused columns that another choice would give to the model, if they hold texts."""
    schema = roles.schema
    free = [column for column in roles.free() if column not in roles.kept.values()]
    if roles.key_of("text_pair") == "context":  # SQuAD's title is that of a whole article
        free = [column for column in free if roles.keys[column] != "title"]
    label_fixes_text = schema.label and schema.label.points_into_text
    if "text" in roles.guessed and not label_fixes_text:
        return free
    if "text_pair" not in schema.all_inputs and not schema.documents:
        return []
    titles = [column for column in free if roles.keys[column] == "title"]
    if not schema.label:
        return titles
    is_scored = "label" in roles.columns and "negative" not in roles.columns
    if "text_pair" not in roles.columns or not is_scored:
        return free  # as a second text, or as more negatives
    return [column for column in free if column in titles or names.is_negative(roles.keys[column])]


def _adds_texts(roles: Roles, column: int, used: list[int]) -> bool:
    """Whether half of the rows have a text there, at any depth, that is not in their used texts.

    Names, dates, URLs and categories do not count as texts. Spans and short answers add none.
    """
    contents = roles.contents[column]
    key = roles.keys[column]
    is_called_a_text = key in names.INPUTS or key == "title" or names.is_negative(key)
    # If the chosen column is not prose, a few words are as good.
    chosen_is_weak = (
        "text" in roles.guessed and not roles.contents[roles.columns["text"]].holds_prose
    )
    has_phrases = contents.holds_words and contents.is_spaced
    any_value_counts = key == "title" or (has_phrases and (is_called_a_text or chosen_is_weak))
    additions = []
    for cells in roles.table.sample:
        found = [text for text in texts_in(cells[column]) if any_value_counts or is_prose(text)]
        if not found:
            continue
        read = "\n".join(text for other in used for text in texts_in(cells[other]))
        added = " ".join(text for text in found if text not in read)
        if added:
            additions.append(added)
    if 2 * len(additions) < len(roles.table.sample):
        return False
    distinct = len(set(additions))
    if 2 * distinct > len(additions):
        return True
    are_long = sum(map(len, additions)) > LONG * len(additions)
    return distinct > 1 and (is_called_a_text or are_long)


def _refuse_unused_grades(roles: Roles) -> None:
    """Raise if documents are records with a score, as only their title and text are read."""
    column = roles.columns["text_pair"]
    fields: set[str] = set()
    for item in roles.contents[column].of_items().cells:
        if isinstance(item, dict):
            fields.update(item)
    grades = [name for name in sorted(fields) if name_key(name) in names.GRADES]
    if grades:
        raise _error(
            roles,
            f"the records in {roles.table.describe(column)} have a {quote(grades[0])}, which would "
            "be left unused",
            f"Give each text a row of its own; or if all are matches, give "
            f"{roles.flag('text_pair', column)}",
        )


def _error(roles: Roles, cause: str, cure: str) -> InputError:
    if roles.table.origin.name == IN_MEMORY:
        cure += ". Where there is no such argument, as in fit, pass the columns themselves"
    return roles.error(cause, cure)


# What follows from the choice.


def _awaited(roles: Roles) -> set[str]:
    """Return the usual names of the roles that a table need not have, and that this one lacks."""
    schema = roles.schema
    awaited = set()
    if "text_pair" not in roles.columns:
        if "text_pair" in schema.optional:
            awaited.add("textpair")
        if schema.documents and "text" not in roles.named:
            awaited.add("title")
    takes_negatives = "negative" in schema.optional or "negative" in roles.columns
    if takes_negatives and "negative" not in roles.named:
        awaited.add("negative")
    if schema.label and "sample_weight" not in roles.columns:
        awaited.add("sampleweight")
    if schema.label and not schema.needs_label and "label" not in roles.columns:
        awaited |= PLAIN_LABEL_NAMES
    return awaited


def _announce(roles: Roles) -> None:
    """Log the choice, unless the source has settled every column."""
    table = roles.table
    if len(table.roles) >= len(table.names):
        return
    parts = []
    for role in roles.columns:
        parts.append(f"{role.replace('_', ' ')} from {table.describe(*roles.all_of(role))}")
    unused = roles.informative()
    if unused:
        parts.append(f"not used: {table.describe(*unused)}")
    if not roles.schema.label:  # rows to answer may well have their labels
        unused = [column for column in unused if roles.keys[column] not in ANY_LABEL_NAMES]
    # A program's log shows only warnings, and a misspelt column must not pass in silence.
    level = logging.WARNING if unused and table.origin.name == IN_MEMORY else logging.INFO
    header = "" if any(table.names) else " (no header)"
    logger.log(level, "%s%s: %s.", table.origin.name, header, "; ".join(parts))
