"""BERT's input: the sum of three learned embeddings."""

import numpy as np

from keras_bert_layers.backend import Tensor, ops, register, static_shapes_required, tf
from keras_bert_layers.errors import InputError
from keras_bert_layers.layers.base import BertLayer, Shape, mark_level
from keras_bert_layers.layers.dropout import Dropout
from keras_bert_layers.layers.kernels import Kernels, call_context

BAD_TOKEN = "A token id is outside the vocabulary"
BAD_SEGMENT = "A segment id is outside the segment table"
BAD_POSITION = "The sequence is longer than the position table"


@register
class PositionSegmentEmbedding(BertLayer):
    """Token + position + segment embeddings, then LayerNorm and dropout.

    Call it as `embedding(token_ids, segment_ids)`, both (batch, length); without segment ids,
    every token is in segment 0. The output is (batch, length, hidden).

    Args:
        vocab_size: the rows of the token embedding matrix.
        hidden_size: the width of every table, and of the output.
        max_positions: the longest sequence.
        num_segments: how many segment ids there are. With 0 there is no such table.
        dropout: the rate on the output.
        layer_norm_epsilon: added to the variance in each LayerNorm.
        initializer_range: the standard deviation of new matrices.
        pad_id: tokens with this id are masked for the layers that follow. None masks nothing.
        embedding_size: another width for the tables, which a linear layer then widens.
        learned_positions: False leaves out the position table, for blocks with a `rotary_base`.
        bias: whether the LayerNorm has an offset.
        num_tasks: the rows of ERNIE's task table, whose first row is added to every token.
        **kwargs: as for any Keras layer, such as `name` and `dtype`.

    Example:
        >>> embedding = kbl.PositionSegmentEmbedding(vocab_size=100, hidden_size=16)
        >>> embedding(tf.constant([[2, 7, 3, 0]])).shape
        TensorShape([1, 4, 16])
    """

    SHARED = True
    PARTS = ("tokens", "positions", "segments", "tasks", "norm", "projection")

    def __init__(
        self,
        vocab_size: int,
        hidden_size: int,
        *,
        max_positions: int = 512,
        num_segments: int = 2,
        dropout: float = 0.1,
        layer_norm_epsilon: float = 1e-12,
        initializer_range: float = 0.02,
        pad_id: int | None = 0,
        embedding_size: int | None = None,
        learned_positions: bool = True,
        bias: bool = True,
        num_tasks: int = 0,
        **kwargs: object,
    ) -> None:
        # Half precision would round ids that come as floats, as from a default `keras.Input`.
        super().__init__(**kwargs | {"autocast": False})
        self.vocab_size = vocab_size
        self.hidden_size = hidden_size
        self.max_positions = max_positions
        self.num_segments = num_segments
        self.dropout = dropout
        self.layer_norm_epsilon = layer_norm_epsilon
        self.initializer_range = initializer_range
        self.pad_id = pad_id
        self.embedding_size = embedding_size
        self.learned_positions = learned_positions
        self.bias = bias
        self.num_tasks = num_tasks
        self.drop_states = Dropout(dropout, dtype=self.dtype_policy)

    def build(self, input_shape: Shape | None = None) -> None:
        width = self.embedding_size or self.hidden_size
        stddev = self.initializer_range

        def table(name: str, rows: int) -> Tensor | None:
            return self.new_matrix(name, (rows, width), stddev) if rows else None

        self.tokens = self.new_matrix("tokens", (self.vocab_size, width), stddev)
        self.positions = table("positions", self.max_positions) if self.learned_positions else None
        self.segments = table("segments", self.num_segments)
        self.tasks = table("tasks", self.num_tasks)
        self.norm = self.new_norm("norm", width, self.layer_norm_epsilon, self.bias)
        self.projection = None
        if self.embedding_size:
            self.projection = self.new_linear("projection", width, self.hidden_size, stddev)
        self.built = True
        mark_level(self)

    def call(
        self,
        token_ids: Tensor,
        segment_ids: Tensor | None = None,
        training: bool | None = None,
        table_only: bool = False,
        padding_mask: Tensor | None = None,
    ) -> Tensor:
        """Embed a batch. Given a `padding_mask`, a training step may pack its rows into lanes."""
        kernels = call_context().kernels_for(training)
        if table_only:  # how MaskedLMHead ties its weights to the embedding matrix
            return ops.cast(kernels.rows(self.tokens, None), self.compute_dtype)
        if segment_ids is None:
            segment_ids = ops.zeros_like(token_ids)
        lanes = None if padding_mask is None else kernels.pack_rows(padding_mask)
        if lanes:
            token_ids = lanes.pack(token_ids)
            segment_ids = lanes.pack(segment_ids)

        x = _look_up(kernels, self.tokens, token_ids, BAD_TOKEN)
        if self.num_segments:
            x += _look_up(kernels, self.segments, segment_ids, BAD_SEGMENT)
        if self.learned_positions:
            self._check_length(token_ids.shape[1])
            position_ids = lanes.places if lanes else ops.arange(ops.shape(token_ids)[1])
            x += _look_up(kernels, self.positions, position_ids, BAD_POSITION)
        if self.num_tasks:
            x += kernels.rows(self.tasks, ops.zeros((1,), "int32"))

        x = kernels.norm(self.norm, x)
        x = self.drop_states(x, training=training)
        if self.projection is not None:
            x = self.projection(x)
        return x

    def compute_mask(self, inputs: Tensor, mask: Tensor | None = None) -> Tensor | None:
        if self.pad_id is None or len(inputs.shape) != 2:
            return None
        return ops.not_equal(inputs, self.pad_id)

    def compute_output_spec(
        self, token_ids: Tensor, *args: Tensor, table_only: bool = False, **kwargs: object
    ) -> Tensor:
        if table_only:
            return self.symbolic((self.vocab_size, self.embedding_size or self.hidden_size))
        return self.symbolic((*token_ids.shape, self.hidden_size))

    def _check_length(self, length: int | None) -> None:
        if length is not None and length > self.max_positions:
            raise InputError(
                f"A sequence of {length} tokens is longer than the position table "
                f"({self.max_positions}). Truncate it, or cut it into windows."
            )


def _look_up(kernels: Kernels, table: Tensor, ids: Tensor, problem: str) -> Tensor:
    """Look up rows of an embedding matrix. Check the ids, since a GPU or JAX would not complain."""
    ids = ops.cast(ids, "int32")
    valid = ops.all((ids >= 0) & (ids < table.shape[0]))
    message = f"{problem}, which has {table.shape[0]} rows."
    try:
        all_valid = bool(np.asarray(valid))
    except (TypeError, NotImplementedError):  # being traced: there are no values yet
        if not static_shapes_required():
            with tf.control_dependencies([tf.Assert(valid, [message])]):
                ids = tf.identity(ids)
    else:
        if not all_valid:
            raise InputError(message)
    return kernels.rows(table, ids)
