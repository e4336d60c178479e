"""What checkpoint formats call an embedder's layers."""

from keras_bert_layers.tasks.stored_head import DENSE, StoredHead

STORED = StoredHead(
    names={"huggingface": DENSE},
    lost_in_google=lambda options: ["pooling"],
    kerashub_classes=("BertTextEmbedder",),
    sentence_modules=True,
)
