"""cuDNN's fused attention, which holds no scores, as a custom call in XLA.

TensorFlow has no op for it, but its XLA has the call. Only a private module can emit one. It needs
half precision, Ampere or later, and shapes that are static while it is traced.
"""

from __future__ import annotations

import json
import logging
from collections.abc import Callable, Mapping
from functools import cache, partial

import numpy as np

from keras_bert_layers.backend import Gradient, Tensor, outside_all_scopes, tf
from keras_bert_layers.layers.chunks import penalty
from keras_bert_layers.layers.kernels import Kernels, Mask

log = logging.getLogger(__name__)

TOLERANCE = 0.02  # of the relative error against float32. On an H100 it is about 0.0025
ELEMENT_TYPES = {"bfloat16": "BF16", "float16": "F16"}
LEAST_BIAS = {"bfloat16": -1e9, "float16": -6e4}  # minus infinity would give NaN
# The axes of rows and of heads: in queries, keys and values (B, L, A, D), and in scores.
IN_TOKENS = [0, 2]
IN_SCORES = [0, 1]


def attention(
    queries: Tensor,
    keys: Tensor,
    values: Tensor,
    scale: float,
    lengths: Tensor | None = None,
    bias: Tensor | None = None,
) -> Tensor:
    """Run fused attention. The queries, keys, values and result are all (B, A, L, D).

    Args:
        lengths: (B,), each at least 1, as a row of none gives NaN.
        bias: (B, 1, L, L), in place of lengths. It gets no gradient.
    """
    rows, heads, length, _ = queries.shape
    by_head = tf.TensorSpec(queries.shape, queries.dtype)
    log_sums = tf.TensorSpec((rows, heads, length), tf.float32)
    target = "__cudnn$fmhaSoftmax"
    biases = []
    if bias is not None:
        target = "__cudnn$fmhaScaleBiasSoftmax"
        biases = [tf.cast(tf.maximum(bias, LEAST_BIAS[queries.dtype.name]), queries.dtype)]
    ends = []
    if lengths is not None:
        ends = [lengths, lengths]  # of the queries, and of the keys
    settings = _settings(queries, scale, padded=bool(ends))

    @tf.custom_gradient
    def fused(*qkv: Tensor) -> tuple[Tensor, Gradient]:
        operands = [*qkv, *biases, *ends]
        output, sums = _call(target, operands, [by_head, log_sums], settings | _FORWARD)
        output = _swap_heads(output)

        def gradients(upstream: Tensor) -> list[Tensor]:
            operands = [*qkv, sums, upstream, *biases, output, *ends]
            found = _call(f"{target}Backward", operands, [by_head] * 3, settings | _BACKWARD)
            return [_swap_heads(gradient) for gradient in found]

        return output, gradients

    return _swap_heads(fused(*map(_swap_heads, (queries, keys, values))))


@cache
def works(length: int, size: int, with_bias: bool, dtype: str) -> bool:
    """Try the kernel on rows of this length and heads of this size, against the plain one."""
    try:
        error = outside_all_scopes(_error, length, size, with_bias, dtype)
        if error < TOLERANCE:
            return True
        cause = f"its results are off by {error:.2g}"
    except tf.errors.OpError as failure:
        cause = " ".join(failure.message.split())[:200]
    log.info("Attention runs in plain kernels, as cuDNN's failed on %d tokens: %s", length, cause)
    return False


def _error(length: int, size: int, with_bias: bool, half: str) -> float:
    """Return the worst relative error of the output and gradients, on a full and a half row."""
    scale = size**-0.5

    @tf.function(jit_compile=True, autograph=False)
    def errors(draws: Tensor, lengths: Tensor) -> list[Tensor]:
        real = tf.sequence_mask(lengths, length)
        bias = penalty(real[:, None, :, None] == real[:, None, None, :])
        form = {"bias": bias} if with_bias else {"lengths": lengths}

        def masked(x: Tensor) -> Tensor:
            return tf.where(real[:, None, :, None], x, tf.zeros((), x.dtype))

        def results(attend: Callable[..., Tensor], dtype: str) -> list[Tensor]:
            *qkv, upstream = tf.unstack(tf.cast(masked(draws), dtype))
            with tf.GradientTape() as tape:
                tape.watch(qkv)
                output = attend(*qkv, scale)
            found = output, *tape.gradient(output, qkv, upstream)
            return [masked(tf.cast(x, tf.float32)) for x in found]

        fused = results(partial(attention, **form), half)
        plain = results(partial(Kernels().attention, mask=Mask(bias), drop=tf.identity), "float32")
        return [tf.norm(a - b) / tf.norm(b) for a, b in zip(fused, plain, strict=True)]

    draws = np.random.default_rng(0).standard_normal((4, 2, 2, length, size), np.float32)
    lengths = tf.constant([length, (length + 1) // 2])
    return float(np.max(errors(tf.cast(draws, half), lengths)))


def _call(
    target: str,
    operands: list[Tensor],
    results: list[tf.TensorSpec],
    settings: Mapping[str, object],
) -> list[Tensor]:
    from tensorflow.compiler.tf2xla.python import xla

    workspace = tf.TensorSpec((0,), tf.uint8)  # XLA gives it its size
    config = json.dumps({"cudnn_fmha_backend_config": settings})
    return xla.custom_call_v2(target, operands, [*results, workspace], config)[:-1]


def _settings(queries: Tensor, scale: float, padded: bool) -> dict[str, object]:
    """Configure the call, with no dropout: TensorFlow passes no device number, and would abort."""
    rows, heads, length, _ = queries.shape
    return {
        "algorithm": {
            "math_type": "TENSOR_OP_MATH",
            "is_cudnn_frontend": True,
            "workspace_size": 0,
        },
        "fmha_scale": scale,
        "intermediate_tensor_shape": {
            "element_type": ELEMENT_TYPES[queries.dtype.name],
            "dimensions": [rows, heads, length, length],
            "layout": {"minor_to_major": [3, 2, 1, 0]},
            "is_dynamic_dimension": [False] * 4,
        },
        "is_flash_attention": True,
        "mask_type": "PADDING" if padded else "NO_MASK",
        "max_seg_per_batch": 1,
    }


def _matmul(left_axis: int, right_axis: int, left_batch: list[int]) -> dict[str, list[int]]:
    return {
        "lhs_contracting_dimensions": [left_axis],
        "rhs_contracting_dimensions": [right_axis],
        "lhs_batch_dimensions": left_batch,
        "rhs_batch_dimensions": IN_TOKENS,
    }


def _swap_heads(x: Tensor) -> Tensor:
    """Swap (B, A, L, D) and (B, L, A, D). The call reads the second, and gives the first."""
    return tf.transpose(x, (0, 2, 1, 3))


_OVER_FEATURES = _matmul(3, 3, IN_TOKENS)
_OVER_KEYS = _matmul(3, 1, IN_SCORES)
_OVER_QUERIES = _matmul(2, 1, IN_SCORES)
_FORWARD = {"bmm1_dot_dimension_numbers": _OVER_FEATURES, "bmm2_dot_dimension_numbers": _OVER_KEYS}
_BACKWARD = {
    "bmm1_grad_gemm1_dot_dimension_numbers": _OVER_QUERIES,
    "bmm1_grad_gemm2_dot_dimension_numbers": _OVER_KEYS,
    "bmm2_grad_gemm1_dot_dimension_numbers": _OVER_QUERIES,
    "bmm2_grad_gemm2_dot_dimension_numbers": _OVER_FEATURES,
}
