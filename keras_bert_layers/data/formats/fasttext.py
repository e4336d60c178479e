"""fastText's lines, in which labels start with `__label__`."""

import re

from keras_bert_layers.data.source import InputFile
from keras_bert_layers.data.table import Table

LABEL = re.compile(r"__label__((?:[^\s,;|]|[;|]__label__)+)(?: +(?![,;| ])|$)")


def is_fasttext(source: InputFile) -> bool:
    first = source.preview.lstrip().partition("\n")[0]
    return bool(LABEL.match(first)) and "\t" not in first


def from_fasttext(source: InputFile) -> Table:
    def row(line: str) -> list[object]:
        labels = LABEL.findall(line)
        return [LABEL.sub("", line).strip(), labels if len(labels) > 1 else "".join(labels)]

    rows = ((n, row(line.strip())) for n, line in enumerate(source.lines(), 1) if line.strip())
    return Table(source, ["text", "label"], rows)
