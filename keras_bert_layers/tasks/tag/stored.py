"""What checkpoint formats call a tagger's head."""

from keras_bert_layers.tasks.stored_head import GOOGLE_OUTPUT, LINEAR, StoredHead

STORED = StoredHead(
    names={
        "huggingface": {
            "classifier": "classifier",
            "span_pairs": "span_pairs",
            "span_ends": "span_ends",
            "crf/transitions": "crf.transitions",
        },
        "google": GOOGLE_OUTPUT,
    },
    identifying_weights=LINEAR,
    classes={"ForTokenClassification": {}},
    in_config=("labels", "dropout"),
    own_values={"head": "spans"},
    lost_in_google=lambda _: ["the names of labels", "the fact that the head labels tokens"],
    peft_type="TOKEN_CLS",
)
