"""Zero-shot classification: `labels=` makes a classifier of an embedder."""

import re
from collections.abc import Mapping

from keras_bert_layers.data.label_names import read_labels
from keras_bert_layers.data.opening import is_file
from keras_bert_layers.data.table import Listed
from keras_bert_layers.errors import InputError, argument, quote
from keras_bert_layers.models.given_labels import GivenLabels, LabelUse
from keras_bert_layers.models.task_models import Classifier, Embedder
from keras_bert_layers.tasks.classify.options import MULTI_LABEL

# A punctuation mark and then a phrase, as in a line that has a name and its description.
RUN_ON = re.compile(r"([,;:]|  ) *\S+ \S+ \S|[,;:，；：][^\x00-\x7f]{6}")


def zero_shot_classifier(embedder: Embedder, labels: GivenLabels, kind: str | None) -> Classifier:
    if is_file(labels) or isinstance(labels, Listed):
        labels = _descriptions_in(labels)
    if isinstance(labels, Mapping | list | tuple) and len(labels) < 2 and kind != MULTI_LABEL:
        raise InputError(
            f"{argument('labels')} needs two or more names to choose from, one on each line."
        )
    return Classifier(embedder, labels, kind=kind)


def _descriptions_in(file: GivenLabels) -> Mapping[str, str]:
    """Read each name with its description, which may be empty."""
    descriptions = read_labels(file).descriptions
    if not any(descriptions.values()) and all(map(RUN_ON.search, descriptions)):
        raise InputError(
            f"In {argument('labels')}, {quote(next(iter(descriptions)))} could be one name, or a "
            "name and its description. Put a tab between each name and its description."
        )
    return descriptions


ZERO_SHOT = LabelUse(Embedder, "makes a classifier of an embedder", zero_shot_classifier)
