"""Extractive question answering."""

from keras_bert_layers.fitting.losses import CrossEntropy
from keras_bert_layers.fitting.objectives import OutputLosses
from keras_bert_layers.layers.pooling import PADDING_LOGIT
from keras_bert_layers.metrics.agreement import same
from keras_bert_layers.tasks import spec
from keras_bert_layers.tasks.qa import answers, examples, scores, teaching
from keras_bert_layers.tasks.qa.model import OUTPUTS, QuestionAnswerer
from keras_bert_layers.tasks.spec import Axis, Output

HALF_EACH = dict.fromkeys(OUTPUTS, 0.5)
TASK = spec.Task(
    model=QuestionAnswerer,
    outputs=dict.fromkeys(OUTPUTS, Output((Axis.ROW, Axis.TOKEN), at_padding=PADDING_LOGIT)),
    signatures=lambda options: {"serving_default": ("question", "context")},
    answer=answers.answer,
    decode=lambda row, options: {name: row[name] for name in ("answer", "start", "end", "score")},
    agreement=lambda options: same("same answer", lambda row: row["answer"], 0.9),
    head=spec.StoredHead(
        names={"huggingface": {"span": "qa_outputs"}, "google": {"span": "cls/squad/output_"}},
        marks=("span/kernel", "span/bias"),
        classes={"ForQuestionAnswering": {}},
    ),
    objective=lambda model: OutputLosses({name: CrossEntropy() for name in OUTPUTS}, HALF_EACH),
    examples=examples.examples,
    columns=spec.Columns(("question", "context"), "answers"),
    files=spec.LabelledFiles(
        read=examples.read,
        new_model=examples.new_model,
        examples=examples.from_file,
        score=scores.score,
        main_score=lambda model, data: "f1",
    ),
    teaching=teaching.TEACHING,
)
