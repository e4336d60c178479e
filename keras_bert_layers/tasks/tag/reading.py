"""How a tagger's labels are found and parsed: spans, a sentence on each row, or a word on each."""

import logging
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import groupby
from typing import NamedTuple

from keras_bert_layers.data import names
from keras_bert_layers.data.cells import MISSING, Cells, as_text, is_absent, is_null, parsed
from keras_bert_layers.data.contents import Contents
from keras_bert_layers.data.formats import conll, folders, spans
from keras_bert_layers.data.formats.conll import Tags, are_entity_tags, tags_of
from keras_bert_layers.data.formats.delimited import read_delimited
from keras_bert_layers.data.formats.grids import from_grid
from keras_bert_layers.data.reading import parse_inputs
from keras_bert_layers.data.schema import LabelReader, ParsedRow, Roles, Schema
from keras_bert_layers.data.source import InputFile, Origin, SkippedRows
from keras_bert_layers.data.table import Reading, Record, Table
from keras_bert_layers.errors import InputError, argument, quote
from keras_bert_layers.io.places import PathLike
from keras_bert_layers.io.remote import Url
from keras_bert_layers.text.sentences import HAS_CHINESE

logger = logging.getLogger(__name__)

LONGEST = 1000  # words, beyond which a file with one sentence must have lost its breaks
LIKE_A_PREFIX = re.compile(r"\W*[BI][\W_].+|.+[\W_][BI]\W*", re.IGNORECASE)
LIKE_OUTSIDE = re.compile(r"[\W_]*(o|0|out|outside)?[\W_]*", re.IGNORECASE)


class _Sentence(NamedTuple):
    line: int
    words: list[str]
    tags: Tags
    cells: Cells


class _Word(NamedTuple):
    sentence: object  # the same for all the words of one sentence
    line: int
    text: str
    tag: object
    cells: Cells


class EntityLabels(LabelReader):
    """Rows of `text` whose `label` is a tuple of entities, or of `words` whose label is `Tags`."""

    keywords = ("words", "tags", "entities")
    settings = ("offsets", "labels")
    header_names = (*names.WORDS, *names.TAGS, *names.SPANS, *names.SENTENCES)
    blank_rows_separate = True
    points_into_text = True

    def open_path(self, path: PathLike | Url, reading: Reading) -> Table | None:
        parallel = folders.from_parallel_lines(path, "tags", reading.encoding)
        return parallel or folders.from_brat(path, reading.encoding)

    def recognises(self, file: InputFile) -> bool:
        return conll.has_entities(file)

    def open_text(
        self, file: InputFile, schema: Schema, reading: Reading, known: Collection[str]
    ) -> Table | None:
        delimiter = conll.delimiter_of_table(file, known)
        if delimiter:
            rows = read_delimited(file, delimiter)
            return from_grid(file, rows, known, reading.columns.values(), ragged=True, gaps=True)
        if schema.needs_label or "label" in reading.columns or self.recognises(file):
            return conll.from_columns(
                file, reading.columns.get("text"), reading.columns.get("label")
            )
        return None

    def choose_before_inputs(self, roles: Roles) -> None:
        """Take the labels first, as spans go with a whole text, and tags with its words."""
        if "label" in roles.named:
            return
        contents = roles.contents
        lists = roles.ranked(names.SPANS)
        with_spans = [column for column in lists if contents[column].is_nested]
        empty = [column for column in lists if not contents[column].values]
        empty = [column for column in empty if roles.keys[column] not in names.TAGS]
        if with_spans:
            roles.take_only("label", sorted({*with_spans, *empty}))
            return
        called_tags = roles.lists_first(names.TAGS)
        filled = [column for column in called_tags if contents[column].values]
        found = [column for column in filled if _holds_tags(contents[column])] or empty
        if roles.schema.needs_label:  # or else a `label` may well be the class of a whole text
            found = found or filled or lists or called_tags
        if found:
            roles.columns["label"] = found[0]

    def choose_after_inputs(self, roles: Roles) -> None:
        if roles.is_open("label") and roles.schema.needs_label:
            roles.take_only("label", [])

    def check_choice(self, roles: Roles) -> None:
        if "label" in roles.named or "label" not in roles.columns:
            return
        chosen = roles.columns["label"]
        if not roles.contents[chosen].is_nested:
            rivals = [x for x in roles.free() if are_entity_tags(_tags_in(roles.contents[x]))]
            roles.take_only("label", [chosen, *rivals])

    def advice(self, roles: Roles, role: str) -> str:
        if role == "text" and "entities" in roles.keys:
            return f". Answers have their texts if they are made with {argument('keep', 'text')}"
        return ""

    def parse(
        self, roles: Roles, records: Iterable[Record], skipped: SkippedRows
    ) -> Iterator[ParsedRow]:
        if not roles.labels:
            yield from parse_inputs(roles, records)
            return
        copied = [role for role in ("sample_weight", *roles.schema.raw) if role in roles.columns]
        for line, row, cells in _annotated_rows(roles, list(records), skipped):
            row |= {role: cells[roles.columns[role]] for role in copied}
            yield line, row, cells


