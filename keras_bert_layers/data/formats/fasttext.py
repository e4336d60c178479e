"""fastText's lines, in which labels start with `__label__`."""

import re
from collections.abc import Iterator

from keras_bert_layers.data.source import InputFile
from keras_bert_layers.data.table import Record, Table

LABEL = re.compile(r"__label__((?:[^\s,;|]|[;|]__label__)+)(?: +(?![,;| ])|$)")


def is_fasttext(file: InputFile) -> bool:
    return bool(LABEL.match(file.first_line)) and "\t" not in file.first_line


def from_fasttext(file: InputFile) -> Table:
    return Table(file, ["text", "label"], _rows(file))


def _rows(file: InputFile) -> Iterator[Record]:
    for number, line in enumerate(map(str.strip, file.lines()), 1):
        if not line:
            continue
        text = LABEL.sub("", line).strip()
        labels = LABEL.findall(line)
        if len(labels) > 1:
            yield number, [text, labels]
        else:
            yield number, [text, "".join(labels)]
