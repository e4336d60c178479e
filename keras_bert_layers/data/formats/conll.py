"""Tagged sentences in plain text: CoNLL columns, and the layouts that look like them."""

import logging
import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, groupby, pairwise
from typing import NamedTuple

from keras_bert_layers.data.cells import as_text
from keras_bert_layers.data.contents import are_ids
from keras_bert_layers.data.formats.grids import MAX_TITLE_ROWS, GridRow
from keras_bert_layers.data.names import ENTITY_TAG, SENTENCES, SPANS, TAGS, WORDS, name_key
from keras_bert_layers.data.source import InputFile, Origin
from keras_bert_layers.data.table import Table
from keras_bert_layers.errors import InputError, argument, quote
from keras_bert_layers.text.sentences import HAS_CHINESE

logger = logging.getLogger(__name__)

Block = list[GridRow]  # the lines between two blank ones

COMMENT = re.compile(r"# ?[\w.-]+( id)? = |# new(doc|par)\b")
CONLLU_ID = re.compile(r"\d+([-.]\d+)?")  # a word, a range of words, or an empty node
CONLLU_WIDTH = 10
CONLLU_UPOS = 3  # the column of its tags
SLASHED = re.compile(r"(.+)/([^\W\d][^/]*|\W{1,3})")


@dataclass(frozen=True)
class Tags:
    """A sentence's tags as they are written, and the line of each."""

    names: tuple[str, ...]
    lines: tuple[int, ...]


class _Sentence(NamedTuple):
    words: Sequence[str]
    tags: Sequence[str]
    lines: Sequence[int]


def tags_of(
    origin: Origin, words: Sequence[object], tags: Sequence[object], lines: Sequence[int]
) -> Tags:
    """Return a sentence's tags as texts. Raise if one is blank."""
    names = tuple(as_text(tag).strip() for tag in tags)
    if "" in names:
        position = names.index("")
        raise origin.error(lines[position], f"the word {quote(words[position])} has no tag.")
    return Tags(names, tuple(lines))


def are_entity_tags(tags: Collection[str]) -> bool:
    """Whether some tags mark typed entities. Chunks, as in CoNLL 2003, are written alike."""
    return _are_typed_tags(tags) and "B-NP" not in tags


def _are_typed_tags(tags: Collection[str]) -> bool:
    return any(len(tag) > 2 for tag in tags) and all(map(ENTITY_TAG.fullmatch, tags))


def has_entities(file: InputFile) -> bool:
    """Whether its name or its first lines show a file to be tagged words, and not plain text."""
    if ".conll" in file.path.name:
        return True
    tags_by_line = []
    for line in file.preview_lines:
        cells = re.split(r"[\s/\x02]+", line.strip())
        if len(cells) > 1:
            tags_by_line.append([x for x in (cells[0], cells[-1]) if ENTITY_TAG.fullmatch(x)])
    has_types = any(len(tag) > 2 for tag in chain.from_iterable(tags_by_line))
    return has_types and sum(map(bool, tags_by_line)) > 0.8 * len(tags_by_line)


def delimiter_of_table(file: InputFile, known: Collection[str]) -> str | None:
    """Return the delimiter, if a header shows a file to be a table and not plain CoNLL columns."""
    lines = [line for line in file.preview_lines[:MAX_TITLE_ROWS] if line.strip()]
    for line, next_line in pairwise([*lines, ""]):
        delimiter = max("\t,;", key=line.count)
        keys = set(map(name_key, line.split(delimiter)))
        if len(keys.intersection(known)) < 2:
            continue
        words_below = next_line.replace("\x02", " ").split()
        has_a_word_each = delimiter == "\t" and len(words_below) == len(keys)
        if has_a_word_each and keys.isdisjoint([*SENTENCES, *SPANS[:4]]):
            return None
        return delimiter
    return None


def from_columns(file: InputFile, text: str | None, label: str | None) -> Table:
    """Return a table with a sentence on each row. `text` and `label` are columns that are named."""
    rows = (
        (lines[0], (words, tags_of(file, words, tags, lines)))
        for words, tags, lines in _sentences(file, text, label)
    )
    return Table(file, ["words", "tags"], rows, {"text": 0, "label": 1})


def _sentences(file: InputFile, text: str | None, label: str | None) -> Iterator[_Sentence]:
    blocks = list(_blocks(file))
    rows = list(chain.from_iterable(blocks))
    if not rows:
        return iter(())
    if _are_slashed(rows):
        return _from_slashes(file, rows)
    if _hold_whole_sentences(rows):
        return _from_whole_sentences(file, rows)
    return _from_words(file, blocks, text, label)


