"""BERT, and the families that have its architecture with other names for weights and settings."""

from collections.abc import Mapping
from dataclasses import replace

from keras_bert_layers.checkpoints.families.spec import FIXED, Family, Settings

# Devlin et al. 2018. Google defined its config, and transformers extended it.
CONFIG_NAMES = {
    "vocab_size": "vocab_size",
    "hidden_size": "hidden_size",
    "num_layers": "num_hidden_layers",
    "num_heads": "num_attention_heads",
    "intermediate_size": "intermediate_size",
    "max_positions": "max_position_embeddings",
    "num_segments": "type_vocab_size",
    "activation": "hidden_act",
    "dropout": "hidden_dropout_prob",
    "attention_dropout": "attention_probs_dropout_prob",
    "layer_norm_epsilon": "layer_norm_eps",
    "initializer_range": "initializer_range",
}
HUGGINGFACE = {
    "embedding/tokens": "bert.embeddings.word_embeddings.weight",
    "embedding/positions": "bert.embeddings.position_embeddings.weight",
    "embedding/segments": "bert.embeddings.token_type_embeddings.weight",
    "embedding/norm": "bert.embeddings.LayerNorm",
    "block_{n}/qkv": "bert.encoder.layer.{n}.attention.self.{qkv}",
    "block_{n}/attention_out": "bert.encoder.layer.{n}.attention.output.dense",
    "block_{n}/attention_norm": "bert.encoder.layer.{n}.attention.output.LayerNorm",
    "block_{n}/ffn_in": "bert.encoder.layer.{n}.intermediate.dense",
    "block_{n}/ffn_out": "bert.encoder.layer.{n}.output.dense",
    "block_{n}/ffn_norm": "bert.encoder.layer.{n}.output.LayerNorm",
    "pooler": "bert.pooler.dense",
}
GOOGLE = {
    ours: theirs.removesuffix(".weight").replace("layer.", "layer_").replace(".", "/")
    for ours, theirs in HUGGINGFACE.items()
}
_KERASHUB_BLOCK = "model/transformer_encoder_{n}/"
KERASHUB = {
    "embedding/tokens": "model/reversible_embedding/vars/0",
    "embedding/positions": "model/position_embedding/vars/0",
    "embedding/segments": "model/embedding/vars/0",
    "embedding/norm": "model/layer_normalization",
    "block_{n}/qkv": _KERASHUB_BLOCK + "_self_attention_layer/{qkv}_dense",
    "block_{n}/attention_out": _KERASHUB_BLOCK + "_self_attention_layer/output_dense",
    "block_{n}/attention_norm": _KERASHUB_BLOCK + "_self_attention_layer_norm",
    "block_{n}/ffn_in": _KERASHUB_BLOCK + "_feedforward_intermediate_dense",
    "block_{n}/ffn_out": _KERASHUB_BLOCK + "_feedforward_output_dense",
    "block_{n}/ffn_norm": _KERASHUB_BLOCK + "_feedforward_layer_norm",
    "pooler": "model/dense",
}
WEIGHTS = {"huggingface": HUGGINGFACE, "google": GOOGLE, "kerashub": KERASHUB}


def with_prefix(prefix: str) -> dict[str, str]:
    """Return BERT's names in transformers, with another family's prefix."""
    return {ours: theirs.replace("bert", prefix, 1) for ours, theirs in HUGGINGFACE.items()}


def without(table: Mapping[str, str], name: str) -> dict[str, str]:
    return {ours: theirs for ours, theirs in table.items() if ours != name}


def lm_head_ties(prefix: str, head: str = "lm_head") -> dict[str, str]:
    """Map the masked-LM decoder's tensors to the tensors that they are tied to."""
    table = with_prefix(prefix)["embedding/tokens"]
    return {f"{head}.decoder.weight": table, f"{head}.decoder.bias": f"{head}.bias"}


BERT = Family("bert", "Bert", CONFIG_NAMES, WEIGHTS, ties=lm_head_ties("bert", "cls.predictions"))


_TWO_LAYERS = {"pooler": "classifier.dense", "classifier": "classifier.out_proj"}

# Liu et al. 2019; Conneau et al. 2020; Martin et al. 2020. Only their tokenizers differ.
ROBERTA = Family(
    "roberta",
    "Roberta",
    CONFIG_NAMES,
    {"huggingface": with_prefix("roberta")},
    position_offset=2,
    prefix="roberta",
    defaults={"family": "roberta"},
    heads={
        "ForPreTraining": None,
        "ForMaskedLM": {
            "mlm/dense": "lm_head.dense",
            "mlm/norm": "lm_head.layer_norm",
            "mlm/bias": "lm_head.bias",
        },
        "ForSequenceClassification": _TWO_LAYERS,
    },
    ties=lm_head_ties("roberta"),
)
XLM_ROBERTA = replace(
    ROBERTA, model_type="xlm-roberta", class_prefix="XLMRoberta", defaults={"family": "xlm-roberta"}
)
CAMEMBERT = replace(
    ROBERTA, model_type="camembert", class_prefix="Camembert", defaults={"family": "camembert"}
)

