"""Tagged sentences in plain text: CoNLL columns, and the layouts that look like them."""

import logging
import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby, pairwise
from typing import Any

from keras_bert_layers.data.cells import as_text
from keras_bert_layers.data.contents import are_ids
from keras_bert_layers.data.formats.grids import MAX_TITLE_ROWS, GridRow
from keras_bert_layers.data.names import ENTITY_TAG, SENTENCES, SPANS, TAGS, WORDS, name_key
from keras_bert_layers.data.source import InputFile, Origin
from keras_bert_layers.data.table import Table
from keras_bert_layers.errors import InputError, argument, quote
from keras_bert_layers.text.sentences import HAS_CHINESE

logger = logging.getLogger(__name__)

Sentence = tuple[Sequence[str], Sequence[str], Sequence[int]]  # words, tags, and their lines

COMMENT = re.compile(r"# ?[\w.-]+( id)? = |# new(doc|par)\b")
CONLLU_ID = re.compile(r"\d+([-.]\d+)?")  # a word, a range of words, or an empty node
CONLLU_WIDTH, CONLLU_UPOS = 10, 3
SLASHED = re.compile(r"(.+)/([^\W\d][^/]*|\W{1,3})")


@dataclass(frozen=True)
class Tags:
    """A sentence's tags as they are written, and the line of each."""

    names: tuple[str, ...]
    lines: tuple[int, ...]


def tags_of(
    origin: Origin, words: Sequence[Any], tags: Sequence[Any], lines: Sequence[int]
) -> Tags:
    names = tuple(as_text(tag).strip() for tag in tags)
    if "" in names:
        position = names.index("")
        raise origin.error(lines[position], f"the word {quote(words[position])} has no tag.")
    return Tags(names, tuple(lines))


def are_entity_tags(tags: Collection[str]) -> bool:
    """Whether they mark typed entities. Chunks, as in CoNLL 2003, are written alike."""
    typed = any(len(tag) > 2 for tag in tags)
    return typed and "B-NP" not in tags and all(map(ENTITY_TAG.fullmatch, tags))


def from_columns(source: InputFile, text: str | None, label: str | None) -> Table:
    """A sentence on each row. `text` and `label` are the columns that a user named."""
    rows = (
        (lines[0], (words, tags_of(source, words, tags, lines)))
        for words, tags, lines in _sentences(source, text, label)
    )
    return Table(source, ["words", "tags"], rows, {"text": 0, "label": 1})


def delimiter_of_table(source: InputFile, known: Collection[str]) -> str | None:
    """If a header shows a file to be a table, and not plain CoNLL columns: what parts its cells."""
    for first, second in pairwise([*filter(str.strip, source.preview_lines[:MAX_TITLE_ROWS]), ""]):
        delimiter = max("\t,;", key=first.count)
        if len((keys := {*map(name_key, first.split(delimiter))}).intersection(known)) > 1:
            below = second.replace("\x02", " ").split()
            a_word_each = delimiter == "\t" and len(below) == len(keys)
            return None if a_word_each and keys.isdisjoint([*SENTENCES, *SPANS[:4]]) else delimiter
    return None


def has_entities(source: InputFile) -> bool:
    """Whether its name or its first lines show a file to be tagged words, and not plain text."""
    lines = [re.split(r"[\s/\x02]+", line.strip()) for line in source.preview_lines]
    tags = [[*filter(ENTITY_TAG.fullmatch, (x[0], x[-1]))] for x in lines if len(x) > 1]
    typed = any(len(tag) > 2 for found in tags for tag in found)
    return ".conll" in source.path.name or (typed and sum(map(bool, tags)) > 0.8 * len(tags))


