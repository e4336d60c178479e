"""What checkpoint formats call the masked-LM and next-sentence heads."""

from keras_bert_layers.tasks.stored_head import StoredHead

STORED = StoredHead(
    names={
        "huggingface": {
            "mlm/dense": "cls.predictions.transform.dense",
            "mlm/norm": "cls.predictions.transform.LayerNorm",
            "mlm/bias": "cls.predictions.bias",
            "nsp": "cls.seq_relationship",
        },
        "google": {
            "mlm/dense": "cls/predictions/transform/dense",
            "mlm/norm": "cls/predictions/transform/LayerNorm",
            "mlm/bias": "cls/predictions/output_bias",
            "nsp": "cls/seq_relationship/output_",
        },
        "kerashub": {
            "mlm/dense": "task/masked_lm_head/_intermediate_dense",
            "mlm/norm": "task/masked_lm_head/_intermediate_layer_norm",
            "mlm/bias": "task/masked_lm_head/vars/0",
        },
    },
    identifying_weights=(
        "mlm/dense/kernel",
        "mlm/dense/bias",
        "mlm/norm/scale",
        "mlm/norm/offset",
        "mlm/bias",
    ),
    optional=("nsp",),
    classes={"ForPreTraining": {"nsp": True}, "ForMaskedLM": {"nsp": False}},
    kerashub_classes=("BertMaskedLM",),
)
