"""BERT for Keras and TensorFlow, from raw text to a served answer.

Importing the package registers its classes with Keras, so `keras.models.load_model` finds them.
"""

from importlib import metadata
from typing import TYPE_CHECKING, Any

from keras_bert_layers.checkpoints import load, save, to_kerashub
from keras_bert_layers.errors import InputError
from keras_bert_layers.fitting.losses import Accuracy, CrossEntropy
from keras_bert_layers.fitting.optimizers import optimizer
from keras_bert_layers.inference.predicting import predict
from keras_bert_layers.jobs.calibrating import calibrate
from keras_bert_layers.jobs.callback import Scores
from keras_bert_layers.jobs.evaluate import evaluate
from keras_bert_layers.layers import EncoderBlock, MaskedLMHead, NSPHead, PositionSegmentEmbedding
from keras_bert_layers.models.config import BertConfig
from keras_bert_layers.models.datasets import dataset
from keras_bert_layers.models.encoder import Encoder
from keras_bert_layers.models.surgery import add_words
from keras_bert_layers.models.task_models import (
    Classifier,
    Embedder,
    Pretrainer,
    QuestionAnswerer,
    Tagger,
)
from keras_bert_layers.text.preprocessor import Preprocessor
from keras_bert_layers.text.tokenizer import Tokenizer
from keras_bert_layers.workflows import contract as _workflows

if TYPE_CHECKING:
    from keras_bert_layers.fitting.strategies import strategy
    from keras_bert_layers.jobs.finetune import finetune
    from keras_bert_layers.jobs.pretrain import pretrain
    from keras_bert_layers.serving.exporting import export
    from keras_bert_layers.workflows import *  # noqa: F403

_workflows.register_workflows()

__all__ = ["EncoderBlock", "MaskedLMHead", "NSPHead", "PositionSegmentEmbedding"]
__all__ += ["BertConfig", "Encoder", "Preprocessor", "Tokenizer"]
__all__ += ["Classifier", "Embedder", "Pretrainer", "QuestionAnswerer", "Tagger"]
__all__ += ["add_words", "load", "save", "to_kerashub"]
__all__ += ["Accuracy", "CrossEntropy", "Scores", "dataset", "optimizer", "strategy"]
__all__ += ["InputError", "calibrate", "evaluate", "export", "predict"]
__all__ += ["finetune", "pretrain"]
__all__ += list(_workflows.public_names())


def __getattr__(name: str) -> Any:
    """Import on first use the names that need TensorFlow, the workflows' names and the version."""
    if name == "strategy":
        from keras_bert_layers.fitting.strategies import strategy

        return strategy
    if name == "export":
        from keras_bert_layers.serving.exporting import export

        return export
    if name == "finetune":
        from keras_bert_layers.jobs.finetune import finetune

        return finetune
    if name == "pretrain":
        from keras_bert_layers.jobs.pretrain import pretrain

        return pretrain
    if name == "__version__":
        return metadata.version("keras-bert-layers")
    if name in _workflows.public_names():
        return _workflows.public_names()[name]()
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
