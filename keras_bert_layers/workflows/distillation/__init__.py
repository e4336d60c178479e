"""Distillation: training a small student to answer as a large teacher does."""

from typing import TYPE_CHECKING

from keras_bert_layers.workflows.contract import Workflow, add_workflow
from keras_bert_layers.workflows.distillation.commands import add_commands

if TYPE_CHECKING:
    from keras_bert_layers.workflows.distillation.job import distill

    __all__ = ["distill"]


def _import_distill() -> object:
    from keras_bert_layers.workflows.distillation.job import distill

    return distill


add_workflow(Workflow(public_names={"distill": _import_distill}, add_commands=add_commands))
