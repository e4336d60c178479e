"""What checkpoint formats call a question answerer's head."""

from keras_bert_layers.tasks.stored_head import StoredHead

STORED = StoredHead(
    names={"huggingface": {"span": "qa_outputs"}, "google": {"span": "cls/squad/output_"}},
    identifying_weights=("span/kernel", "span/bias"),
    classes={"ForQuestionAnswering": {}},
    peft_type="QUESTION_ANS",
)
