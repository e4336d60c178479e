"""A pretrainer's options."""

from dataclasses import dataclass

from keras_bert_layers.options import option
from keras_bert_layers.tasks.options import STORED_IF_SET, TaskOptions


@dataclass(frozen=True, kw_only=True)
class PretrainOptions(TaskOptions):
    """`Pretrainer` explains `nsp`. Only an export sets `pairs`."""

    name = "pretrain"

    nsp: bool = True
    pairs: bool = option(False, traits=[STORED_IF_SET])
