"""First weights with which attention looks at the neighbouring tokens.

With random positions, BERT guesses from a bag of words for thousands of steps, until its heads
find out which tokens are near. ConViT (d'Ascoli et al. 2021) starts its heads near a pixel for the
same reason. Here only the first weights change, and the model is still plain BERT.
"""

from collections.abc import Sequence

import numpy as np

from keras_bert_layers.backend import Tensor, ops
from keras_bert_layers.layers.block import EncoderBlock
from keras_bert_layers.layers.embedding import PositionSegmentEmbedding

OFFSETS = (1, -1)  # where a block's first heads look
FASTEST = 1.5  # of the waves, in radians for each position
SLOWEST = FASTEST / 64
HEIGHT = 5  # of the waves, in deviations of the other first weights
GAIN = 2  # in a query or a key. At half of this, the first hundred steps wipe the pattern out


def point_heads(embedding: PositionSegmentEmbedding, blocks: Sequence[EncoderBlock]) -> None:
    """Write waves into one head's width of the position table, and match them in Q and K.

    A key reads its token's waves. A query reads its own, turned by the angle of one position, so
    that it matches the neighbour's key best.
    """
    width = embedding.hidden_size
    heads = blocks[0].num_heads
    speeds = np.geomspace(FASTEST, SLOWEST, width // heads // 2)
    positions: Tensor = embedding.positions
    size = 2 * len(speeds)
    table = np.array(ops.convert_to_numpy(positions))
    angles = np.arange(len(table))[:, None] * speeds
    waves = np.hstack([np.cos(angles), np.sin(angles)])
    table[:, :size] = HEIGHT * embedding.initializer_range * waves
    positions.assign(table)

    for block in blocks:
        kernel = np.array(ops.convert_to_numpy(block.qkv.kernel))  # (H, 3H)
        for first, offset in zip(range(0, width, width // heads), OFFSETS, strict=False):
            cos = np.diag(np.cos(speeds * offset))
            sin = np.diag(np.sin(speeds * offset))
            kernel[:size, first : first + size] = GAIN * np.block([[cos, sin], [-sin, cos]])
            kernel[:size, width + first : width + first + size] = GAIN * np.eye(size)
        block.qkv.kernel.assign(kernel)
