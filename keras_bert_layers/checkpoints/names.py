"""The one table of weight names, for every format and both directions."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

COLUMNS = ("huggingface", "google", "kerashub")

# Our layer or weight, then its name in each format, or None where the format has no such thing.
# `{n}` is a block's number. `{qkv}` stands for three tensors, which we keep side by side in one.
TABLE: dict[str, tuple[str, str, str | None]] = {
    "embedding/tokens": (
        "bert.embeddings.word_embeddings.weight",
        "bert/embeddings/word_embeddings",
        "model/reversible_embedding/vars/0",
    ),
    "embedding/positions": (
        "bert.embeddings.position_embeddings.weight",
        "bert/embeddings/position_embeddings",
        "model/position_embedding/vars/0",
    ),
    "embedding/segments": (
        "bert.embeddings.token_type_embeddings.weight",
        "bert/embeddings/token_type_embeddings",
        "model/embedding/vars/0",
    ),
    "embedding/norm": (
        "bert.embeddings.LayerNorm",
        "bert/embeddings/LayerNorm",
        "model/layer_normalization",
    ),
    "block_{n}/qkv": (
        "bert.encoder.layer.{n}.attention.self.{qkv}",
        "bert/encoder/layer_{n}/attention/self/{qkv}",
        "model/transformer_encoder_{n}/_self_attention_layer/{qkv}_dense",
    ),
    "block_{n}/attention_out": (
        "bert.encoder.layer.{n}.attention.output.dense",
        "bert/encoder/layer_{n}/attention/output/dense",
        "model/transformer_encoder_{n}/_self_attention_layer/output_dense",
    ),
    "block_{n}/attention_norm": (
        "bert.encoder.layer.{n}.attention.output.LayerNorm",
        "bert/encoder/layer_{n}/attention/output/LayerNorm",
        "model/transformer_encoder_{n}/_self_attention_layer_norm",
    ),
    "block_{n}/ffn_in": (
        "bert.encoder.layer.{n}.intermediate.dense",
        "bert/encoder/layer_{n}/intermediate/dense",
        "model/transformer_encoder_{n}/_feedforward_intermediate_dense",
    ),
    "block_{n}/ffn_out": (
        "bert.encoder.layer.{n}.output.dense",
        "bert/encoder/layer_{n}/output/dense",
        "model/transformer_encoder_{n}/_feedforward_output_dense",
    ),
    "block_{n}/ffn_norm": (
        "bert.encoder.layer.{n}.output.LayerNorm",
        "bert/encoder/layer_{n}/output/LayerNorm",
        "model/transformer_encoder_{n}/_feedforward_layer_norm",
    ),
    "pooler": ("bert.pooler.dense", "bert/pooler/dense", "model/dense"),
    "mlm/dense": (
        "cls.predictions.transform.dense",
        "cls/predictions/transform/dense",
        "task/masked_lm_head/_intermediate_dense",
    ),
    "mlm/norm": (
        "cls.predictions.transform.LayerNorm",
        "cls/predictions/transform/LayerNorm",
        "task/masked_lm_head/_intermediate_layer_norm",
    ),
    "mlm/bias": (
        "cls.predictions.bias",
        "cls/predictions/output_bias",
        "task/masked_lm_head/vars/0",
    ),
    "nsp": ("cls.seq_relationship", "cls/seq_relationship/output_", None),
    "classifier": ("classifier", "output_", "task/dense"),
    "span": ("qa_outputs", "cls/squad/output_", None),
}

# What follows a layer's name, for each of its weights.
ENDINGS = {
    "kernel": (".weight", "/kernel", "/vars/0"),
    "bias": (".bias", "/bias", "/vars/1"),
    "scale": (".weight", "/gamma", "/vars/0"),
    "offset": (".bias", "/beta", "/vars/1"),
}


@dataclass(frozen=True)
class Stored:
    """How one of our weights lies in a file: in one or three tensors, perhaps transposed."""

    names: tuple[str, ...]
    transposed: bool = False

    def shape(self, ours: Sequence[int]) -> tuple[int, ...]:
        """The shape of each tensor."""
        shape = (*ours[:-1], ours[-1] // len(self.names))
        return shape[::-1] if self.transposed else shape

    def join(self, read: Callable[[str], np.ndarray]) -> np.ndarray:
        parts = [read(name).T if self.transposed else read(name) for name in self.names]
        return parts[0] if len(parts) == 1 else np.concatenate(parts, axis=-1)

    def split(self, value: np.ndarray) -> dict[str, np.ndarray]:
        parts = np.split(value, len(self.names), axis=-1)
        return {
            name: np.ascontiguousarray(part.T if self.transposed else part)
            for name, part in zip(self.names, parts, strict=True)
        }


def stored(path: str, form: str) -> Stored:
    """Where the weight with one of our paths, such as `block_0/qkv/kernel`, lies in a format."""
    column, number = COLUMNS.index(form), re.sub(r"\D", "", path)
    key = re.sub(r"\d+", "{n}", path)
    key, _, leaf = (key, "", "") if key in TABLE else key.rpartition("/")
    stem = TABLE[key][column]
    if stem is None:
        return Stored(())
    ending = ENDINGS[leaf][column] if leaf else ""
    out_first = form == "huggingface"  # whether a matrix is (out, in)
    if stem.endswith("output_"):  # Google's heads follow other rules than its layers
        ending, out_first = "weights" if leaf == "kernel" else "bias", True
    parts = ("query", "key", "value") if "{qkv}" in stem else ("",)
    names = tuple(stem.format(n=number, qkv=part) + ending for part in parts)
    return Stored(names, out_first and leaf == "kernel")
