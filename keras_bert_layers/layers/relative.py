"""The table of relative positions that all the blocks of an MPNet or a DeBERTa share."""

import numpy as np

from keras_bert_layers.backend import Tensor, ops, register
from keras_bert_layers.layers.base import BertLayer, Shape
from keras_bert_layers.layers.dropout import Dropout
from keras_bert_layers.layers.kernels import call_context

KINDS = ("bias", "disentangled")


@register
class RelativePositions(BertLayer):
    """Given a padding mask (B, L), returns the table, and its row for each offset from -L to L.

    An offset is a key's position minus a query's. Near offsets have a row each. Further ones share
    rows, more and more of them, and all from `distance` on share the last.

    Args:
        kind: "bias" has a number for each head, as in MPNet. "disentangled" has vectors as wide as
            the states, which are normalised, as in DeBERTa.
        buckets: the table's rows. Half are for each side.
    """

    SHARED = True
    PARTS = ("table", "norm")

    def __init__(
        self,
        kind: str,
        width: int,
        buckets: int,
        distance: int,
        *,
        dropout: float,
        layer_norm_epsilon: float,
        initializer_range: float,
        **kwargs: object,
    ) -> None:
        super().__init__(**kwargs)
        self.kind = kind
        self.width = width
        self.buckets = buckets
        self.distance = distance
        self.dropout = dropout
        self.layer_norm_epsilon = layer_norm_epsilon
        self.initializer_range = initializer_range
        self.drop_rows = Dropout(dropout, dtype=self.dtype_policy)

    def build(self, input_shape: Shape | None = None) -> None:
        self.table = self.new_matrix("table", (self.buckets, self.width), self.initializer_range)
        self.norm = None
        if self.kind == "disentangled":
            self.norm = self.new_norm("norm", self.width, self.layer_norm_epsilon)
        self.built = True

    def call(self, inputs: Tensor, training: bool | None = None) -> list[Tensor]:
        length = ops.shape(inputs)[1]
        reach = self.distance
        bucket_of = bias_buckets if self.kind == "bias" else disentangled_buckets
        rows = bucket_of(np.arange(-reach, reach + 1), self.buckets // 2, self.distance)
        offsets = ops.clip(ops.arange(2 * length + 1) - length, -reach, reach)
        table = call_context().kernels_for(training).from_weights(lambda: self._vectors(training))
        return [table, ops.take(rows.astype("int32"), offsets + reach)]

    def _vectors(self, training: bool | None) -> Tensor:
        table = ops.cast(ops.convert_to_tensor(self.table), self.compute_dtype)
        if self.norm is None:
            return table
        return self.drop_rows(self.norm(table), training=training)

    def compute_mask(self, inputs: Tensor, mask: Tensor | None = None) -> list[None]:
        return [None, None]

    def compute_output_spec(self, inputs: Tensor, **kwargs: object) -> list[Tensor]:
        return [self.symbolic((self.buckets, self.width)), self.symbolic((None,), "int32")]


def bias_buckets(offsets: np.ndarray, side: int, distance: int) -> np.ndarray:
    """Bucket offsets as T5 does (Raffel et al. 2020): keys up to the query, then those after."""
    exact = side // 2
    gap = np.abs(offsets)
    shared = exact + _log_share(gap, exact, distance) * (side - exact) + 1e-6
    return np.where(gap < exact, gap, np.minimum(shared // 1, side - 1)) + side * (offsets > 0)


def disentangled_buckets(offsets: np.ndarray, side: int, distance: int) -> np.ndarray:
    """Bucket offsets as DeBERTa does (He et al. 2021): from the furthest key ahead, backwards."""
    exact = side // 2
    gap = np.abs(offsets)
    if exact < distance - 1:
        shared = exact + np.ceil(_log_share(gap, exact, distance - 1) * (exact - 1))
        gap = np.where(gap <= exact, gap, shared)
    return np.clip(side - np.sign(offsets) * gap, 0, 2 * side - 1)


def _log_share(gap: np.ndarray, near: int, far: int) -> np.ndarray:
    """Return how far each gap lies on the way from `near` to `far`, on a logarithmic scale."""
    return np.log(np.maximum(gap, near) / near) / np.log(far / near)
