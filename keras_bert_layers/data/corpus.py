"""Pretraining text: finding its files, and reading each as paragraphs in documents."""

import glob
import html
import json
import os
import re
import shutil
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import chain, pairwise
from pathlib import Path

from keras_bert_layers.data.formats.delimited import is_named_table
from keras_bert_layers.data.formats.json_records import is_json, read_json
from keras_bert_layers.data.formats.shards import without_metadata
from keras_bert_layers.data.names import KNOWN, name_key
from keras_bert_layers.data.opening import as_table, is_binary_table
from keras_bert_layers.data.reading import stream_rows
from keras_bert_layers.data.schema import Schema
from keras_bert_layers.data.source import InputFile
from keras_bert_layers.data.table import WHOLE_LINE, Reading
from keras_bert_layers.errors import InputError, argument, first_few, quote
from keras_bert_layers.io.places import PathLike, Place, lasting_folder, place_of, reachable
from keras_bert_layers.io.remote import Url

_folder_for_pipes = cache(lasting_folder)  # one folder, so that several copies keep their order
MAX_PIECE = 20_000  # characters
SENTENCE_ENDS = (". ", "! ", "? ", "。", "！", "？")
# What a file, a glob or a URL looks like, and a sentence does not.
PATH = re.compile(r"[!-~]*[\w*\]/]|[^\n]*\.(txt|jsonl?|gz|raw|tfrecords?)|\S*[/*]\S*\w", re.ASCII)
DOC_TAG = re.compile(r'<doc(?: [^>]*?)?(?: title="(.*)")?>')
WIKITEXT_TITLE = re.compile(r"= [^=].* =|= [^=] =")
WIKITEXT_HEADING = re.compile(r"(= ){2,}.*( =){2,}")


def find_files(sources: Sequence[PathLike | Url], apart_from: Place | None = None) -> list[Place]:
    """Expand files, folders and globs into a sorted list with each file once.

    Hidden files and folders are skipped unless they are named outright. So is the folder
    `apart_from`, in which a job writes.
    """
    found: list[Place] = []
    for source in sources:
        place = place_of(source)
        files = list(_remote_files(place) if isinstance(place, Url) else _local_files(place))
        if not is_within(place, apart_from):
            files = [file for file in files if not is_within(file, apart_from)]
        if not files:
            raise InputError(f"No file found at {source}.")
        found += without_metadata(files)
    if not found:
        raise InputError("No corpus was given. Name files, folders or globs.")
    unique: dict[Place, Place] = {}
    for file in sorted(found, key=lambda file: str(file).split("/")):
        unique.setdefault(file.resolve(), file)
    return list(unique.values())


def is_within(place: Place, folder: Place | None) -> bool:
    """Whether a place is a folder, or lies under it."""
    return folder is not None and f"{place.resolve()}/".startswith(f"{folder.resolve()}/")


def are_documents(entries: Sequence[object]) -> bool:
    """Whether a list holds the text itself: no entry names a file, and some could not."""
    if any(isinstance(entry, os.PathLike | Url) for entry in entries):
        return False
    texts = [entry for entry in entries if isinstance(entry, str)]
    if any(map(os.path.exists, texts)):
        return False
    return len(texts) < len(entries) or not all(map(PATH.fullmatch, texts))


def write_documents(documents: Sequence[object], path: Path) -> Path:
    """Write JSON Lines. Each document is a text, or a list of its paragraphs or sentences."""
    with path.open("w") as file:
        for number, document in enumerate(documents):
            given = document if isinstance(document, list | tuple) else [document]
            parts = [part for part in given if isinstance(part, str)]
            if len(parts) < len(given):
                raise InputError(f"Document {number} is {quote(document)}, not a text.")
            print(json.dumps({"text": "\n".join(parts)}), file=file)
    return path


def read_corpus(
    path: PathLike | Url, *, encoding: str | None = None, text: str | None = None
) -> Iterator[str | None]:
    """Yield a file's paragraphs, and None at the end of each document that has any.

    A paragraph longer than MAX_PIECE characters comes in pieces. `text` names a table's column.
    """
    in_document = False
    for paragraph in _paragraphs(InputFile(path, encoding), text):
        if paragraph:
            in_document = True
            yield paragraph
        elif paragraph is None and in_document:
            in_document = False
            yield None
    if in_document:
        yield None


def _paragraphs(file: InputFile, column: str | None) -> Iterator[str | None]:
    """Tell a file's format. The result may have empty paragraphs and empty documents."""
    if is_binary_table(file) or column not in (None, WHOLE_LINE):
        return _table_of_documents(file, column)
    if not column and is_json(file):
        return _json_lines(file)
    if DOC_TAG.fullmatch(file.first_line.strip()):
        return _wikiextractor(file)
    if WIKITEXT_TITLE.fullmatch(file.first_line.strip()):
        return _wikitext(file)
    if not column and is_named_table(file, KNOWN):
        return _table_of_documents(file, column)
    return (line or None for line in _lines(file))


