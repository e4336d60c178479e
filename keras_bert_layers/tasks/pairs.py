"""Reading pairs of texts, for a classifier of pairs and for an embedder.

A row may hold lists of second texts, of their labels, and of negatives. It becomes several rows.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from keras_bert_layers.data import names
from keras_bert_layers.data.cells import Cells, as_text, is_absent, join_texts, parsed
from keras_bert_layers.data.contents import Contents
from keras_bert_layers.data.schema import Roles
from keras_bert_layers.data.source import SkippedRows
from keras_bert_layers.data.table import Record, Table
from keras_bert_layers.errors import InputError, argument, quote

ABOUT_QUESTIONS = {"title", "isimpossible", "answerstart"}  # SQuAD's further columns


class Match(NamedTuple):
    """A row's query, with the texts that match it and those that do not."""

    line: int
    cells: Cells
    positives: list[object]
    negatives: list[object]


# Choosing the columns.


def columns_of_negatives(roles: Roles) -> list[int]:
    """Return them in the order of their numbers, however the file orders its columns."""
    found = [column for column in roles.free() if names.is_negative(roles.keys[column])]
    return sorted(found, key=lambda column: (len(roles.keys[column]), roles.keys[column]))


def choose_lists(roles: Roles) -> None:
    """Take a query's list of documents. Lists of the same lengths are judged by their items."""
    is_inferred = "text_pair" not in roles.columns and "text" not in roles.named
    if is_inferred and roles.key_of("text") in names.QUERIES:
        found = [column for column in roles.free() if _is_marked_list(roles, column)]
        if len(found) == 1:
            roles.take("text_pair", found)
    if "text_pair" in roles.columns:
        for column in _parallel_to(roles, roles.columns["text_pair"]):
            roles.contents[column] = roles.contents[column].of_items()


def choose_verdict(roles: Roles) -> None:
    """For pairs with no label of a usual name, take the column that says which of them match."""
    left = [column for column in roles.informative() if roles.keys[column] not in ABOUT_QUESTIONS]
    if "negative" in roles.columns:  # which settles each row, but not each item of a list
        check_negatives(roles)
        parallel = _parallel_to(roles, roles.columns["text_pair"])
        left = [column for column in parallel if column in left]
    found = [column for column in left if _may_be_verdicts(roles.contents[column])]
    if not found:
        return
    if len(found) > 1 or not _holds_marks(roles.contents[found[0]]):
        raise InputError(
            f"{roles.table.origin.name}: {roles.table.describe(*found)} could say how well "
            f"each pair matches. Name the scores with {argument('label')}; or if every row is "
            f"a match, give {argument('label', 'none')}."
        )
    roles.take("label", found)


def check_negatives(roles: Roles) -> None:
    chosen = roles.columns
    if "negative" in chosen and ("label" in chosen or "text_pair" not in chosen):
        raise InputError(
            f"{roles.table.origin.name}: {argument('negative')} goes with {argument('text_pair')} "
            "and no scores. A model learns from negatives or from scores, so remove one column, or "
            f"give {argument('label', 'none')}."
        )


def _parallel_to(roles: Roles, documents: int) -> list[int]:
    """Return the columns whose lists are as long, in every row, as those of `documents`."""
    lengths = roles.contents[documents].lengths
    if not lengths:
        return []
    others = [column for column in (*roles.free(), *roles.all_of("label")) if column != documents]
    return [column for column in others if roles.contents[column].lengths == lengths]


def _is_marked_list(roles: Roles, column: int) -> bool:
    """Whether a column has lists of texts, beside lists of numbers or of true and false."""
    if not roles.contents[column].holds_words:
        return False
    return any(not roles.contents[other].holds_words for other in _parallel_to(roles, column))


def _holds_marks(contents: Contents) -> bool:
    """Whether a column has only 0 and 1, or true and false."""
    return all(value.casefold() in names.MARKS for value in contents.values)


def _may_be_verdicts(contents: Contents) -> bool:
    """Whether a column could say how well each row's two texts match."""
    distinct = {value.casefold() for value in contents.values}
    if len(distinct) < 2:
        return False
    is_graded = all(map(names.is_number, distinct)) or (len(distinct) <= 5 and contents.repeats)
    return _holds_marks(contents) or (is_graded and contents.may_be_labels)


# Parsing the rows.


