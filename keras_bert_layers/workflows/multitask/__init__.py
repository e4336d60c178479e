"""Several heads on one encoder."""

from typing import TYPE_CHECKING

from keras_bert_layers.workflows.contract import Workflow, add_workflow

if TYPE_CHECKING:
    from keras_bert_layers.workflows.multitask.model import MultiTask

    __all__ = ["MultiTask"]


def _import_multitask() -> object:
    from keras_bert_layers.workflows.multitask.model import MultiTask

    return MultiTask


def _register() -> None:
    from keras_bert_layers.models.kinds import add_model
    from keras_bert_layers.workflows.multitask.model import MultiTask

    add_model(MultiTask)


add_workflow(Workflow(public_names={"MultiTask": _import_multitask}, register=_register))
