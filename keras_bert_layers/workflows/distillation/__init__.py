"""Distillation: training a small student to answer as a large teacher does."""

from typing import TYPE_CHECKING

from keras_bert_layers.workflows.contract import Workflow, add_workflow
from keras_bert_layers.workflows.distillation.commands import add_commands
from keras_bert_layers.workflows.distillation.files import TEACHER_OUTPUTS

if TYPE_CHECKING:
    from keras_bert_layers.workflows.distillation.job import distill

    __all__ = ["distill"]


def _import_distill() -> object:
    from keras_bert_layers.workflows.distillation.job import distill

    return distill


def _register() -> None:
    from keras_bert_layers.fitting.run_folder import DERIVED_FILES

    DERIVED_FILES.append(TEACHER_OUTPUTS)


add_workflow(
    Workflow(
        public_names={"distill": _import_distill}, add_commands=add_commands, register=_register
    )
)
