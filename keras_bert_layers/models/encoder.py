"""The BERT encoder as a functional model."""

import math
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from contextvars import ContextVar
from functools import partial
from inspect import signature
from numbers import Integral
from types import MappingProxyType
from typing import Any, Self

from keras_bert_layers.backend import LEGACY, ON_TENSORFLOW, Tensor, keras, ops, register, tf
from keras_bert_layers.errors import InputError, refuse_unknown
from keras_bert_layers.io.places import PathLike
from keras_bert_layers.io.provenance import Provenance
from keras_bert_layers.io.storage import check_version
from keras_bert_layers.layers.adapter import QUERIES_AND_VALUES, WHOLE, adapt
from keras_bert_layers.layers.base import mark_level, named_weights, set_untracked
from keras_bert_layers.layers.sharing import identity_of, once_per_file
from keras_bert_layers.models import parts
from keras_bert_layers.models.config import BertConfig
from keras_bert_layers.models.neighbours import point_heads
from keras_bert_layers.tasks.body import pooled
from keras_bert_layers.text.template import INPUT_NAMES, by_name
from keras_bert_layers.text.tokenizer import Tokenizer

FORMAT_VERSION = 1  # of the config that a `.keras` file stores


def token_inputs() -> dict[str, Tensor]:
    return {name: keras.Input((None,), dtype="int32", name=name) for name in INPUT_NAMES}


class TokenModel(keras.Model):
    """A functional model whose inputs are a tokenizer's."""

    def __init__(self, *args: object, **kwargs: object) -> None:
        super().__init__(*args, **kwargs)
        if ON_TENSORFLOW and not LEGACY:
            self.jit_compile = False

    def compile(self, *args: Any, **kwargs: Any) -> None:
        own = policy(self.encoder)
        if own.variable_dtype != "float32":
            raise InputError(
                f"This model was built under the policy {own.name!r}, and training needs float32 "
                'weights. Build it under "mixed_bfloat16" or "mixed_float16", which compute in '
                'half precision, or under "float32".'
            )
        # With a GPU, Keras 3 would turn XLA on by itself, and compile anew for every length.
        if ON_TENSORFLOW and not LEGACY and kwargs.get("jit_compile", "auto") == "auto":
            kwargs["jit_compile"] = False
        super().compile(*args, **kwargs)

    def __call__(self, inputs: Tensor, *args: object, **kwargs: object) -> Tensor:
        return super().__call__(by_name(inputs), *args, **kwargs)

    def __setattr__(self, name: str, value: object) -> None:
        # TensorFlow skips setting an equal value, and so would not unfreeze.
        if name == "trainable":
            keras.Model.trainable.fset(self, value)
        super().__setattr__(name, value)

    def export(self, filepath: PathLike, *args: object, **kwargs: object) -> object:
        if not LEGACY:
            return super().export(filepath, *args, **kwargs)
        given = ["format", *kwargs] if args else list(kwargs)
        refuse_unknown(given, ["filepath"], "tf-keras's export")
        archive = keras.export.ExportArchive()  # its own `export` would pass a list
        archive.track(self)
        specs = {x.name: tf.TensorSpec(x.shape, x.dtype, x.name) for x in self.inputs}
        archive.add_endpoint("serve", self.__call__, [specs])
        return archive.write_out(str(filepath))

    def _refuse_unknown(self, given: Mapping[str, object]) -> None:
        """Raise on an unknown keyword, which Keras would ignore."""
        _, *own = signature(type(self).__init__).parameters
        known = [name for name in own if name != "kwargs" and name not in given]
        known += [name for name in ("name", "trainable") if name not in known]
        refuse_unknown(given, known, type(self).__name__)


# The identities of the parts of the encoder that Keras is loading, by name. A subclass's
# constructor would not pass them on as an argument.
_loading: ContextVar[Mapping[str, str]] = ContextVar("identities", default=MappingProxyType({}))


