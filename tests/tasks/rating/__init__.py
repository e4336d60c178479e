"""A small task, as a newcomer would add it. `test_new_task.py` copies this folder into `tasks/`."""

from keras_bert_layers.tasks.entry import TaskEntry, add_task

from .options import RatingOptions


def _import_task() -> type:
    from .task import Rating

    return Rating


add_task(TaskEntry(RatingOptions, _import_task, summary="Train a model that rates texts."))
