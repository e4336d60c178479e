"""Masked language modelling and next sentence prediction."""

import logging
from typing import Any

from keras_bert_layers.backend import keras
from keras_bert_layers.errors import InputError
from keras_bert_layers.metrics.agreement import same
from keras_bert_layers.tasks import spec
from keras_bert_layers.tasks.pretrain import answers, examples, scores
from keras_bert_layers.tasks.pretrain.model import Pretrainer
from keras_bert_layers.tasks.spec import Axis, Options, Output

log = logging.getLogger(__name__)

MLM = ("mlm/dense/kernel", "mlm/dense/bias", "mlm/norm/scale", "mlm/norm/offset", "mlm/bias")
HUGGINGFACE = {
    "mlm/dense": "cls.predictions.transform.dense",
    "mlm/norm": "cls.predictions.transform.LayerNorm",
    "mlm/bias": "cls.predictions.bias",
    "nsp": "cls.seq_relationship",
}
GOOGLE = {ours: theirs.replace(".", "/") for ours, theirs in HUGGINGFACE.items()}
GOOGLE |= {"mlm/bias": "cls/predictions/output_bias", "nsp": "cls/seq_relationship/output_"}
KERASHUB = {
    "mlm/dense": "task/masked_lm_head/_intermediate_dense",
    "mlm/norm": "task/masked_lm_head/_intermediate_layer_norm",
    "mlm/bias": "task/masked_lm_head/vars/0",
}
MLM_DIFFERENCE = (
    "KerasHub's masked-LM head has the exact GELU and a LayerNorm epsilon of 1e-5, whatever "
    "the encoder has. Ours follows the encoder, so the two give slightly different logits."
)


def _from_kerashub(settings: Options) -> Options:
    log.warning(MLM_DIFFERENCE)
    return {}


def _to_kerashub(model: Pretrainer, theirs: type, backbone: keras.Model) -> tuple[Any, Any]:
    if model.nsp:
        raise InputError(
            "KerasHub has no next sentence prediction. Save `model.with_nsp(False)` or "
            '`model.encoder`, or use the format "huggingface".'
        )
    log.warning(MLM_DIFFERENCE)
    task = theirs(backbone)
    return task, {"masked_lm_head": task.masked_lm_head}


TASK = spec.Task(
    model=Pretrainer,
    outputs={
        "mlm_logits": Output((Axis.ROW, Axis.MASK, Axis.LABEL)),
        "nsp_logits": Output((Axis.ROW, Axis.LABEL)),
    },
    signatures=spec.text_or_pairs,
    answer=answers.answer,
    decode=answers.decode,
    sample="Ada Lovelace was born in [MASK].",
    lists=("tokens", "scores"),
    agreement=lambda options: same("same best tokens", answers.best_tokens, 0.85),
    as_request=answers.with_a_mask,
    head=spec.StoredHead(
        names={"huggingface": HUGGINGFACE, "google": GOOGLE, "kerashub": KERASHUB},
        marks=MLM,
        optional=("nsp",),
        classes={"ForPreTraining": {"nsp": True}, "ForMaskedLM": {"nsp": False}},
        kerashub=spec.KerasHubTask(("BertMaskedLM",), _from_kerashub, _to_kerashub),
    ),
    objective=scores.objective,
    examples=examples.examples,
    columns=spec.Columns(("text",)),
    score_corpus=scores.score_corpus,
)
