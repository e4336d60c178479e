"""Tagging: named entities, parts of speech and other labels on words."""

from keras_bert_layers.fitting.losses import CrossEntropy
from keras_bert_layers.fitting.objectives import OutputLosses
from keras_bert_layers.metrics.agreement import Agreement
from keras_bert_layers.tasks import spec
from keras_bert_layers.tasks.spec import Axis, Output
from keras_bert_layers.tasks.tag import answers, examples, reading, scores, teaching
from keras_bert_layers.tasks.tag.losses import Likelihood, Ranking
from keras_bert_layers.tasks.tag.model import Tagger

OBJECTIVES = {
    "tokens": lambda: OutputLosses(CrossEntropy()),
    "crf": Likelihood,
    "spans": Ranking,
}
HUGGINGFACE = {name: name for name in ("classifier", "span_pairs", "span_ends")}
TASK = spec.Task(
    model=Tagger,
    outputs={"logits": Output((Axis.ROW, Axis.TOKEN, Axis.LABEL))},
    signatures=lambda options: answers.SIGNATURES,
    answer=answers.answer,
    decode=answers.decode,
    other_inputs={"words": answers.from_words},
    lists=tuple(f"{name}s" for name in answers.FIELDS),
    echoed=("text",),
    agreement=lambda options: Agreement("entity F1", scores.shared_entities, 0.95),
    read_texts=reading.read_texts,
    head=spec.StoredHead(
        names={
            "huggingface": HUGGINGFACE | {"crf/transitions": "crf.transitions"},
            "google": {"classifier": "output_"},
        },
        marks=("classifier/kernel", "classifier/bias"),
        classes={"ForTokenClassification": {}},
        fits_classes=lambda options: options.get("head") != "spans",
        in_config=("labels", "dropout"),
        beyond_google=lambda _: ["the names of labels", "the fact that the head labels tokens"],
    ),
    objective=lambda model: OBJECTIVES[model.head_kind](),
    examples=examples.examples,
    columns=spec.Columns(("words",), "tags"),
    other_columns=spec.Columns(("text",), "entities"),
    files=spec.LabelledFiles(
        read=reading.read,
        new_model=reading.new_model,
        continued=reading.continued,
        examples=examples.from_file,
        score=scores.score,
        main_score=scores.main_score,
        columns=("text", "label", "labels"),
    ),
    teaching=teaching.TEACHING,
)