def _sentences(source: InputFile, text: str | None, label: str | None) -> Iterator[Sentence]:
    blocks = list(_blocks(source))
    rows = [row for rows in blocks for row in rows]
    if not rows:
        return
    slashed = all(SLASHED.fullmatch(cell) for _, cells in rows for cell in cells)
    if slashed and any(len(cells) > 1 for _, cells in rows):
        yield from _from_slashes(source, rows)
        return
    if _hold_whole_sentences(rows):
        for line, cells in rows:
            words, tags = (re.split("[ \x02]+", cell) for cell in cells)
            words = list(cells[0]) if len(cells[0]) == len(tags) else words
            if len(words) != len(tags):
                raise source.error(line, f"there are {len(words)} tokens but {len(tags)} tags.")
            yield words, tags, [line] * len(tags)
        return
    width = Counter(len(cells) - (not cells[0]) for _, cells in rows).most_common(1)[0][0]
    blocks = [kept for rows in blocks if (kept := _without_comments(rows, width))]
    blocks = [[_with_blank_word(source, row, width) for row in rows] for rows in blocks]
    header = _take_header(source, blocks)
    rows = [row for rows in blocks for row in rows]
    if not rows:
        return
    for line, cells in rows:
        if len(cells) != width or width < 2:
            expected = f"{width} columns" if width > 1 else "a word and a tag"
            raise source.error(
                line, f"expected {expected}, parted by tabs or spaces, found {quote(cells)}."
            )

    tag = width - 1
    if width == CONLLU_WIDTH and all(CONLLU_ID.fullmatch(cells[0]) for _, cells in rows):
        blocks = [[row for row in rows if row[1][0].isdecimal()] for rows in blocks]
        tag = CONLLU_UPOS
    elif width > 2 and len(blocks) == 1 and (parts := _by_sentence_number(rows)):
        blocks = parts
    elif _has_entity_tags(rows, 0) and not _has_entity_tags(rows, tag):
        tag = 0
    if label is not None:
        tag = _column(source, "label", label, header, width)
    if text is None:
        word = _column_of_words(source, rows, tag)
    else:
        word = _column(source, "text", text, header, width)
    if word == tag and label is None:
        tag = 0 if word else width - 1
    if word == tag:
        raise InputError(f"{source.name}: column {word + 1} cannot hold both words and tags.")
    if width > 2 or tag == 0:
        message = "%s: words from column %d, tags from column %d of %d; %s picks another."
        logger.info(message, source.name, word + 1, tag + 1, width, argument("label"))
    others = (column for column in range(width) if column not in (word, tag))
    for column in (c for c in others if are_entity_tags({cells[c] for _, cells in rows})):
        if label is None:
            raise InputError(
                f"{source.name}: columns {column + 1} and {tag + 1} could both be the tags. "
                f"Choose one with {argument('label')}."
            )
    for rows in filter(None, blocks):
        lines, table = zip(*rows, strict=True)
        yield [row[word] for row in table], [row[tag] for row in table], lines


def _column_of_words(source: InputFile, rows: Sequence[GridRow], tag: int) -> int:
    """The first that holds no numbers or ids; or if the tags come first, the last."""
    columns = [column for column in range(len(rows[0][1])) if column != tag]
    if tag == 0:
        columns.reverse()
    for column in columns:
        if not are_ids([cells[column] for _, cells in rows]):
            return column
    raise InputError(
        f"{source.name} has tags in column {tag + 1}, and beside them only numbers or ids, as in "
        f"{quote(rows[0][1])}. Give the number of the words' column with {argument('text')}."
    )


def _from_slashes(source: InputFile, rows: Sequence[GridRow]) -> Iterator[Sentence]:
    """A sentence on each line, as word/tag. Chinese is typed without the gaps between its words."""
    pairs = [[cell.rsplit("/", 1) for cell in cells] for _, cells in rows]
    tags = Counter(tag for row in pairs for _, tag in row)
    chunks = not all(map(ENTITY_TAG.fullmatch, tags)) and HAS_CHINESE(source.preview)
    outside = {"O", "o"} & {tags.most_common(1)[0][0]}
    logger.info("%s: a sentence on each line, as word/tag.", source.name)
    for (line, _), row in zip(rows, pairs, strict=True):
        if chunks:
            row = [
                [character, "O" if tag in outside else f"{'I' if at else 'B'}-{tag}"]
                for word, tag in row
                for at, character in enumerate(word)
            ]
        words, marks = zip(*row, strict=True)
        yield words, marks, [line] * len(row)


