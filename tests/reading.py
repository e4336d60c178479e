"""A file's rows as each task reads them, for tests and benchmarks."""

from types import SimpleNamespace

from keras_bert_layers.data.opening import as_table
from keras_bert_layers.data.reading import read_rows, stream_rows
from keras_bert_layers.data.schema import Schema
from keras_bert_layers.data.table import Reading
from keras_bert_layers.tasks.classify.task import Classify
from keras_bert_layers.tasks.embed.task import Embed
from keras_bert_layers.tasks.qa.task import AnswerQuestions
from keras_bert_layers.tasks.tag.labels import annotated
from keras_bert_layers.tasks.tag.task import Tag


def read_with(schema, data, reading=None):
    return read_rows(as_table(data, schema, reading), schema)


def rows_for(task, path, **flags):
    return read_with(task.schema(labelled=True), path, Reading.of(**flags))


def read_labelled(path, **flags):
    return rows_for(Classify(), path, **flags)


def read_pairs(path, **flags):
    return rows_for(Embed(), path, **flags)


def read_squad(path, **flags):
    rows = rows_for(AnswerQuestions(), path, **flags)
    rows = rows.adding(answers=rows["label"]).records("id", "question", "context", "answers")
    return [SimpleNamespace(**row) for row in rows]


def read_tagged(path, **flags):
    """Sentences of words and their tags."""
    rows = rows_for(Tag(), path, **flags)
    return [
        SimpleNamespace(words=tuple(words), tags=tags.names, lines=tags.lines)
        for words, tags in zip(rows["words"], rows["label"], strict=True)
    ]


def read_entities(path, **flags):
    """Texts and their entities, from a file of spans or of tags."""
    return annotated(rows_for(Tag(), path, **flags), Tag(), strict=False)


def stream(path, inputs=("text",), optional=(), **flags):
    """The rows to answer."""
    schema = Schema(inputs, optional)
    yield from stream_rows(as_table(path, schema, Reading.of(**flags)), schema)
