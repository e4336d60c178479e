"""Classifying with few labelled rows, or none, by the cosines of an embedder's vectors."""

from keras_bert_layers.workflows.contract import Workflow, add_workflow
from keras_bert_layers.workflows.few_labels.commands import add_commands


def _register() -> None:
    from keras_bert_layers.jobs.heads import HEAD_CHOOSERS
    from keras_bert_layers.jobs.recipes import UNRECORDED
    from keras_bert_layers.models.given_labels import LABEL_USES
    from keras_bert_layers.models.kinds import extend_task
    from keras_bert_layers.workflows.few_labels.finetuning import choose_cosine_head
    from keras_bert_layers.workflows.few_labels.task import CosineClassify
    from keras_bert_layers.workflows.few_labels.zero_shot import ZERO_SHOT

    extend_task(CosineClassify)
    LABEL_USES.append(ZERO_SHOT)
    HEAD_CHOOSERS.append(choose_cosine_head)
    UNRECORDED["the model's vectors"] = None


add_workflow(Workflow(add_commands=add_commands, register=_register))
