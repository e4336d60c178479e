from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from keras_bert_layers.backend import tf
from keras_bert_layers.fitting.losses import SquaredError
from keras_bert_layers.fitting.objectives import OutputLosses
from keras_bert_layers.tasks.task import Axis, Output, Scored, Task, answers_to

from .options import RatingOptions


@dataclass(frozen=True, kw_only=True)
class Rating(RatingOptions, Task):
    outputs: ClassVar = {"stars": Output((Axis.ROW, Axis.FEATURE))}

    def with_targets(self, rows):
        rows = super().with_targets(rows)  # reads each label as a number
        for row, stars in enumerate(rows["target"]):
            if not stars.is_integer():
                raise rows.error(row, f"a rating is a whole number of stars, not {stars:g}.")
        return rows

    def build(self, body):
        return body.logits(1, "rater")(body.for_texts(body.inputs))

    def objective(self):
        return OutputLosses(SquaredError())

    def finish(self, setup, outputs, prepared):
        return {"stars": tf.clip_by_value(outputs["stars"][:, 0], 0, self.most_stars)}

    def score(self, rows, predict):
        stars = [answer["stars"] for answer in answers_to(rows.records("text"), predict)]
        return Scored({"accuracy": float(np.mean(np.round(stars) == rows["target"]))})