# Clark et al. 2020.
_ELECTRA = without(with_prefix("electra"), "pooler")
_ELECTRA["embedding/projection"] = "electra.embeddings_project"
ELECTRA = Family(
    "electra",
    "Electra",
    CONFIG_NAMES | {"embedding_size": "embedding_size"},
    {"huggingface": _ELECTRA},
    tokenizer_class="ElectraTokenizer",
    prefix="electra",
    defaults={"family": "electra", "embedding_size": 128},
    heads={"ForPreTraining": None, "ForMaskedLM": None, "ForSequenceClassification": _TWO_LAYERS},
)

# Sanh et al. 2019.
_DISTILBERT_BLOCK = "distilbert.transformer.layer.{n}."
DISTILBERT = Family(
    "distilbert",
    "DistilBert",
    {
        "vocab_size": "vocab_size",
        "hidden_size": "dim",
        "num_layers": "n_layers",
        "num_heads": "n_heads",
        "intermediate_size": "hidden_dim",
        "max_positions": "max_position_embeddings",
        "activation": "activation",
        "dropout": "dropout",
        "attention_dropout": "attention_dropout",
        "initializer_range": "initializer_range",
    },
    {
        "huggingface": {
            "embedding/tokens": "distilbert.embeddings.word_embeddings.weight",
            "embedding/positions": "distilbert.embeddings.position_embeddings.weight",
            "embedding/norm": "distilbert.embeddings.LayerNorm",
            "block_{n}/qkv": _DISTILBERT_BLOCK + "attention.{qkv:.1}_lin",
            "block_{n}/attention_out": _DISTILBERT_BLOCK + "attention.out_lin",
            "block_{n}/attention_norm": _DISTILBERT_BLOCK + "sa_layer_norm",
            "block_{n}/ffn_in": _DISTILBERT_BLOCK + "ffn.lin1",
            "block_{n}/ffn_out": _DISTILBERT_BLOCK + "ffn.lin2",
            "block_{n}/ffn_norm": _DISTILBERT_BLOCK + "output_layer_norm",
        }
    },
    tokenizer_class="DistilBertTokenizer",
    prefix="distilbert",
    defaults={"family": "distilbert", "num_layers": 6, "num_segments": 0},
    heads={
        "ForPreTraining": None,
        "ForMaskedLM": {
            "mlm/dense": "vocab_transform",
            "mlm/norm": "vocab_layer_norm",
            "mlm/bias": "vocab_projector.bias",
        },
        "ForSequenceClassification": {"pooler": "pre_classifier"},
    },
    ties={"vocab_projector.weight": "distilbert.embeddings.word_embeddings.weight"},
    head_dropout="seq_classif_dropout",
)


def _read_ernie(settings: Settings) -> dict[str, object]:
    if not settings.get("use_task_id"):
        return {"num_tasks": 0}
    return {"num_tasks": settings.get("task_type_vocab_size", 3)}


# Sun et al. 2021.
ERNIE = Family(
    "ernie",
    "Ernie",
    CONFIG_NAMES,
    {
        "huggingface": with_prefix("ernie")
        | {"embedding/tasks": "ernie.embeddings.task_type_embeddings.weight"}
    },
    prefix="ernie",
    defaults={"family": "ernie"},
    ties=lm_head_ties("ernie", "cls.predictions"),
    read=_read_ernie,
    write=lambda config: {
        "use_task_id": bool(config.num_tasks),
        "task_type_vocab_size": config.num_tasks or 3,
    },
)

# Lan et al. 2020. Its sentence head predicts their order, so it is not our next sentence head.
_ALBERT_BLOCK = "albert.encoder.albert_layer_groups.0.albert_layers.0."
ALBERT = Family(
    "albert",
    "Albert",
    CONFIG_NAMES | {"embedding_size": "embedding_size"},
    {
        "huggingface": with_prefix("albert")
        | {
            "embedding/projection": "albert.encoder.embedding_hidden_mapping_in",
            "block_{n}/qkv": _ALBERT_BLOCK + "attention.{qkv}",
            "block_{n}/attention_out": _ALBERT_BLOCK + "attention.dense",
            "block_{n}/attention_norm": _ALBERT_BLOCK + "attention.LayerNorm",
            "block_{n}/ffn_in": _ALBERT_BLOCK + "ffn",
            "block_{n}/ffn_out": _ALBERT_BLOCK + "ffn_output",
            "block_{n}/ffn_norm": _ALBERT_BLOCK + "full_layer_layer_norm",
            "pooler": "albert.pooler",
        }
    },
    prefix="albert",
    defaults={"family": "albert", "num_heads": 64},
    heads={
        "ForPreTraining": None,
        "ForMaskedLM": {
            "mlm/dense": "predictions.dense",
            "mlm/norm": "predictions.LayerNorm",
            "mlm/bias": "predictions.bias",
        },
    },
    ties=lm_head_ties("albert", "predictions"),
    head_dropout="classifier_dropout_prob",
    fixed=FIXED | {"num_hidden_groups": 1, "inner_group_num": 1},
)
