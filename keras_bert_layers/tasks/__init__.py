"""The tasks. Each is a folder with the same modules, which `module` finds by the task's name.

- `model`: the functional model. It imports no TensorFlow.
- `answers`: `signatures`, the graph `answer` from text to result, and `decode` for one row of it.
- `examples`: `examples` for `model.fit`; for fine-tuning also `read`, `new_model` and `columns`.
- `scores`: `score`, for `kbl evaluate`.
"""

import importlib
from typing import Any

from keras_bert_layers.tasks.base import TaskModel
from keras_bert_layers.tasks.classify.model import Classifier
from keras_bert_layers.tasks.embed.model import Embedder
from keras_bert_layers.tasks.pretrain.model import Pretrainer
from keras_bert_layers.tasks.qa.model import QuestionAnswerer
from keras_bert_layers.tasks.tag.model import Tagger

MODELS: dict[str, type[TaskModel]] = {
    model.TASK: model for model in (Classifier, Tagger, QuestionAnswerer, Pretrainer, Embedder)
}


def module(task: str, part: str) -> Any:
    return importlib.import_module(f"{__name__}.{task}.{part}")
