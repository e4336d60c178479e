"""What each task's head is called in each format, and which of its options those can hold."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from keras_bert_layers.backend import keras
from keras_bert_layers.models.task_model import TaskModel
from keras_bert_layers.tasks.classify.task import FITTED, Classify
from keras_bert_layers.tasks.embed.task import Embed
from keras_bert_layers.tasks.pretrain.task import Pretrain
from keras_bert_layers.tasks.qa.task import AnswerQuestions
from keras_bert_layers.tasks.several import Several
from keras_bert_layers.tasks.tag.task import Tag

Options = Mapping[str, Any]  # as a file has them
# For "huggingface", "google" and "kerashub": what the format calls each of our layers or weights.
Names = Mapping[str, Mapping[str, str]]


@dataclass(frozen=True)
class StoredHead:
    """How a head is stored in a checkpoint.

    Attributes:
        names: of each entry in the model's `head`, or of its parts. A format may be left out.
        identifying_weights: paths of weights, any of which shows that a file has this head.
        optional: layers that a file may lack. The option of the same name says if it has one.
        classes: transformers' classes, without the family's name, and the options that each means.
        in_config: the options that transformers' config has a place for. With `labels`, the
            identifying weights are the kernel and the bias of the layer with an output for each.
        shown_by_config: options that other libraries' additions to that config can imply.
        own_weights: for an option that none of those classes has, a weight that shows it.
        lost_in_google: given the options, what Google's format cannot say, in words.
    """

    names: Names = field(default_factory=dict)
    identifying_weights: tuple[str, ...] = ()
    optional: tuple[str, ...] = ()
    classes: Mapping[str, Options] = field(default_factory=dict)
    in_config: tuple[str, ...] = ()
    shown_by_config: tuple[str, ...] = ()
    own_weights: Mapping[str, str] = field(default_factory=dict)
    lost_in_google: Callable[[Options], Iterable[str]] = lambda options: ()


def _classifier_lost_in_google(options: Options) -> list[str]:
    kind = options["kind"]
    unusual = [] if kind == "multi-class" else [f"the fact that the head is {kind}"]
    unusual += [name for name in ("long_texts", *FITTED) if name in options]
    return ["the names of labels", *unusual]


MLM = ("mlm/dense/kernel", "mlm/dense/bias", "mlm/norm/scale", "mlm/norm/offset", "mlm/bias")
MLM_HUGGINGFACE = {
    "mlm/dense": "cls.predictions.transform.dense",
    "mlm/norm": "cls.predictions.transform.LayerNorm",
    "mlm/bias": "cls.predictions.bias",
    "nsp": "cls.seq_relationship",
}
MLM_GOOGLE = {ours: theirs.replace(".", "/") for ours, theirs in MLM_HUGGINGFACE.items()}
MLM_GOOGLE |= {"mlm/bias": "cls/predictions/output_bias", "nsp": "cls/seq_relationship/output_"}
MLM_KERASHUB = {
    "mlm/dense": "task/masked_lm_head/_intermediate_dense",
    "mlm/norm": "task/masked_lm_head/_intermediate_layer_norm",
    "mlm/bias": "task/masked_lm_head/vars/0",
}
DENSE = {f"dense_{n}": f"dense_{n}.linear" for n in range(8)}
GOOGLE_OUTPUT, LINEAR = {"classifier": "output_"}, ("classifier/kernel", "classifier/bias")

# By the name of their task.
HEADS = {
    AnswerQuestions.name: StoredHead(
        {"huggingface": {"span": "qa_outputs"}, "google": {"span": "cls/squad/output_"}},
        ("span/kernel", "span/bias"),
        classes={"ForQuestionAnswering": {}},
    ),
    Classify.name: StoredHead(
        {
            "huggingface": {"classifier": "classifier", "cosines": "cosines"} | DENSE,
            "google": GOOGLE_OUTPUT,
            "kerashub": {"classifier": "task/dense"},
        },
        LINEAR,
        classes={"ForSequenceClassification": {}},
        in_config=("labels", "kind", "dropout"),
        shown_by_config=("pairs",),
        own_weights=dict.fromkeys(("vectors", "zero_shot", "none_logit"), "cosines/kernel"),
        lost_in_google=_classifier_lost_in_google,
    ),
    Tag.name: StoredHead(
        {
            "huggingface": {name: name for name in ("classifier", "span_pairs", "span_ends")}
            | {"crf/transitions": "crf.transitions"},
            "google": GOOGLE_OUTPUT,
        },
        LINEAR,
        classes={"ForTokenClassification": {}},
        in_config=("labels", "dropout"),
        lost_in_google=lambda _: ["the names of labels", "the fact that the head labels tokens"],
    ),
    Pretrain.name: StoredHead(
        {"huggingface": MLM_HUGGINGFACE, "google": MLM_GOOGLE, "kerashub": MLM_KERASHUB},
        MLM,
        optional=("nsp",),
        classes={"ForPreTraining": {"nsp": True}, "ForMaskedLM": {"nsp": False}},
    ),
    Embed.name: StoredHead({"huggingface": DENSE}, lost_in_google=lambda options: ["pooling"]),
    Several.name: StoredHead(),  # whose weights keep our own names
}


def head_of(model: keras.Model) -> StoredHead:
    return HEADS[model.task.name] if isinstance(model, TaskModel) else StoredHead()
