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
        summary="answers from a context, from SQuAD JSON",
        columns=("question", "context", "label"),
    )
)