@register
class Encoder(TokenModel):
    """Embeddings, a stack of blocks, and the pooler.

    Inputs are `token_ids`, `segment_ids` and `padding_mask`, each (batch, length). Outputs are
    `sequence_output` (batch, length, hidden) and `pooled_output` (batch, hidden).

    Args:
        config: the sizes.
        tokenizer: travels with the model through every save and load.
        pooler: False leaves out the pooler and `pooled_output`, as some checkpoints do.
        dtype: a Keras precision policy; by default the global one.
        name: the model's name.
        unpad: as for `EncoderBlock`.
        remat: as for `EncoderBlock`: training takes far less memory, and about a third longer. On
            a loaded encoder, set `encoder.remat = True` before compiling.
        **kwargs: as for `keras.Model`.

    Example:
        >>> fresh = kbl.Encoder(kbl.BertConfig.named("tiny"), encoder.tokenizer)
        >>> fresh(fresh.tokenizer("Good tea."))["sequence_output"].shape
        TensorShape([1, 5, 128])
    """

    def __init__(
        self,
        config: BertConfig,
        tokenizer: Tokenizer | None = None,
        *,
        pooler: bool = True,
        dtype: Any = None,
        name: str = "encoder",
        unpad: bool | None = None,
        remat: bool = False,
        **kwargs: Any,
    ) -> None:
        self._refuse_unknown(kwargs)
        if tokenizer is not None:
            tokenizer = suited_to(tokenizer, config)

        def part(
            name: str, make: Callable[..., keras.layers.Layer], *args: object, **options: object
        ) -> keras.layers.Layer:
            made = partial(make, config, *args, name=name, dtype=dtype, **options)
            return once_per_file(_loading.get().get(name), made)

        embedding = part("embedding", parts.embedding)
        relative = part("relative", parts.relative) if config.design.relative else None
        count = 1 if config.design.repeated else config.num_layers
        blocks = [
            part(f"block_{n}", parts.block, n, unpad=unpad, remat=remat) for n in range(count)
        ]
        blocks *= config.num_layers // count
        pool = part("pooler", parts.pooler) if pooler else None

        inputs = token_inputs()
        mask = inputs["padding_mask"]
        x = embedding(inputs["token_ids"], inputs["segment_ids"])
        more = {"relative": relative(mask)} if relative else {}
        for block in blocks:
            x = block(x, padding_mask=mask, **more)
        outputs = {"sequence_output": x}
        if pool is not None:
            outputs["pooled_output"] = pool(pooled(config.pooling, x, mask))

        for depth, block in enumerate(reversed(blocks[:count]), 1):
            mark_level(block, depth, block=True)
        for table in filter(None, [embedding, relative]):
            mark_level(table, count + 1)

        super().__init__(inputs=inputs, outputs=outputs, name=name, **kwargs)
        set_untracked(self, config=config, tokenizer=tokenizer)
        set_untracked(self, embedding=embedding, relative=relative, blocks=blocks, pooler=pool)
        self.source: str | None = None  # the checkpoint that it was loaded from
        self.revision: str | None = None  # of that, on the Hub
        self.open_casing = False  # whether a new model on it may choose to lower-case
        self.provenance: Provenance | None = None

    @property
    def encoder(self) -> Self:
        return self

    @property
    def remat(self) -> bool:
        return self.blocks[0].remat

    @remat.setter
    def remat(self, value: bool) -> None:
        for block in self.blocks:
            block.remat = value

    def __dir__(self) -> list[str]:
        # Keras loads weights by walking `dir`, and would follow `encoder` for ever.
        return [name for name in super().__dir__() if name != "encoder"]

    def details(self, inputs: Mapping[str, Tensor]) -> dict[str, list[Tensor]]:
        """Run the encoder and show its work.

        Args:
            inputs: what a tokenizer gives.

        Returns:
            Two lists. `hidden_states` has the embeddings and each block's output, and
            `attention_weights` has each block's (batch, heads, length, length).

        Example:
            >>> encoder.details(encoder.tokenizer("Good tea."))["attention_weights"][0].shape
            TensorShape([1, 2, 5, 5])
        """
        token_ids, segment_ids, mask = (ops.convert_to_tensor(inputs[key]) for key in INPUT_NAMES)
        states = [self.embedding(token_ids, segment_ids)]
        weights = []
        more = {"relative": self.relative(mask)} if self.relative else {}
        for block in self.blocks:
            x, attention = block(states[-1], padding_mask=mask, return_attention=True, **more)
            states.append(x)
            weights.append(attention)
        return {"hidden_states": states, "attention_weights": weights}

    def freeze(self, blocks: int) -> None:
        """Stop training the embeddings and the lowest blocks. Compile afterwards.

        Args:
            blocks: how many.

        Example:
            >>> encoder.freeze(1)
            >>> [block.trainable for block in encoder.blocks]
            [False, True]
        """
        if not 0 <= blocks <= len(self.blocks):
            raise InputError(f"Cannot freeze {blocks} blocks of {len(self.blocks)}.")
        if self.config.design.repeated and 0 < blocks < len(self.blocks):
            raise InputError(
                f"This model runs one block {len(self.blocks)} times, so freeze 0 blocks or all."
            )
        for layer in filter(None, [self.embedding, self.relative, *self.blocks[:blocks]]):
            layer.trainable = False

    def enable_lora(self, rank: int, alpha: float | None = None) -> None:
        """Freeze the embeddings and blocks, and train small adapters instead. Compile afterwards.

        Each block gets one on its queries and one on its values, or in ModernBERT one on the
        matrix that gives all three. The pooler and any head still train in full.

        Args:
            rank: the width of each adapter's two thin matrices, such as 8.
            alpha: their product is scaled by `alpha / rank`. By default twice the rank.

        Example:
            >>> encoder.enable_lora(4)
            >>> [tuple(weight.shape) for weight in encoder.blocks[0].trainable_weights]
            [(128, 8), (8, 128)]
        """
        width = self.config.hidden_size
        if self.has_lora:
            raise InputError("This encoder has an adapter already.")
        if isinstance(rank, bool) or not isinstance(rank, Integral) or not 1 <= rank <= width:
            raise InputError(f"LoRA's rank is a whole number from 1 to {width}, not {rank!r}.")
        if alpha is not None and not 0 < alpha < math.inf:
            raise InputError(f"LoRA's alpha must be positive, not {alpha!r}.")
        adapted = WHOLE if self.config.design.fused_qkv else QUERIES_AND_VALUES
        self.freeze(0)
        scope = self.distribute_strategy.scope() if ON_TENSORFLOW else nullcontext()
        with scope:
            for block in dict.fromkeys(self.blocks):
                adapt(block, int(rank), float(alpha or 2 * rank), adapted)
        self.predict_function = None

    @property
    def has_lora(self) -> bool:
        return self.blocks[0].adapter is not None

    @property
    def packs_rows(self) -> bool:
        """Whether a step may pack rows into lanes."""
        return self.blocks[0].unpad is not False

    def start_at_neighbours(self) -> None:
        """Before any training, point two heads of each lower block at a token's two neighbours.

        This changes only first weights, in the lower half of the blocks. A new model then learns
        from word order at once, and not after thousands of steps.

        Example:
            >>> new = kbl.Encoder(kbl.BertConfig.named("tiny", vocab_size=100))
            >>> new.start_at_neighbours()
        """
        if not self.config.design.learned_positions or self.config.embedding_size:
            raise InputError(
                "Pointing heads at neighbouring tokens needs a position table of the blocks' own "
                f"width, which this {self.config.family} model does not have."
            )
        if self.source or ops.convert_to_numpy(self.blocks[0].qkv.bias).any():
            raise InputError(
                "start_at_neighbours() overwrites weights. Call it only on a new encoder."
            )
        point_heads(self.embedding, self.blocks[: (len(self.blocks) + 1) // 2])

    def named_weights(self) -> dict[str, Tensor]:
        blocks = {block.name: block for block in self.blocks}
        tables = {"embedding": self.embedding, "relative": self.relative}
        return named_weights(**tables, **blocks, pooler=self.pooler)

    def get_config(self) -> dict[str, Any]:
        """Describe the encoder. An adapter is saved merged, so what it froze will train again."""
        frozen = [part.name for part in self.layers if part.weights and not part.trainable]
        return {
            "format_version": FORMAT_VERSION,
            "config": self.config.stored(),
            "tokenizer": self.tokenizer and self.tokenizer.get_config(),
            "pooler": self.pooler is not None,
            "dtype": self.embedding.dtype_policy.name,
            "name": self.name,
            "frozen": [] if self.has_lora else frozen,
            "unpad": self.blocks[0].unpad,
            "remat": self.remat,
            "identities": {part.name: identity_of(part) for part in self.layers if part.weights},
        }

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: object = None) -> Self:
        check_version(config, FORMAT_VERSION, "This Keras model")
        token = _loading.set(config.get("identities", {}))
        try:
            names = "pooler", "dtype", "name", "unpad", "remat"
            given = {name: config[name] for name in names if name in config}
            tokenizer = config["tokenizer"] and Tokenizer.from_config(config["tokenizer"])
            encoder = cls(BertConfig(**config["config"]), tokenizer, **given)
        finally:
            _loading.reset(token)
        for name in config["frozen"]:
            encoder.get_layer(name).trainable = False
        return encoder


def suited_to(tokenizer: Tokenizer, config: BertConfig) -> Tokenizer:
    """Limit a tokenizer to the positions and the segments that an encoder has."""
    check_vocabulary(tokenizer, config.vocab_size)
    if tokenizer.max_length > config.max_positions:
        tokenizer = tokenizer.replace(max_length=config.max_positions)
    if config.num_segments == 1 and tokenizer.template.segments:
        tokenizer = tokenizer.replace(segments=False)
    return tokenizer


def check_vocabulary(tokenizer: Tokenizer, rows: int) -> None:
    if len(tokenizer.vocabulary) > rows:
        raise InputError(
            f"The vocabulary has {len(tokenizer.vocabulary)} entries, but the embedding table "
            f"has {rows} rows. Use the model's own vocabulary, or add words with kbl.add_words."
        )


def policy(encoder: Encoder) -> keras.mixed_precision.Policy:
    """Return an encoder's precision, which its heads compute in too."""
    return encoder.embedding.dtype_policy
