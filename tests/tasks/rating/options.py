from dataclasses import dataclass

from keras_bert_layers.options import COUNT, option
from keras_bert_layers.tasks.options import TaskOptions


@dataclass(frozen=True, kw_only=True)
class RatingOptions(TaskOptions):
    name = "rating"

    most_stars: int = option(5, "The best rating. Default: 5.", range=COUNT)