def _hold_whole_sentences(rows: Sequence[GridRow]) -> bool:
    """Whether each line has a sentence, a tab, and its tags."""
    several = sum(bool(re.search(r"\S[ \x02]+\S", cells[-1])) for _, cells in rows)
    return all(len(cells) == 2 for _, cells in rows) and several > len(rows) / 2


def _with_blank_word(source: InputFile, row: GridRow, width: int) -> GridRow:
    line, cells = row
    if cells[0] or len(cells) > width:  # which is only indented
        return line, cells[not cells[0] :]
    logger.warning("%s: the word is blank, and is read as a space.", source.at(line))
    return line, [" ", *cells[1:]]


def _by_sentence_number(rows: Sequence[GridRow]) -> list[list[GridRow]]:
    """The sentences, if the first column numbers them."""
    groups = [list(group) for _, group in groupby(rows, lambda row: row[1][0])]
    numbers = {group[0][1][0] for group in groups}
    fits = len(rows) > len(groups) == len(numbers) and all(n[-1].isdecimal() for n in numbers)
    return groups if fits else []


def _has_entity_tags(rows: Sequence[GridRow], column: int) -> bool:
    cells = {cells[column] for _, cells in rows}
    return all(map(ENTITY_TAG.fullmatch, cells)) and any(len(cell) > 2 for cell in cells)


def _blocks(source: InputFile) -> Iterator[list[GridRow]]:
    """The runs of lines between blank ones, split into cells."""
    rows: list[GridRow] = []
    tabbed = any("\t" in line.strip() for line in source.preview_lines)
    for number, line in enumerate(source.lines(), 1):
        if tabbed and not rows and line.startswith("# ") and "\t" not in line and " " in line[2:]:
            continue  # a comment, even if it has as many words as the file has columns
        if line.strip() and not line.lstrip("\ufeff").startswith("-DOCSTART-"):
            rows.append((number, _cells(line.rstrip(" \t\n"))))
        elif rows:
            yield rows
            rows = []
    if rows:
        yield rows


def _cells(line: str) -> list[str]:
    # Only ASCII spaces part cells: an ideographic or no-break space can be a token.
    if "\t" in line.lstrip("\t") or (line[0] == "\t" and " " not in line):
        return [cell.strip(" ") or cell for cell in re.split(r"\t+", line)]
    cells = re.split(r" +", line.lstrip(" \t"))
    return [" ", *cells] if len(cells) == 1 and line.startswith("  ") else cells


def _without_comments(rows: list[GridRow], width: int) -> list[GridRow]:
    """Drop the comments above a sentence. A token may start with # too, but it has its tag."""
    for position, (_, cells) in enumerate(rows):
        is_comment = len(cells) != width and (cells[0] == "#" or len(cells) > 1)
        if not (cells[0].startswith("#") and (is_comment or COMMENT.match(" ".join(cells)))):
            return rows[position:]
    return []


def _take_header(source: InputFile, blocks: list[list[GridRow]]) -> list[str]:
    """Remove a first line such as "word tag", and return its names."""
    if not blocks:
        return []
    line, cells = blocks[0][0]
    keys = [name_key(cell) for cell in cells]
    recurs = any(row[-1] == cells[-1] for rows in blocks for other, row in rows if other != line)
    if recurs or not (set(keys[:2]) & set(WORDS) and keys[-1] in TAGS):
        return []
    logger.info("%s: line %d is the header: %s.", source.name, line, quote(cells))
    del blocks[0][0]
    return keys


def _column(source: InputFile, role: str, given: str, header: list[str], width: int) -> int:
    columns = {key: column for column, key in enumerate(header)}
    columns |= {str(column + 1): column for column in range(width)}
    if (column := columns.get(name_key(given))) is None:
        raise InputError(
            f"{source.name} has {width} columns. {argument(role)} must be the number of one, "
            f"not {given!r}."
        )
    return column
