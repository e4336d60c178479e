"""A question answerer's options."""

from dataclasses import dataclass

from keras_bert_layers.options import COUNT, option
from keras_bert_layers.tasks.options import TaskOptions


@dataclass(frozen=True, kw_only=True)
class QuestionOptions(TaskOptions):
    """`QuestionAnswerer` explains each."""

    name = "qa"

    allow_no_answer: bool | None = None
    max_answer_length: int = option(30, range=COUNT)
