"""Bulk work: answers in parts that a second run resumes, and Apache Beam to spread the work."""

from typing import TYPE_CHECKING

from keras_bert_layers.workflows.bulk.commands import add_commands
from keras_bert_layers.workflows.contract import Workflow, add_workflow

if TYPE_CHECKING:
    from keras_bert_layers.workflows.bulk.beam import beam_handler

    __all__ = ["beam_handler"]


def _import_beam_handler() -> object:
    from keras_bert_layers.workflows.bulk.beam import beam_handler

    return beam_handler


add_workflow(
    Workflow(public_names={"beam_handler": _import_beam_handler}, add_commands=add_commands)
)
