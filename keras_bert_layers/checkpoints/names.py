"""The one table of weight names, for every format and both directions."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

FORMATS = ("huggingface", "google")

# Our layer or weight, then its name in each format. `{}` is a block's number. Where there are
# three names, the format keeps the queries, keys and values apart.
_QKV = ("query", "key", "value")
TABLE: dict[str, tuple[str | tuple[str, ...], ...]] = {
    "embedding/tokens": (
        "bert.embeddings.word_embeddings.weight",
        "bert/embeddings/word_embeddings",
    ),
    "embedding/positions": (
        "bert.embeddings.position_embeddings.weight",
        "bert/embeddings/position_embeddings",
    ),
    "embedding/segments": (
        "bert.embeddings.token_type_embeddings.weight",
        "bert/embeddings/token_type_embeddings",
    ),
    "embedding/norm": ("bert.embeddings.LayerNorm", "bert/embeddings/LayerNorm"),
    "block_{}/qkv": (
        tuple(f"bert.encoder.layer.{{}}.attention.self.{part}" for part in _QKV),
        tuple(f"bert/encoder/layer_{{}}/attention/self/{part}" for part in _QKV),
    ),
    "block_{}/attention_out": (
        "bert.encoder.layer.{}.attention.output.dense",
        "bert/encoder/layer_{}/attention/output/dense",
    ),
    "block_{}/attention_norm": (
        "bert.encoder.layer.{}.attention.output.LayerNorm",
        "bert/encoder/layer_{}/attention/output/LayerNorm",
    ),
    "block_{}/ffn_in": (
        "bert.encoder.layer.{}.intermediate.dense",
        "bert/encoder/layer_{}/intermediate/dense",
    ),
    "block_{}/ffn_out": (
        "bert.encoder.layer.{}.output.dense",
        "bert/encoder/layer_{}/output/dense",
    ),
    "block_{}/ffn_norm": (
        "bert.encoder.layer.{}.output.LayerNorm",
        "bert/encoder/layer_{}/output/LayerNorm",
    ),
    "pooler": ("bert.pooler.dense", "bert/pooler/dense"),
    "mlm/dense": ("cls.predictions.transform.dense", "cls/predictions/transform/dense"),
    "mlm/norm": ("cls.predictions.transform.LayerNorm", "cls/predictions/transform/LayerNorm"),
    "mlm/bias": ("cls.predictions.bias", "cls/predictions/output_bias"),
    "nsp": ("cls.seq_relationship", "cls/seq_relationship/output_"),
    "classifier": ("classifier", "output_"),
    "span": ("qa_outputs", "cls/squad/output_"),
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
    number = re.findall(r"\d+", path)
    key = re.sub(r"\d+", "{}", path)
    key, _, leaf = (key, "", "") if key in TABLE else key.rpartition("/")
    entry = TABLE[key][FORMATS.index(form)]
    stems = [stem.format(*number) for stem in ([entry] if isinstance(entry, str) else entry)]
    if not leaf:
        return Stored(tuple(stems))
    if form == "huggingface":
        ending, transposed = ".weight" if leaf in ("kernel", "scale") else ".bias", True
    elif stems[0].endswith("output_"):  # Google's heads, alone, are (out, in)
        ending, transposed = "weights" if leaf == "kernel" else "bias", True
    else:
        ending, transposed = "/" + {"scale": "gamma", "offset": "beta"}.get(leaf, leaf), False
    return Stored(tuple(stem + ending for stem in stems), transposed and leaf == "kernel")
