"""What checkpoint formats call a classifier's head."""

from keras_bert_layers.tasks.classify.options import MULTI_CLASS, ClassifyOptions
from keras_bert_layers.tasks.options import FITTED, Options
from keras_bert_layers.tasks.stored_head import GOOGLE_OUTPUT, LINEAR, StoredHead


def _lost_in_google(options: Options) -> list[str]:
    lost = ["the names of labels"]
    if options["kind"] != MULTI_CLASS:
        lost.append(f"the fact that the head is {options['kind']}")
    for name in ("long_texts", *ClassifyOptions.defaults_of(FITTED)):
        if name in options:
            lost.append(name)
    return lost


STORED = StoredHead(
    names={
        "huggingface": {"classifier": "classifier"},
        "google": GOOGLE_OUTPUT,
        "kerashub": {"classifier": "task/dense"},
    },
    identifying_weights=LINEAR,
    classes={"ForSequenceClassification": {}},
    in_config=("labels", "kind", "dropout"),
    shown_by_config=("pairs",),
    lost_in_google=_lost_in_google,
    peft_type="SEQ_CLS",
    kerashub_classes=("BertTextClassifier", "BertClassifier"),
)
