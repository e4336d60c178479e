"""Sentence embeddings, for search and for matching."""

from keras_bert_layers.tasks.embed.options import EmbedOptions
from keras_bert_layers.tasks.entry import TaskEntry, add_task


def _import_task() -> type:
    from keras_bert_layers.tasks.embed.task import Embed

    return Embed


add_task(
    TaskEntry(
        EmbedOptions,
        _import_task,
        summary="Train sentence embeddings for search or similarity, from pairs or triplets.",
        columns=("text", "text_pair", "negative", "label"),
        job_flags=("split",),
        example_file="pairs.jsonl",
    )
)
