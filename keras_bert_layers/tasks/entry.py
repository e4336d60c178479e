"""How a task joins the package. `kbl --help` imports this, so it needs no Keras."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from keras_bert_layers.tasks.options import TaskOptions

if TYPE_CHECKING:
    from keras_bert_layers.tasks.task import Task


@dataclass(frozen=True)
class TaskEntry:
    """What is known of a task before Keras is imported.

    Attributes:
        options: its name, options and flags.
        import_task: imports its `Task` class, and returns it.
        summary: the help of `kbl finetune NAME`. A task with None is not fine-tuned.
        columns: the roles whose columns that command's flags can name.
        job_flags: the keywords of `kbl.finetune` that suit only some tasks, and suit this one.
        example_file: the training file in that command's example.
    """

    options: type[TaskOptions]
    import_task: Callable[[], type[Task]]
    summary: str | None = None
    columns: tuple[str, ...] = ("text", "label")
    job_flags: tuple[str, ...] = ()
    example_file: str = "train.csv"


TASKS: dict[str, TaskEntry] = {}


def add_task(entry: TaskEntry) -> None:
    TASKS[entry.options.name] = entry


def fine_tuned_tasks() -> dict[str, TaskEntry]:
    """Return the tasks that `kbl finetune` takes, in the order of their names."""
    return {name: TASKS[name] for name in sorted(TASKS) if TASKS[name].summary}