def _table_of_documents(file: InputFile, column: str | None) -> Iterator[str | None]:
    table = as_table(file, Schema(), Reading.of(text=column))
    for row in stream_rows(table, Schema()):
        yield from _document(row["text"])


def _local_files(path: Path) -> Iterator[Place]:
    if str(path) == "-" or (path.exists() and not (path.is_file() or path.is_dir())):
        # A corpus is read more than once, and a pipe cannot be.
        copy = _folder_for_pipes() / ("standard input" if str(path) == "-" else path.name)
        with InputFile(path).binary() as stream, copy.open("wb") as file:
            shutil.copyfileobj(stream, file)
        yield copy
        return
    if path.exists():
        yield from _files_under(path)
        return
    # Path.glob takes no absolute patterns, and matches hidden files.
    for match in glob.glob(str(path), recursive=True):  # noqa: PTH207
        yield from _files_under(Path(match))


def _remote_files(url: Url) -> Iterator[Place]:
    matches = [url]
    if not url.exists():
        matches = [match for match in url.matches() if not match.name.startswith(".")]
    for match in matches:
        if match.is_file():
            yield match
        else:
            yield from (match / name for name in match.files() if "/." not in f"/{name}")


def _files_under(path: Path, above: tuple[Path, ...] = ()) -> Iterator[Path]:
    if not reachable(path).is_dir():
        yield path
        return
    real = path.resolve()
    if real in above:  # a link has led back up the tree
        return
    try:
        entries = [entry for entry in path.iterdir() if not entry.name.startswith(".")]
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    for entry in entries:
        yield from _files_under(entry, (*above, real))


def _cut(text: str) -> int:
    """Return where to end a piece: after a sentence, or else a word, in its second half."""
    for marks in (SENTENCE_ENDS, (" ", "\t", "，")):
        position = max(text.rfind(mark, MAX_PIECE // 2, MAX_PIECE) for mark in marks)
        if position >= 0:
            return position + 1
    return MAX_PIECE


def _pieces(line: str) -> Iterator[str]:
    start = 0
    while len(line) - start > MAX_PIECE:
        end = start + _cut(line[start : start + MAX_PIECE])
        yield line[start:end].strip()
        start = end
    yield line[start:].strip()


def _lines(file: InputFile) -> Iterator[str]:
    """Yield stripped lines, long ones in pieces. Only a blank line gives ""."""
    held = ""
    has_yielded = False  # a piece of this line
    for _, piece in chain(file.pieces(MAX_PIECE), [(0, "\n")]):
        held += piece
        while len(held) > MAX_PIECE:
            end = _cut(held)
            text = held[:end].strip()
            held = held[end:]
            if text:
                yield text
                has_yielded = True
        if piece[-1] == "\n":
            text = held.strip()
            if text or not has_yielded:
                yield text
            held = ""
            has_yielded = False


def _document(text: str, title: object = None) -> Iterator[str | None]:
    """Yield a text's paragraphs, without a first one that repeats its title, and then None."""
    lines = re.split(r"\r\n?|\n", text.strip())
    if lines[0].strip() == title:
        del lines[0]
    for line in lines:
        yield from _pieces(line)
    yield None


def _unescaped(text: str) -> str:
    """WikiExtractor writes AT&amp;T. Its older versions leave a bare & in links, as in &copy=1."""
    return re.sub(r"&#?\w+;", lambda entity: html.unescape(entity[0]), text)


def _json_lines(file: InputFile) -> Iterator[str | None]:
    for line, record in read_json(file):
        if isinstance(record, str):
            record = {"text": record}
        if not isinstance(record, dict):
            raise file.error(line, f"expected an object or a text, found {quote(record)}.")
        fields = {name_key(name): value for name, value in record.items()}
        text = fields.get("text")
        if not isinstance(text, str):
            keys = first_few(list(map(quote, record)), 20)
            cure = f"Name another with {argument('text')}."
            raise file.error(line, f"expected a string named 'text'; the keys are {keys}. {cure}")
        if "?curid=" in str(fields.get("url")):  # from WikiExtractor
            text = _unescaped(text)
        yield from _document(text, fields.get("title"))


def _wikiextractor(file: InputFile) -> Iterator[str | None]:
    title = None
    for line in filter(None, _lines(file)):
        tag = DOC_TAG.fullmatch(line)
        if tag:
            title = html.unescape(tag[1] or "").strip()
            yield None
        elif line == "</doc>":
            yield None
        else:
            if title is None or html.unescape(line) != title:
                yield _unescaped(line)
            title = None


def _wikitext(file: InputFile) -> Iterator[str | None]:
    # A formula can look like a title, but only a title has a blank line on both sides.
    before = ""
    for line, after in pairwise(chain(_lines(file), [""])):
        if not before and not after and WIKITEXT_TITLE.fullmatch(line):
            yield None
        elif not WIKITEXT_HEADING.fullmatch(line):
            yield line
        before = line
