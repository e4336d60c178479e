"""A pretrainer's options."""

from dataclasses import dataclass

from keras_bert_layers.options import option
from keras_bert_layers.tasks.options import STORED_IF_SET, TaskOptions

MASK_RATE = 0.15  # Devlin et al. 2019


@dataclass(frozen=True, kw_only=True)
class PretrainOptions(TaskOptions):
    """`Pretrainer` explains `nsp`. Only an export sets `pairs`."""

    name = "pretrain"

    nsp: bool = True
    pairs: bool = option(False, traits=[STORED_IF_SET])
