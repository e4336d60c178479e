"""Classification and regression, of texts and of pairs."""

from keras_bert_layers.tasks.classify.options import ClassifyOptions
from keras_bert_layers.tasks.entry import TaskEntry, add_task


def _import_task() -> type:
    from keras_bert_layers.tasks.classify.task import Classify

    return Classify


add_task(
    TaskEntry(
        ClassifyOptions,
        _import_task,
        summary="Train a model for classification or regression of texts or pairs, or a reranker.",
        columns=("text", "text_pair", "label"),
        job_flags=("labels", "class_weights", "calibrate_scores", "min_precision", "split"),
    )
)
