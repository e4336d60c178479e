"""An encoder's layers, as its config describes them. Each takes a `name` and a `dtype` too."""

from typing import Any

from keras_bert_layers.layers import EncoderBlock, PositionSegmentEmbedding
from keras_bert_layers.layers.heads import Pooler, SharedHead
from keras_bert_layers.layers.relative import RelativePositions
from keras_bert_layers.models.config import BertConfig


def embedding(config: BertConfig, **options: Any) -> PositionSegmentEmbedding:
    common = _common(config)
    if config.embedding_dropout is not None:
        common["dropout"] = config.embedding_dropout
    return PositionSegmentEmbedding(
        config.vocab_size,
        config.hidden_size,
        max_positions=config.max_positions,
        num_segments=config.num_segments,
        embedding_size=config.embedding_size,
        learned_positions=config.design.learned_positions,
        bias=bool(config.design.bias),
        num_tasks=config.num_tasks or 0,
        pad_id=None,  # `padding_mask` decides
        **common | options,
    )


def relative(config: BertConfig, **options: Any) -> RelativePositions:
    kind = config.design.relative
    width = config.num_heads if kind == "bias" else config.hidden_size
    assert kind and config.relative_buckets and config.relative_distance
    sizes = width, config.relative_buckets, config.relative_distance
    return RelativePositions(kind, *sizes, **_common(config) | options)


def block(config: BertConfig, number: int, **options: Any) -> EncoderBlock:
    design = config.design
    local = config.has_window(number)
    return EncoderBlock(
        config.num_heads,
        config.intermediate_size,
        activation=config.activation,
        norm=design.norm,
        gated=design.gated,
        bias=design.bias,
        rotary_base=config.local_rotary_base if local else config.rotary_base,
        window=config.window if local else None,
        relative=design.relative,
        input_norm=design.norm == "post" or number > 0,
        output_norm=design.norm == "pre" and number == config.num_layers - 1,
        attention_dropout=config.attention_dropout,
        **_common(config) | options,
    )


def pooler(config: BertConfig, **options: object) -> Pooler | SharedHead:
    stddev = config.initializer_range
    if config.head_activation:
        return SharedHead(config.head_activation, config.layer_norm_epsilon, stddev, **options)
    return Pooler(config.hidden_size, stddev, config.design.pooler, **options)


def _common(config: BertConfig) -> dict[str, Any]:
    names = "dropout", "layer_norm_epsilon", "initializer_range"
    return {name: getattr(config, name) for name in names}