def _tags_in(contents: Contents) -> set[str]:
    """Return a column's distinct words, whether lists, spaces or commas separate them."""
    return {tag for value in contents.values for tag in re.findall(r"[^\s,'\"\[\]]+", value)}


def _holds_tags(contents: Contents) -> bool:
    return contents.holds_lists or all(map(names.ENTITY_TAG.fullmatch, _tags_in(contents)))


def _annotated_rows(
    roles: Roles, records: list[Record], skipped: SkippedRows
) -> Iterator[ParsedRow]:
    if not records:  # all were left out
        return
    table = roles.table
    text = roles.columns["text"]
    label = roles.columns["label"]
    has_word_lists = roles.contents[text].holds_lists
    labels = roles.contents[label]
    if labels.is_nested or not (has_word_lists or any(map(_items, labels.cells))):
        yield from _rows_with_spans(table, text, label, records, skipped)
        return
    if table.reading.offsets:
        raise InputError(
            f"{table.origin.name} has words and tags, so {argument('offsets')} has no use."
        )
    if not has_word_lists and all(len(_items(cells[label])) < 2 for _, cells in records):
        if roles.schema.raw:
            raise InputError(
                f"{table.origin.name} has a word on each row, and the input {roles.schema.raw[0]} "
                "has one value for a whole text. Put a sentence on each row."
            )
        sentences = list(_word_on_each_row(table, text, label, records))
    else:
        sentences = list(_sentence_on_each_row(table, text, label, records))
    _remove_positions(table, sentences)
    for line, words, tags, cells in sentences:
        yield line, {"words": words, "label": tags}, cells


def _rows_with_spans(
    table: Table, text: int, label: int, records: list[Record], skipped: SkippedRows
) -> Iterator[ParsedRow]:
    rows = list(_parsed_spans(table, text, label, records, skipped))
    offsets = table.reading.offsets
    if "label" in table.roles:  # given as a keyword, so counted as Python counts
        offsets = offsets or "code-points"
    is_doccano = table.keys[label] in ("label", "labels") or "start_offset" in str(
        table.sample[:20]
    )
    texts = [(body, given) for _, body, given, _ in rows]
    counting = spans.counting_of(table.origin, texts, offsets, is_doccano)
    for line, body, given, cells in rows:
        found = {span: spans.entity_of(body, span) for span in counting.offsets(body, given)}
        lost = [span for span, entity in found.items() if entity is None]
        if lost:
            shown = lost[0].text or (lost[0].start, lost[0].end, lost[0].type)
            skipped.add("the offsets of an entity do not match the text", line, shown)
            continue
        distinct = {entity for entity in found.values() if entity}
        entities = sorted(distinct, key=lambda entity: (entity.start, entity.end, entity.type))
        yield line, {"text": body, "label": tuple(entities)}, cells


def _parsed_spans(
    table: Table, text: int, label: int, records: list[Record], skipped: SkippedRows
) -> Iterator[tuple[int, str, list[spans.Span], Cells]]:
    """Yield each annotated row's line, text, spans as the file counts them, and cells."""
    verdict = table.find("answer")
    for line, cells in records:
        body = cells[text]
        if isinstance(body, bytes):
            body = as_text(body)
        if not isinstance(body, str):
            raise table.not_a_text(line, cells, text)
        given = cells[label]
        if given is MISSING and verdict is not None and cells[verdict] == "accept":
            given = []  # Prodigy leaves out an empty list
        if is_absent(given):
            skipped.add("nobody has annotated them, which [] would show", line, body)
            continue
        try:
            found = list(spans.parse(parsed(given)))
        except (TypeError, ValueError) as error:
            shapes = "[start, end, type], or an object with those three"
            cause = f"each entity must be {shapes}. These are not: {quote(given)}."
            raise table.origin.error(line, cause) from error
        yield line, body, found, cells


