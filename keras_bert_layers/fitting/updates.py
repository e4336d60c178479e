"""How one weight moves in one step, under AdamW, LAMB or Muon.

Each rule takes the weight and its moments as `state`, and assigns them on this replica alone.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

from keras_bert_layers.backend import Tensor, static_shapes_required, tf

BETA_1 = 0.9
EPSILON = 1e-6
MUON_MOMENTUM = 0.95
NEWTON_SCHULZ = [(3.4445, -4.775, 2.0315)] * 5  # each round's polynomial
ADAM_SIZE = 0.2  # the usual root mean square of Adam's steps, at a learning rate of 1
FUSED_SIZE = 1 << 18  # for fewer values, compiling takes longer than it saves

Rule = Callable[..., None]


class Adam(NamedTuple):
    """The second beta, and both betas to the power of the step's number."""

    beta_2: float
    power_1: Tensor
    power_2: Tensor


def clipped(rule: Rule, state: list[Tensor], grad: Tensor, shrink: Tensor, *more: object) -> None:
    """Apply a rule to `grad * shrink`.

    On a CPU, XLA does that for a large weight in one pass over memory, where plain ops take four.
    """
    on_cpu = not (static_shapes_required() or tf.config.get_visible_devices("GPU"))
    plain = not (tf.distribute.has_strategy() or tf.executing_eagerly())
    if on_cpu and plain and state[0].shape.num_elements() >= FUSED_SIZE:
        _compiled()(rule, state, grad, shrink, *more)
    else:
        _apply(rule, state, grad, shrink, *more)


def _apply(rule: Rule, state: list[Tensor], grad: Tensor, shrink: Tensor, *more: object) -> None:
    rule(state, grad * shrink, *more)


@cache
def _compiled() -> Rule:
    """Return one function for all weights, so that those of one shape share a compilation."""
    return tf.function(_apply, jit_compile=True, autograph=False)


def adamw(state: list[Tensor], grad: Tensor, rate: Tensor, decay: float, adam: Adam) -> None:
    """Apply Adam with decoupled weight decay (Loshchilov and Hutter 2019)."""
    w, m, v = state
    if decay:
        assign_locally(w, read(w) * (1 - rate * decay))
    # The fused op adds epsilon before correcting v's bias; this scaling makes it the paper's.
    tf.raw_ops.ResourceApplyAdam(
        var=w.handle,
        m=m.handle,
        v=v.handle,
        beta1_power=adam.power_1,
        beta2_power=adam.power_2,
        lr=rate,
        beta1=BETA_1,
        beta2=adam.beta_2,
        epsilon=EPSILON * tf.sqrt(1 - adam.power_2),
        grad=grad,
    )


def lamb(state: list[Tensor], grad: Tensor, rate: Tensor, decay: float, adam: Adam) -> None:
    """Step in Adam's direction, in proportion to the matrix's norm (You et al. 2020)."""
    weight, m, v = map(read, state)
    mean = BETA_1 * m + (1 - BETA_1) * grad
    square = adam.beta_2 * v + (1 - adam.beta_2) * tf.square(grad)
    step = mean / (1 - adam.power_1) / (tf.sqrt(square / (1 - adam.power_2)) + EPSILON)
    step += decay * weight
    if len(state[0].shape) > 1:
        trust = tf.math.divide_no_nan(tf.norm(weight), tf.norm(step))
        step *= tf.where(trust > 0, trust, 1.0)
    for variable, value in zip(state, (weight - rate * step, mean, square), strict=True):
        assign_locally(variable, value)


def muon(
    states: list[list[Tensor]], grads: list[Tensor], rates: list[Tensor], decay: float, dtype: str
) -> None:
    """Step by Nesterov momentum, with its singular values brought near 1 (Jordan et al. 2024).

    It takes all the matrices of one shape, so that their matmuls are batched. The step is scaled
    to the size of Adam's, so that one learning rate suits both (Liu et al. 2025).
    """
    directions = []
    for (_, m), grad in zip(states, grads, strict=True):
        momentum = MUON_MOMENTUM * read(m) + grad
        assign_locally(m, momentum)
        direction = grad + MUON_MOMENTUM * momentum
        directions.append(tf.cast(direction / tf.maximum(tf.norm(direction), 1e-7), dtype))
    steps = tf.unstack(_orthogonalized(tf.stack(directions)))
    size = ADAM_SIZE * math.sqrt(max(grads[0].shape))
    for (w, _), step, rate in zip(states, steps, rates, strict=True):
        assign_locally(w, read(w) * (1 - rate * decay) - rate * size * tf.cast(step, tf.float32))


def _orthogonalized(x: Tensor) -> Tensor:
    """Newton-Schulz iteration on a stack of matrices, by the smaller of their two Gram matrices."""
    _, rows, columns = x.shape
    tall = rows > columns
    identity = tf.eye(min(rows, columns), dtype=x.dtype)
    for a, b, c in NEWTON_SCHULZ:
        gram = tf.matmul(x, x, transpose_a=tall, transpose_b=not tall)
        factor = a * identity + b * gram + c * (gram @ gram)
        x = x @ factor if tall else factor @ x
    return x


def tf_variable(variable: Tensor) -> tf.Variable:
    """Return the TensorFlow variable behind a Keras one."""
    return variable if isinstance(variable, tf.Variable) else variable.value


def assign_locally(variable: tf.Variable, value: Tensor) -> Tensor:
    """Assign this replica's copy alone, with no exchange: all replicas have the same value."""
    return tf.raw_ops.AssignVariableOp(resource=variable.handle, value=value)


def read(variable: tf.Variable) -> Tensor:
    return tf.raw_ops.ReadVariableOp(resource=variable.handle, dtype=tf.float32)
