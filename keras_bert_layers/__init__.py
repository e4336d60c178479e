"""BERT for Keras and TensorFlow, from raw text to a served answer."""

import importlib
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from keras_bert_layers.checkpoints import load as load
    from keras_bert_layers.checkpoints import save as save
    from keras_bert_layers.checkpoints import to_kerashub as to_kerashub
    from keras_bert_layers.config import BertConfig as BertConfig
    from keras_bert_layers.encoder import Encoder as Encoder
    from keras_bert_layers.errors import InputError as InputError
    from keras_bert_layers.fitting.losses import Accuracy as Accuracy
    from keras_bert_layers.fitting.losses import CrossEntropy as CrossEntropy
    from keras_bert_layers.fitting.optimizers import optimizer as optimizer
    from keras_bert_layers.fitting.strategies import strategy as strategy
    from keras_bert_layers.jobs.evaluate import evaluate as evaluate
    from keras_bert_layers.layers import EncoderBlock as EncoderBlock
    from keras_bert_layers.layers import MaskedLMHead as MaskedLMHead
    from keras_bert_layers.layers import NSPHead as NSPHead
    from keras_bert_layers.layers import PositionSegmentEmbedding as PositionSegmentEmbedding
    from keras_bert_layers.serving.exporting import export as export
    from keras_bert_layers.serving.predicting import predict as predict
    from keras_bert_layers.tasks import Classifier as Classifier
    from keras_bert_layers.tasks import Embedder as Embedder
    from keras_bert_layers.tasks import Pretrainer as Pretrainer
    from keras_bert_layers.tasks import QuestionAnswerer as QuestionAnswerer
    from keras_bert_layers.tasks import Tagger as Tagger
    from keras_bert_layers.tasks.datasets import dataset as dataset
    from keras_bert_layers.tasks.surgery import add_words as add_words
    from keras_bert_layers.text.tokenizer import Tokenizer as Tokenizer

# The public names, by module. Each is imported on first use, as some need TensorFlow.
_MODULES = {
    "checkpoints": ("load", "save", "to_kerashub"),
    "config": ("BertConfig",),
    "encoder": ("Encoder",),
    "errors": ("InputError",),
    "fitting.losses": ("Accuracy", "CrossEntropy"),
    "fitting.optimizers": ("optimizer",),
    "fitting.strategies": ("strategy",),
    "jobs.evaluate": ("evaluate",),
    "layers": ("EncoderBlock", "MaskedLMHead", "NSPHead", "PositionSegmentEmbedding"),
    "serving.exporting": ("export",),
    "serving.predicting": ("predict",),
    "tasks": ("Classifier", "Embedder", "Pretrainer", "QuestionAnswerer", "Tagger"),
    "tasks.datasets": ("dataset",),
    "tasks.surgery": ("add_words",),
    "text.tokenizer": ("Tokenizer",),
}
__all__ = sorted(name for names in _MODULES.values() for name in names)


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return importlib.import_module("importlib.metadata").version("keras-bert-layers")
    for module, names in _MODULES.items():
        if name in names:
            return getattr(importlib.import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__


def _register_with_keras() -> None:
    """Let `keras.models.load_model` find our classes after a bare import of the package."""
    importlib.import_module(f"{__name__}.tasks")
    if importlib.import_module(f"{__name__}.backend").ON_TENSORFLOW:
        importlib.import_module(f"{__name__}.fitting.optimizers")


# Importing Keras takes seconds, which `kbl --help` cannot spare.
if not sys.argv or Path(sys.argv[0]).stem != "kbl":
    _register_with_keras()