def _blocks(file: InputFile) -> Iterator[Block]:
    """Yield the runs of lines between blank ones, split into cells."""
    has_tabs = any("\t" in line.strip() for line in file.preview_lines)
    block: Block = []
    for number, line in enumerate(file.lines(), 1):
        if has_tabs and not block and _is_spaced_comment(line):
            continue  # even if it has as many words as the file has columns
        if line.strip() and not line.lstrip("\ufeff").startswith("-DOCSTART-"):
            block.append((number, _cells(line.rstrip(" \t\n"))))
        elif block:
            yield block
            block = []
    if block:
        yield block


def _is_spaced_comment(line: str) -> bool:
    return line.startswith("# ") and "\t" not in line and " " in line[2:]


def _cells(line: str) -> list[str]:
    # Only ASCII spaces separate cells: an ideographic or no-break space can be a token.
    if "\t" in line.lstrip("\t") or (line[0] == "\t" and " " not in line):
        return [cell.strip(" ") or cell for cell in re.split(r"\t+", line)]
    cells = re.split(r" +", line.lstrip(" \t"))
    if len(cells) == 1 and line.startswith("  "):  # the word is a space
        return [" ", *cells]
    return cells


# A sentence on each line.


def _are_slashed(rows: Sequence[GridRow]) -> bool:
    all_slashed = all(SLASHED.fullmatch(cell) for _, cells in rows for cell in cells)
    return all_slashed and any(len(cells) > 1 for _, cells in rows)


def _from_slashes(file: InputFile, rows: Sequence[GridRow]) -> Iterator[_Sentence]:
    """Read word/tag. Chinese words with bare types are split, as Chinese is typed with no gaps."""
    counts = Counter(cell.rpartition("/")[2] for _, cells in rows for cell in cells)
    by_character = not all(map(ENTITY_TAG.fullmatch, counts)) and HAS_CHINESE(file.preview)
    [(commonest, _)] = counts.most_common(1)
    outside = commonest if commonest in ("O", "o") else None
    logger.info("%s: a sentence on each line, as word/tag.", file.name)
    for line, cells in rows:
        words: list[str] = []
        tags: list[str] = []
        for cell in cells:
            word, _, tag = cell.rpartition("/")
            if not by_character:
                words.append(word)
                tags.append(tag)
                continue
            words.extend(word)
            if tag == outside:
                tags += ["O"] * len(word)
            else:
                tags += [f"B-{tag}"] + [f"I-{tag}"] * (len(word) - 1)
        yield _Sentence(tuple(words), tags, [line] * len(words))


def _hold_whole_sentences(rows: Sequence[GridRow]) -> bool:
    """Whether each line has a sentence, a tab, and its tags."""
    with_several = sum(bool(re.search(r"\S[ \x02]+\S", cells[-1])) for _, cells in rows)
    return all(len(cells) == 2 for _, cells in rows) and with_several > len(rows) / 2


def _from_whole_sentences(file: InputFile, rows: Sequence[GridRow]) -> Iterator[_Sentence]:
    for line, (text, label) in rows:
        words = re.split("[ \x02]+", text)
        tags = re.split("[ \x02]+", label)
        if len(text) == len(tags):  # a tag per character
            words = list(text)
        if len(words) != len(tags):
            raise file.error(line, f"there are {len(words)} tokens but {len(tags)} tags.")
        yield _Sentence(words, tags, [line] * len(tags))


# A word on each line.


def _from_words(
    file: InputFile, blocks: list[Block], text: str | None, label: str | None
) -> Iterator[_Sentence]:
    width = _usual_width(blocks)
    blocks = _cleaned(file, blocks, width)
    header = _take_header(file, blocks)
    rows = list(chain.from_iterable(blocks))
    if not rows:
        return
    _require_width(file, rows, width)
    blocks, tag = _sentences_and_tag_column(blocks, rows, width)
    if label is not None:
        tag = _named_column(file, "label", label, header, width)
    if text is None:
        word = _column_of_words(file, rows, tag)
    else:
        word = _named_column(file, "text", text, header, width)
    if word == tag and label is None:
        tag = 0 if word else width - 1
    if word == tag:
        raise InputError(f"{file.name}: column {word + 1} cannot hold both words and tags.")
    if width > 2 or tag == 0:
        message = "%s: words from column %d, tags from column %d of %d; %s picks another."
        logger.info(message, file.name, word + 1, tag + 1, width, argument("label"))
    if label is None:
        _refuse_other_tags(file, rows, word, tag)
    for block in filter(None, blocks):
        lines, grid = zip(*block, strict=True)
        yield _Sentence([cells[word] for cells in grid], [cells[tag] for cells in grid], lines)


def _usual_width(blocks: list[Block]) -> int:
    """Return the commonest number of cells, not counting the empty one that an indent makes."""
    widths = Counter[int]()
    for _, cells in chain.from_iterable(blocks):
        widths[len(cells) if cells[0] else len(cells) - 1] += 1
    return widths.most_common(1)[0][0]


