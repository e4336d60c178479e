"""The report that ends a distillation: both models on the same held-out rows."""

import logging
import random
import time
from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

from keras_bert_layers.data.frames import as_file
from keras_bert_layers.data.names import Row
from keras_bert_layers.errors import argument
from keras_bert_layers.inference.predicting import Predictor
from keras_bert_layers.io.places import PathLike
from keras_bert_layers.jobs.distill_rows import inputs_of
from keras_bert_layers.tasks import task_of
from keras_bert_layers.tasks.base import TaskModel
from keras_bert_layers.tasks.spec import Options

log = logging.getLogger(__name__)

MOST_COMPARED, FEWEST_SCORED = 1000, 50


def labelled_data(
    teacher: TaskModel, rows: Sequence[Row], files: Sequence[PathLike], reading: Options
) -> Any:
    """What the task scores, if any row has labels. `files` are those that the rows came from."""
    task, inputs = task_of(teacher), inputs_of(teacher)
    if not (task.files and (labelled := [row for row in rows if row.keys() - inputs])):
        return None
    if len(labelled) < FEWEST_SCORED:
        few = "The scores will say little, as few held-out rows have labels: %d. Give a larger %s."
        log.warning(few, len(labelled), argument("dev"))
    table = {name: [row[name] for row in labelled] for name in labelled[0]}
    whole = len(files) == 1  # a file may have more than its rows, such as answers with no place
    with nullcontext(files[0]) if whole else as_file(table, "the held-out rows") as path:
        return task.files.read(path, teacher, reading if whole else {})


def report(teacher: TaskModel, student: TaskModel, rows: Sequence[Row], data: Any) -> Row:
    """`data` is from `labelled_data`."""
    task, inputs = task_of(teacher), inputs_of(teacher)
    sample = random.Random(0).sample(rows, min(len(rows), MOST_COMPARED))
    texts = [{name: x for name, x in row.items() if name in inputs} for row in sample]
    sides, answers = {}, []
    for name, model in {"teacher": teacher, "student": student}.items():
        list((predictor := Predictor.of(model)).stream(texts[:8]))  # which traces its graph
        began = time.perf_counter()
        answers.append(list(predictor.stream(texts)))
        speed = len(texts) / (time.perf_counter() - began)
        sides[name] = {"parameters": int(model.count_params()), "rows_per_second": round(speed, 1)}
        if task.files and data is not None:
            scores = task.files.score(model, data, predictor).report
            sides[name] |= {key: x for key, x in scores.items() if isinstance(x, int | float)}
    agreement = task.agreement(teacher.options())
    found = {"measure": agreement.measure, "value": agreement.score(*answers), "rows": len(texts)}
    return {"agreement": found} | sides
