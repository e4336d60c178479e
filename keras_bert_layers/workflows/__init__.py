"""The list of workflows, a line for each. Nothing else in the core names one.

Importing a workflow's package adds it to `contract.WORKFLOWS`. The stars let type checkers see the
workflows' public names.
"""

from keras_bert_layers.workflows.bulk import *  # noqa: F403
from keras_bert_layers.workflows.distillation import *  # noqa: F403
from keras_bert_layers.workflows.few_labels import *  # noqa: F403
from keras_bert_layers.workflows.multitask import *  # noqa: F403
from keras_bert_layers.workflows.search import *  # noqa: F403