def _cleaned(file: InputFile, blocks: list[Block], width: int) -> list[Block]:
    """Return the blocks without comments and indents."""
    cleaned = []
    for block in blocks:
        rows = _without_comments(block, width)
        if rows:
            cleaned.append([_without_indent(file, row, width) for row in rows])
    return cleaned


def _without_comments(block: Block, width: int) -> Block:
    """Drop the comments above a sentence. A token may start with # too, but it has its tag."""
    for position, (_, cells) in enumerate(block):
        is_misshapen = len(cells) != width and (cells[0] == "#" or len(cells) > 1)
        is_comment = cells[0].startswith("#") and (is_misshapen or COMMENT.match(" ".join(cells)))
        if not is_comment:
            return block[position:]
    return []


def _without_indent(file: InputFile, row: GridRow, width: int) -> GridRow:
    """An empty first cell is an indent if the row has a cell to spare, and else a blank word."""
    line, cells = row
    if cells[0]:
        return row
    if len(cells) > width:
        return line, cells[1:]
    logger.warning("%s: the word is blank, and is read as a space.", file.at(line))
    return line, [" ", *cells[1:]]


def _take_header(file: InputFile, blocks: list[Block]) -> list[str]:
    """Remove a first line such as "word tag", and return its names."""
    if not blocks:
        return []
    line, cells = blocks[0][0]
    keys = [name_key(cell) for cell in cells]
    if set(keys[:2]).isdisjoint(WORDS) or keys[-1] not in TAGS:
        return []
    others = (row for number, row in chain.from_iterable(blocks) if number != line)
    if any(row[-1] == cells[-1] for row in others):  # so it is a tag
        return []
    logger.info("%s: line %d is the header: %s.", file.name, line, quote(cells))
    del blocks[0][0]
    return keys


def _require_width(file: InputFile, rows: Sequence[GridRow], width: int) -> None:
    for line, cells in rows:
        if len(cells) != width or width < 2:
            expected = f"{width} columns" if width > 1 else "a word and a tag"
            raise file.error(
                line, f"expected {expected}, parted by tabs or spaces, found {quote(cells)}."
            )


def _sentences_and_tag_column(
    blocks: list[Block], rows: Sequence[GridRow], width: int
) -> tuple[list[Block], int]:
    """Return a block for each sentence, and the column that has the tags unless one is named."""
    last = width - 1
    if width == CONLLU_WIDTH and all(CONLLU_ID.fullmatch(cells[0]) for _, cells in rows):
        return list(map(_conllu_words, blocks)), CONLLU_UPOS
    if width > 2 and len(blocks) == 1:
        numbered = _by_sentence_number(rows)
        if numbered:
            return numbered, last
    if _are_typed_tags(_values(rows, 0)) and not _are_typed_tags(_values(rows, last)):
        return blocks, 0
    return blocks, last


def _conllu_words(block: Block) -> Block:
    """Leave out ranges of words, and empty nodes."""
    return [(line, cells) for line, cells in block if cells[0].isdecimal()]


def _by_sentence_number(rows: Sequence[GridRow]) -> list[Block]:
    """Return the sentences, if the first column numbers them."""
    numbers = []
    blocks = []
    for number, group in groupby(rows, lambda row: row[1][0]):
        numbers.append(number)
        blocks.append(list(group))
    are_distinct = len(set(numbers)) == len(numbers)
    if are_distinct and len(blocks) < len(rows) and all(x[-1].isdecimal() for x in numbers):
        return blocks
    return []


def _values(rows: Sequence[GridRow], column: int) -> set[str]:
    return {cells[column] for _, cells in rows}


def _named_column(file: InputFile, role: str, given: str, header: list[str], width: int) -> int:
    columns = {key: column for column, key in enumerate(header)}
    columns |= {str(column + 1): column for column in range(width)}
    if name_key(given) not in columns:
        raise InputError(
            f"{file.name} has {width} columns. {argument(role)} must be the number of one, "
            f"not {given!r}."
        )
    return columns[name_key(given)]


def _column_of_words(file: InputFile, rows: Sequence[GridRow], tag: int) -> int:
    """Return the first column that holds no numbers or ids; or if the tags come first, the last."""
    first_cells = rows[0][1]
    columns = [column for column in range(len(first_cells)) if column != tag]
    if tag == 0:
        columns.reverse()
    for column in columns:
        if not are_ids([cells[column] for _, cells in rows]):
            return column
    raise InputError(
        f"{file.name} has tags in column {tag + 1}, and beside them only numbers or ids, as in "
        f"{quote(first_cells)}. Give the number of the words' column with {argument('text')}."
    )


def _refuse_other_tags(file: InputFile, rows: Sequence[GridRow], word: int, tag: int) -> None:
    for column in range(len(rows[0][1])):
        if column not in (word, tag) and are_entity_tags(_values(rows, column)):
            raise InputError(
                f"{file.name}: columns {column + 1} and {tag + 1} could both be the tags. "
                f"Choose one with {argument('label')}."
            )
