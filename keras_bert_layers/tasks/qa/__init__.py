"""Extractive question answering."""

from keras_bert_layers.tasks.entry import TaskEntry, add_task
from keras_bert_layers.tasks.qa.options import QuestionOptions


def _import_task() -> type:
    from keras_bert_layers.tasks.qa.task import AnswerQuestions

    return AnswerQuestions


add_task(
    TaskEntry(
        QuestionOptions,
        _import_task,
        summary="Train a model for extractive question answering, from SQuAD's JSON or a table.",
        columns=("question", "context", "label"),
        example_file="train.json",
    )
)
