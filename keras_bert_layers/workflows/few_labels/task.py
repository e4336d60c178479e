"""A classifier whose head may be cosine: it compares an embedder's vector with each label's."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import ClassVar, Self, TypedDict

from keras_bert_layers.backend import Tensor, keras, tf
from keras_bert_layers.data.rows import Rows
from keras_bert_layers.errors import InputError, argument
from keras_bert_layers.fitting.objectives import Batch
from keras_bert_layers.models.rebuilding_heads import copy_head
from keras_bert_layers.models.task_models import Embedder
from keras_bert_layers.options import option
from keras_bert_layers.tasks.abilities import BuildsOnModel, ChecksHead
from keras_bert_layers.tasks.body import Body, Layers
from keras_bert_layers.tasks.classify.options import REGRESSION
from keras_bert_layers.tasks.classify.task import Classify
from keras_bert_layers.tasks.embed.task import Embed
from keras_bert_layers.tasks.frequencies import Targets
from keras_bert_layers.tasks.options import NOT_COMPARED, STORED_IF_SET, Need, Options
from keras_bert_layers.tasks.stored_head import DENSE
from keras_bert_layers.tasks.task import DEFAULT, Tensors
from keras_bert_layers.text.tokenizer import Tokenizer
from keras_bert_layers.workflows.few_labels import cosines, first_weights
from keras_bert_layers.workflows.few_labels.commands import HEAD

_HUGGINGFACE_NAMES = {**Classify.stored.names["huggingface"], "cosines": "cosines", **DENSE}
STORED = replace(
    Classify.stored,
    names={**Classify.stored.names, "huggingface": _HUGGINGFACE_NAMES},
    own_weights=dict.fromkeys(("vectors", "zero_shot", "none_logit"), "cosines/kernel"),
)


class Vectors(TypedDict):
    """How a cosine head's embedder makes its vectors, and what it puts before each text."""

    pooling: str
    normalize: bool
    dense: list[tuple[int, str]]
    truncate_dim: int | None
    prefix: str


@dataclass(frozen=True, kw_only=True)
class CosineClassify(Classify, BuildsOnModel, ChecksHead):
    """The task of every Classifier. Without `vectors` its head is linear, as `Classify`'s is.

    Attributes:
        vectors: for a cosine head, how its embedder makes them.
        zero_shot: whether that head has seen only its labels' names.
        none_logit: for that head, the logit of "none of these", which only abstaining weighs.
            It follows from the weights and the data but for rounding, so runs do not compare it.
    """

    further_flags: ClassVar = {"head": HEAD}
    stored = STORED

    vectors: Vectors | None = option(None, traits=[STORED_IF_SET])
    zero_shot: bool = option(False, traits=[STORED_IF_SET])
    none_logit: float | None = option(None, traits=[STORED_IF_SET, NOT_COMPARED])

    def require_consistent(self) -> None:
        if self.vectors and (self.pairs or self.kind == REGRESSION or self.dropout is not None):
            raise InputError(
                "An Embedder's cosine head chooses among two or more labels for single texts, and "
                "has no dropout. For a linear head, give its .encoder, or "
                f"{argument('head', 'linear')} to the command."
            )
        super().require_consistent()

    def logits(self, body: Body, inputs: Tensors) -> Tensor:
        if not self.vectors:
            return super().logits(body, inputs)
        vectors = self.embed(body, inputs)
        layer = cosines.Cosines(len(self.labels), name="cosines", dtype="float32")
        return body.add(layer)(vectors)

    def embed(self, body: Body, inputs: Tensors) -> Tensor:
        """Return the vectors that a cosine head compares with its labels'."""
        assert self.vectors
        return body.vectors(
            inputs,
            pooling=self.vectors["pooling"],
            normalize=self.vectors["normalize"],
            dense=self.vectors["dense"],
            truncate_dim=self.vectors["truncate_dim"],
        )

    @property
    def prefix(self) -> str:
        return self.vectors["prefix"] if self.vectors else ""

    @classmethod
    def options_on(cls, base: keras.Model, descriptions: Mapping[str, str]) -> Options | None:
        if isinstance(base, Embedder):
            return {"vectors": _vectors_of(base.task), "zero_shot": True}
        if any(descriptions.values()):
            raise InputError(
                "Only a cosine head reads descriptions. Give the labels as a list of names, or "
                "build the Classifier on an Embedder."
            )
        return None

    def start_from_base(
        self, model: keras.Model, base: keras.Model, descriptions: Mapping[str, str]
    ) -> None:
        copy_head(base, model)
        first_weights.start_from_names(model, descriptions)

    def start_from_examples(self, model: keras.Model, batches: Iterable[Batch]) -> None:
        if self.zero_shot and model.head["cosines"].trainable:
            first_weights.start_from_examples(model, batches)
            model.zero_shot = False

    def once_trained(self) -> Self:
        return replace(self, zero_shot=False)

    def start(self, head: Layers, targets: Targets) -> None:
        if not self.vectors:
            super().start(head, targets)

    def has_head_for(self, rows: Rows, flags: Options) -> bool:
        own_head = "cosine" if self.vectors else "linear"
        if flags.get("head", own_head) != own_head:
            return False
        if self.vectors and "text_pair" in rows:
            return False
        return super().has_head_for(rows, flags)

    def absent_labels(self, rows: Rows) -> list[str]:
        if self.zero_shot:  # it has learned nothing that it could forget
            return []
        return super().absent_labels(rows)

    def needs(self, rows: Rows, tokenizer: Tokenizer, new: bool) -> list[Need]:
        needs = super().needs(rows, tokenizer, new)
        if self.vectors:
            return [need for need in needs if need.option != "pairs"]
        return needs

    def signatures(self) -> dict[str, tuple[str, ...]]:
        if self.vectors:
            return {DEFAULT: ("text",)}
        return super().signatures()

    def require_ready(self, head: Layers) -> None:
        if self.zero_shot:
            kernel = head["cosines"].get_weights()[0]
            cosines.require_names(self.labels, kernel.T)

    def confidence(self, logits: Tensor) -> Tensor | None:
        """A softmax is sure of the nearest class, even for a text that is far from all of them."""
        if self.none_logit is None:
            return None
        none = tf.fill((tf.shape(logits)[0], 1), self.none_logit / self.temperature)
        shares = tf.nn.softmax(tf.concat([logits, none], axis=1))
        return tf.reduce_max(shares[:, :-1], axis=1)


def _vectors_of(embedder: Embed) -> Vectors:
    """Texts and labels' names are alike, so they share one of the embedder's prompts."""
    prompt = "classification"
    if prompt not in embedder.prompts:
        prompt = embedder.prompt_names(scored=True)[0] or ""
    return {
        "pooling": embedder.pooling,
        "normalize": embedder.normalize,
        "dense": embedder.dense,
        "truncate_dim": embedder.cut_to or embedder.truncate_dim,
        "prefix": embedder.prompts.get(prompt, ""),
    }