def one_pair_each(roles: Roles, records: Iterable[Record], strict: bool) -> Iterator[Record]:
    """Give each of a row's second texts a row of its own, with its item of any list of labels.

    If `strict`, every row must have texts that are not empty. If not, a row that has only one
    label passes as it is.
    """
    table = roles.table
    second = roles.columns["text_pair"]
    label = roles.columns.get("label")
    for line, cells in records:
        marks = None if label is None else parsed(cells[label])
        if not (isinstance(marks, list | tuple) and _list_in(cells[second]) is not None):
            if strict:
                for text in _positives(roles, line, cells, strict):
                    yield line, with_cells(cells, {second: text})
            else:
                yield line, cells
            continue
        texts = _positives(roles, line, cells, strict)
        if len(marks) != len(texts):
            raise table.origin.error(
                line,
                f"{table.describe(second)} has {len(texts)} texts, and "
                f"{table.describe(*roles.labels)} has {len(marks)} values. Give one for each text.",
            )
        for text, mark in zip(texts, marks, strict=True):
            yield line, with_cells(cells, {second: text, roles.labels[0]: mark})


def matches(
    roles: Roles, records: Iterable[Record], skipped: SkippedRows, strict: bool
) -> Iterator[Match]:
    """Yield each row's positives and negatives. If `strict`, every row must have a positive.

    A text that any row pairs with a query is left out of that query's negatives.
    """
    first = roles.columns["text"]
    rows = [(line, cells, _positives(roles, line, cells, strict)) for line, cells in records]
    matching = defaultdict[str, set[str]](set)
    for _, cells, positives in rows:
        matching[_stripped(cells[first])].update(map(_stripped, positives))
    for line, cells, positives in rows:
        negatives = []
        for text in _negatives(roles, line, cells):
            if _stripped(text) in matching[_stripped(cells[first])]:
                skipped.add("these negatives are also positives of their queries", line, text)
            else:
                negatives.append(text)
        yield Match(line, cells, positives, negatives)


def with_cells(cells: Cells, replaced: dict[int, object]) -> Cells:
    """Return a copy of a row with some cells replaced, by column."""
    row = list(cells)
    for column, cell in replaced.items():
        row[column] = cell
    return row


def _stripped(cell: object) -> str:
    return as_text(cell).strip()


def _positives(roles: Roles, line: int, cells: Cells, strict: bool) -> list[object]:
    first = roles.columns["text"]
    second = roles.columns["text_pair"]
    query = cells[first]
    if isinstance(query, str) and not query.strip():
        raise _empty(roles.table, line, first)
    texts = _texts(roles.table, line, cells, second)
    if strict and not texts:
        raise _empty(roles.table, line, second)
    return texts


def _negatives(roles: Roles, line: int, cells: Cells) -> list[object]:
    """Return the texts in a row's columns of negatives, of which it need not fill all."""
    columns = roles.all_of("negative")
    filled = [column for column in columns if not is_absent(cells[column])]
    texts = []
    for column in filled or columns:
        texts += _texts(roles.table, line, cells, column)
    return texts


def _texts(table: Table, line: int, cells: Cells, column: int) -> list[object]:
    """Return a cell's one text or document, or those of its list."""
    items = _list_in(cells[column])
    if items is None:
        items = [cells[column]]
    texts = []
    for item in items:
        text = _as_document(item)
        if isinstance(text, str) and not text.strip():
            raise _empty(table, line, column)
        if isinstance(text, dict) and text:
            raise table.origin.error(
                line,
                f"{table.describe(column)} holds the record {quote(item)}, where a text or a "
                "record with a 'text' should be.",
            )
        texts.append(text)
    return texts


def _list_in(cell: object) -> Sequence[object] | None:
    """Return a cell's list, which CSV has written out. A text may look like a list of numbers."""
    found = parsed(cell)
    if not isinstance(found, list | tuple):
        return None
    if found is cell or all(isinstance(item, str | dict) for item in found):
        return found
    return None


def _as_document(item: object) -> object:
    """Return the text of a record that has one, after its title. Anything else stays as it is."""
    if not isinstance(item, dict):
        return item
    fields = {names.name_key(str(name)): value for name, value in item.items()}
    for key in names.TEXT_NAMES:
        if isinstance(fields.get(key), str):
            return join_texts([fields.get("title"), fields[key]])
    return item


def _empty(table: Table, line: int, column: int) -> InputError:
    return table.origin.error(line, f"{table.describe(column)} is empty.")
