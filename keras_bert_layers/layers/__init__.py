"""BERT's layers. Shapes in comments: B rows, L slots, N real tokens, H width, A heads of size D."""

from keras_bert_layers.layers.block import EncoderBlock
from keras_bert_layers.layers.embedding import PositionSegmentEmbedding
from keras_bert_layers.layers.heads import MaskedLMHead, NSPHead

__all__ = ["EncoderBlock", "MaskedLMHead", "NSPHead", "PositionSegmentEmbedding"]
