"""Classification and regression, of texts and of pairs."""

from typing import Any

from keras_bert_layers.backend import keras
from keras_bert_layers.errors import InputError
from keras_bert_layers.fitting.objectives import OutputLosses
from keras_bert_layers.tasks import spec
from keras_bert_layers.tasks.classify import answers, calibration, examples, scores, teaching
from keras_bert_layers.tasks.classify.model import LOSSES, Classifier, gives_odds
from keras_bert_layers.tasks.spec import Axis, Options, Output


def _beyond_google(options: Options) -> list[str]:
    kind = options["kind"]
    unusual = [] if kind == "multi-class" else [f"the fact that the head is {kind}"]
    unusual += [name for name in ("long_texts", "temperature", "thresholds") if name in options]
    return ["the names of labels", *unusual]


def _from_kerashub(settings: Options) -> Options:
    activation = settings.get("activation") or "linear"
    if activation not in ("linear", "softmax", "sigmoid"):
        raise InputError(f"A classifier with the activation {activation!r} is not supported.")
    kind = "multi-label" if activation == "sigmoid" else None
    return {"kind": kind, "dropout": settings.get("dropout")}


def _to_kerashub(model: Classifier, theirs: type, backbone: keras.Model) -> tuple[Any, Any]:
    dropout = model.encoder.config.dropout if model.dropout is None else model.dropout
    task = theirs(backbone, len(model.labels), dropout=dropout)
    return task, {"dense": task.output_dense}


KERASHUB = spec.KerasHubTask(("BertTextClassifier", "BertClassifier"), _from_kerashub, _to_kerashub)
TASK = spec.Task(
    model=Classifier,
    outputs={"logits": Output((Axis.ROW, Axis.LABEL))},
    signatures=spec.text_or_pairs,
    answer=answers.answer,
    decode=answers.decode,
    agreement=scores.agreement,
    head=spec.StoredHead(
        names={
            "huggingface": {"classifier": "classifier"},
            "google": {"classifier": "output_"},
            "kerashub": {"classifier": "task/dense"},
        },
        marks=("classifier/kernel", "classifier/bias"),
        classes={"ForSequenceClassification": {}},
        in_config=("labels", "kind", "dropout"),
        shown_by_config=("pairs",),
        beyond_google=_beyond_google,
        kerashub=KERASHUB,
    ),
    objective=lambda model: OutputLosses(
        LOSSES["multi-label" if gives_odds(model) else model.kind]()
    ),
    examples=examples.examples,
    columns=spec.Columns(("text",), "labels", ("text_pair",)),
    graph_targets=examples.graph_targets,
    files=spec.LabelledFiles(
        read=examples.read,
        new_model=examples.new_model,
        continued=examples.continued,
        calibrator=lambda model: None if model.kind == "regression" else calibration.calibrate,
        examples=examples.from_file,
        score=scores.score,
        main_score=scores.main_score,
        columns=(*examples.COLUMNS, "labels"),
    ),
    teaching=teaching.TEACHING,
)