def _items(cell: object) -> Sequence[object]:
    """Return a cell's words or tags: a list, one that is written out, or a text's parts."""
    if isinstance(cell, Tags):
        return cell.names
    value = parsed(cell)
    if isinstance(value, list | tuple):
        return value
    if cell is MISSING or is_null(cell):
        return []
    if not isinstance(cell, str):
        return [cell]
    if "," in cell:
        tags = re.split(", ?", cell)
        if all(map(names.ENTITY_TAG.fullmatch, tags)):
            return tags
    if "\x02" in cell:
        return cell.split("\x02")
    return [part for part in re.split("[ \t]", cell) if part]


def _sentence_on_each_row(
    table: Table, word: int, tag: int, records: list[Record]
) -> Iterator[_Sentence]:
    origin = table.origin
    for line, cells in records:
        text = cells[word]
        label = cells[tag]
        if any(cell is MISSING or is_null(cell) for cell in (text, label)):
            raise origin.error(line, "the list of tokens or of tags is missing.")
        words = _items(text)
        tags = _items(label)
        if isinstance(text, str) and len(words) != len(tags) == len(text):  # a tag per character
            words = list(text)
        if len(words) != len(tags):
            raise origin.error(line, f"there are {len(words)} tokens but {len(tags)} tags.")
        if any(isinstance(item, list | tuple | dict) for item in (*words, *tags)):
            raise origin.error(line, "tokens and tags must be plain values, one for each word.")
        if not words:
            logger.warning("%s: skipped a sentence with no tokens.", origin.at(line))
            continue
        lines = label.lines if isinstance(label, Tags) else [line] * len(words)
        yield _Sentence(line, [*map(as_text, words)], tags_of(origin, words, tags, lines), cells)


def _word_on_each_row(
    table: Table, word: int, tag: int, records: list[Record]
) -> Iterator[_Sentence]:
    found = (table.find(key) for key in (*names.SENTENCES, "docid", "documentid"))
    numbering = [column for column in found if column is not None and column not in (word, tag)]
    rows = list(_numbered_words(records, word, tag, numbering))
    if len(rows) > 1 and any(" " in row.text.strip() for row in rows[:2]) and not numbering:
        raise InputError(
            f"{table.origin.name} has one label for each text, not a tag for each word. To learn "
            "those, train a classifier."
        )
    if len(rows) > LONGEST and rows[-1].sentence is None:
        raise InputError(
            f"{table.origin.name} has a word on each row, and nothing that ends a sentence. Its "
            f"columns are {table.listing()}: name one sentence_id, or put an empty row after each "
            f"sentence. {argument('text')} picks the words."
        )
    for _, group in groupby(rows, lambda row: row.sentence):
        _, lines, words, tags, cells = zip(*group, strict=True)
        yield _Sentence(lines[0], list(words), tags_of(table.origin, words, tags, lines), cells[0])


def _numbered_words(
    records: list[Record], word: int, tag: int, numbering: list[int]
) -> Iterator[_Word]:
    """A sentence ends where its number changes, which only its first row need have.

    With no columns of `numbering`, it ends at a gap in the lines.
    """
    sentence: object = None
    last_line = records[0][0]
    for line, cells in records:
        if numbering:
            number = tuple(as_text(_or_blank(cells[column])) for column in numbering)
            if number[0]:
                sentence = number
        elif line > last_line + 1:
            sentence = line
        yield _Word(sentence, line, as_text(cells[word]), _or_blank(cells[tag]), cells)
        last_line = line


def _or_blank(cell: object) -> object:
    return "" if cell is MISSING else cell


def _remove_positions(table: Table, sentences: list[_Sentence]) -> None:
    """Some Chinese sets put a number after each character, its place in its word. Take it off."""
    words = [word for sentence in sentences for word in sentence.words]
    all_numbered = all(len(word) > 1 and word[-1].isdecimal() for word in words)
    mostly_characters = sum(word[1:].isdecimal() for word in words) > len(words) / 2
    if not (all_numbered and mostly_characters and any(map(HAS_CHINESE, words))):
        return
    logger.info("%s: the number after each character is left out.", table.origin.name)
    for sentence in sentences:
        sentence.words[:] = [re.sub(r"(?<=.)\d+$", "", word) for word in sentence.words]


def check_tags(
    origin: Origin, counts: Counter[str], lines: Mapping[str, int], fitting: Collection[str]
) -> None:
    """Raise if tags nearly mark entities, as each word would then be learned by itself.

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
