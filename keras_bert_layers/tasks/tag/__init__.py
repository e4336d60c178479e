"""Tagging: named entities, parts of speech and other labels on words."""

from keras_bert_layers.tasks.entry import TaskEntry, add_task
from keras_bert_layers.tasks.tag.options import TagOptions


def _import_task() -> type:
    from keras_bert_layers.tasks.tag.task import Tag

    return Tag


add_task(
    TaskEntry(
        TagOptions,
        _import_task,
        summary="Train a tagger for NER or parts of speech, from CoNLL columns or spans.",
        job_flags=("labels", "offsets"),
        example_file="train.conll",
    )
)
