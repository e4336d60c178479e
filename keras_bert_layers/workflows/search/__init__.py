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


def _register() -> None:
    from keras_bert_layers.data.opening import DATASET_READERS
    from keras_bert_layers.io.provenance import FOLDERS_OF_SPLITS
    from keras_bert_layers.jobs.evaluate import WORKFLOW_SCORING
    from keras_bert_layers.tasks.scoring import SCORERS
    from keras_bert_layers.workflows.search import qrels, reranking, scores

    DATASET_READERS.append(qrels.READER)
    FOLDERS_OF_SPLITS.append(qrels.QRELS)
    SCORERS.append(scores.SearchScorer())
    SCORERS.append(reranking.CandidateScorer())
    WORKFLOW_SCORING.append(reranking.scoring_for)


add_workflow(
    Workflow(public_names={"mine": _import_mine}, add_commands=add_commands, register=_register)
)
