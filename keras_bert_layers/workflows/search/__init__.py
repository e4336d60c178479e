"""Search: qrels, scores for ranking, reranking, and mining hard negatives."""

from typing import TYPE_CHECKING

from keras_bert_layers.workflows.contract import Workflow, add_workflow
from keras_bert_layers.workflows.search.commands import add_commands

if TYPE_CHECKING:
    from keras_bert_layers.workflows.search.mining import mine

    __all__ = ["mine"]


def _import_mine() -> object:
    from keras_bert_layers.workflows.search.mining import mine

    return mine


add_workflow(Workflow(public_names={"mine": _import_mine}, add_commands=add_commands))
