"""BERT's optimizer: global clipping, a linear learning rate schedule, and AdamW, LAMB or Muon."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from keras_bert_layers.backend import (
    LEGACY,
    ON_TENSORFLOW,
    Tensor,
    keras,
    outside_xla,
    register,
    static_shapes_required,
    tf,
)
from keras_bert_layers.errors import InputError, argument
from keras_bert_layers.fitting import updates
from keras_bert_layers.fitting.losses import sum_over_replicas
from keras_bert_layers.fitting.options import ALGORITHMS, BETA_2
from keras_bert_layers.fitting.updates import assign_locally, read, tf_variable
from keras_bert_layers.layers.base import Level, set_untracked

# Attributes that every Keras optimizer has, and that ours does not read.
UNSUPPORTED = {
    "clipnorm",
    "clipvalue",
    "global_clipnorm",
    "gradient_accumulation_steps",
    "loss_scale_factor",
    "use_ema",
    "weight_decay",
}


def optimizer(
    learning_rate: float,
    steps: int | None = None,
    *,
    warmup: float = 0.1,
    hold: float = 0.0,
    weight_decay: float = 0.01,
    clip_norm: float | None = 1.0,
    algorithm: str = "adamw",
    layer_decay: float = 1.0,
    beta_2: float = BETA_2,
) -> keras.optimizers.Optimizer:
    """BERT's recipe: AdamW, global clipping, linear warm-up, then linear decay.

    Args:
        learning_rate: the peak. Once training has begun, the optimizer's `learning_rate` is the
            rate in use. If a callback sets it, the schedule goes on from that value.
        steps: the batches in the whole run, past which training is refused. By default a task
            model's `fit` supplies its own. A model or a loop of your own must give them.
        warmup: the share of the steps over which the learning rate rises.
        hold: the share for which it then stays at its peak, before it falls to zero.
        weight_decay: applies to matrices, and not to biases or norms.
        clip_norm: the limit on the norm of the whole gradient, summed over replicas; or None.
        algorithm: "adamw"; "lamb", for batches of thousands; or "muon", which learns faster from
            scratch. Muon trains the blocks' matrices, and AdamW all else at the same rate.
        layer_decay: the share of the learning rate that the last block gets. Each block below gets
            that share again, and then the embeddings. Heads get the whole learning rate.
        beta_2: how much of its mean squared gradient AdamW or LAMB keeps in each step.

    Returns:
        A Keras optimizer, with loss scaling when the global policy is `mixed_float16`.

    Example:
        >>> model = kbl.Classifier(encoder, ["bad", "good"])
        >>> train = kbl.dataset(model, text=["Cold tea.", "Fine tea."], labels=["bad", "good"])
        >>> model.compile(kbl.optimizer(3e-4))
        >>> sorted(model.fit(train, epochs=3, verbose=0).history)
        ['accuracy', 'loss']
    """
    if not ON_TENSORFLOW:
        raise InputError("kbl.optimizer needs the TensorFlow backend; use keras.optimizers.AdamW.")
    if algorithm not in ALGORITHMS:
        raise InputError(f"algorithm must be one of {ALGORITHMS}, not {algorithm!r}.")
    if (steps is not None and steps < 1) or not 0 <= warmup <= 1:
        raise InputError(f"steps must be positive and warmup a fraction, not {steps} and {warmup}.")
    if not 0 <= hold <= 1 - warmup + 1e-9:
        raise InputError(
            f"{argument('hold')} must be from 0 to {1 - warmup:g}, which is the share of the steps "
            f"that {argument('warmup')} leaves, not {hold}."
        )
    if not 0 <= beta_2 < 1:
        raise InputError(f"{argument('beta_2')} must be at least 0 and below 1, not {beta_2}.")
    if not 0 < layer_decay <= 1:
        raise InputError(
            f"{argument('layer_decay')} must be above 0 and at most 1, not {layer_decay}."
        )
    inner = BertOptimizer(
        learning_rate,
        steps=int(steps or 0),
        warmup=warmup,
        matrix_decay=weight_decay,
        clip_norm=clip_norm,
        algorithm=algorithm,
        layer_decay=layer_decay,
        hold=hold,
        beta_2=beta_2,
    )
    if keras.mixed_precision.global_policy().name != "mixed_float16":
        return inner
    if LEGACY:
        return keras.mixed_precision.LossScaleOptimizer(inner)
    return LossScaled(inner)


class _MuonUpdate(NamedTuple):
    """One matrix's update, which waits to be batched with those of the same shape."""

    state: list[Tensor]
    grad: Tensor
    rate: Tensor


@register
class BertOptimizer(keras.optimizers.Optimizer):
    """Sums gradients over replicas before clipping them, which Keras 3 does the other way round.

    Every replica then applies the same update to its own copy of the variables. tf-keras has no
    public way for a subclass to set its rate or to say that it is built, so this uses the private
    attributes that its own optimizers do.

    The schedule covers `steps` updates from number `start` on. With no `steps`, it is `fitted` to
    each call of `fit`.
    """

    learning_rate: Tensor

    def __init__(
        self,
        learning_rate: float,
        steps: int,
        warmup: float,
        matrix_decay: float,
        clip_norm: float | None,
        algorithm: str,
        name: str = "bert_optimizer",
        start: int = 0,
        fitted: bool = False,
        layer_decay: float = 1.0,
        hold: float = 0.0,
        beta_2: float = BETA_2,
    ) -> None:
        if LEGACY:
            super().__init__(name=name, jit_compile=False)
            self._learning_rate = self._build_learning_rate(float(learning_rate))
        else:
            super().__init__(learning_rate=float(learning_rate), name=name)
        self.steps = steps
        self.warmup = warmup
        self.hold = hold
        self.start = start
        self.fitted = fitted or not steps
        self.matrix_decay = matrix_decay
        self.clip_norm = clip_norm
        self.algorithm = algorithm
        self.layer_decay = layer_decay
        self.beta_2 = beta_2
        self.moments: list[Tensor] = []
        set_untracked(self, peak=tf.Variable(float(learning_rate), trainable=False))
        self.xla = False  # whether to compile the update
        self.summed = False  # whether gradients arrive already summed over replicas

    def __setattr__(self, name: str, value: object) -> None:
        if name in UNSUPPORTED and value:
            raise InputError(
                f"kbl.optimizer would ignore {name}. Its own options are clip_norm and "
                "weight_decay, and `compile` has accumulate; or use keras.optimizers.AdamW."
            )
        super().__setattr__(name, value)

    def build(self, variables: Sequence[Tensor]) -> None:
        if self.moments:
            return
        if self.algorithm == "muon" and not any(map(self._takes_muon, variables)):
            raise InputError(
                "Muon is for the matrices of blocks, and no EncoderBlock's are trained. Use adamw."
            )
        super().build(variables)
        set_untracked(self, _places={})
        for variable in variables:
            names = ["m"] if self._takes_muon(variable) else ["m", "v"]
            first = len(self.moments)
            self.moments.extend(self.add_variable_from_reference(variable, name) for name in names)
            self._places[id(variable)] = range(first, len(self.moments))
        self._built = True

    def _takes_muon(self, variable: Tensor) -> bool:
        in_block = getattr(variable, "level", Level()).block_dtype is not None
        return self.algorithm == "muon" and in_block and len(variable.shape) == 2

    def moments_of(self, variable: Tensor) -> list[Tensor]:
        """Return the running means of a variable's gradient and its square, unless it is frozen.

        Muon keeps only the first.
        """
        return [self.moments[at] for at in self._places.get(id(variable), ())]

    def plan(self, per_epoch: int | None, epochs: int, done: int) -> bool:
        """Prepare for a `fit` of `epochs`, some of them `done`. True if the schedule changed."""
        taken = int(self.iterations.numpy())
        if per_epoch is None:
            if self.fitted:
                raise InputError(
                    "This data does not say how many batches it has. Give steps_per_epoch to fit, "
                    "or steps to kbl.optimizer."
                )
            return False
        end = taken + per_epoch * (epochs - done)
        over = end - self.start - self.steps
        if epochs <= done or over == 0 or (over < 0 and not self.fitted):
            return False
        if not self.fitted and over > min(epochs, self.steps):  # more than a short batch an epoch
            raise InputError(
                f"kbl.optimizer was made for {self.steps} steps, and this fit would end at step "
                f"{end}, with a rate of zero for the rest. Leave out steps, and fit supplies them."
            )
        if self.fitted and (self.steps or taken != per_epoch * done):
            last = self.peak.numpy() * self.share_at(taken - 1).numpy()
            if math.isclose(self.learning_rate.numpy(), last, rel_tol=1e-4):  # nobody has set it
                self.learning_rate = float(self.peak.numpy())
            self.start = taken
        self.steps = end - self.start
        return True

    def share_at(self, step: Tensor) -> Tensor:
        """Return a step's learning rate as a share of the peak. Before step 0 that is 1."""
        step = tf.cast(step - self.start, tf.float32)
        warm, held = turning_points(self.steps, self.warmup, self.hold)
        rising = (step + 1) / max(warm, 1)
        falling = (self.steps - step) / max(self.steps - held, 1)
        return tf.where(step < 0, 1.0, tf.clip_by_value(tf.minimum(rising, falling), 0, 1))

    def _advance_rate(self, step: Tensor) -> Tensor:
        """Put this step's rate in `learning_rate`, where Keras's callbacks read and change it."""
        variable = tf_variable(self.learning_rate)
        peak = read(self.peak)
        found = read(variable)
        share = self.share_at(step - 1)
        # It holds the peak after a resumed run's restart, or in a file of an earlier release.
        untouched = (tf.abs(found - peak * share) <= 1e-4 * found) | (found == peak) | (share == 0)
        # Otherwise a callback has set it, and the schedule goes on from the peak that it implies.
        implied = tf.math.divide_no_nan(found, share)
        rising = step - self.start <= round(self.warmup * self.steps)
        capped = tf.minimum(implied, tf.maximum(peak, found))  # never to more than was asked for
        peak = tf.where(untouched, peak, tf.where(rising, capped, implied))
        assign_locally(self.peak, peak)
        rate = peak * self.share_at(step)
        assign_locally(variable, rate)
        return rate

    def finalize_variable_values(self, var_list: Sequence[Tensor]) -> None:
        """Keras calls this at the end of each `fit`, whose steps may have had no assertion."""
        if self.iterations.numpy() > self._last_allowed:
            raise InputError(self._overrun_message)

    @property
    def _last_allowed(self) -> int:
        """The step at which training is refused. It allows a tenth more, for a user's rounding."""
        return self.start + self.steps + math.ceil(self.steps / 10)

    @property
    def _overrun_message(self) -> str:
        return (
            f"kbl.optimizer was made for {self.steps} steps, after which its rate is zero. "
            "Give it steps=epochs * len(batches)."
        )

    def apply(self, grads: Sequence[Tensor], trainable_variables: Sequence[Tensor]) -> None:
        self.apply_gradients(zip(grads, trainable_variables, strict=True))

    def apply_gradients(
        self,
        grads_and_vars: Iterable[tuple[Tensor, Tensor]],
        skip_gradients_aggregation: bool = False,
        **kwargs: object,
    ) -> Tensor:
        pairs = list(grads_and_vars)
        if not self.steps:
            raise InputError(
                "Only a task model's fit can tell kbl.optimizer how long training is. Give it "
                "steps=epochs * len(batches)."
            )
        with tf.init_scope():
            self.build([variable for _, variable in pairs])
        if not all(self.moments_of(variable) for _, variable in pairs):
            raise InputError(
                "This optimizer was built for other weights, as happens after unfreezing some. "
                "Compile with a new kbl.optimizer, whose schedule then starts afresh."
            )
        variables = [variable for grad, variable in pairs if grad is not None]
        grads = [tf.convert_to_tensor(grad) for grad, _ in pairs if grad is not None]
        if not (skip_gradients_aggregation or self.summed):
            grads = sum_over_replicas(grads)

        def update(grads: Sequence[Tensor]) -> None:
            self._update(variables, grads)

        if self.xla and not static_shapes_required():
            update = tf.function(update, jit_compile=True, autograph=False)
        step = tf_variable(self.iterations)
        with outside_xla() as possible:  # compiled code drops assertions
            if possible:
                tf.Assert(tf.convert_to_tensor(step) < self._last_allowed, [self._overrun_message])
        update(grads)
        return assign_locally(step, step + 1)

    def _update(self, variables: Sequence[Tensor], grads: Sequence[Tensor]) -> None:
        shrink = tf.constant(1.0)
        if self.clip_norm:
            shrink = self.clip_norm / tf.maximum(tf.linalg.global_norm(grads), self.clip_norm)

        step = tf.convert_to_tensor(tf_variable(self.iterations))
        rate = self._advance_rate(step)
        powers = [beta ** tf.cast(step + 1, tf.float32) for beta in (updates.BETA_1, self.beta_2)]
        rule = updates.lamb if self.algorithm == "lamb" else updates.adamw
        shares = rate_shares(variables, self.layer_decay)
        adam = updates.Adam(self.beta_2, *powers)
        for_muon: dict[tuple[str, tuple[int, ...]], list[_MuonUpdate]] = {}
        for grad, variable, share in zip(grads, variables, shares, strict=True):
            decay = self.matrix_decay if len(variable.shape) > 1 else 0.0
            state = [tf_variable(part) for part in (variable, *self.moments_of(variable))]
            own_rate = rate if share == 1 else rate * share
            if self._takes_muon(variable):  # whose matmuls are sound in bfloat16, not float16
                dtype = "bfloat16" if variable.level.block_dtype == "bfloat16" else "float32"
                alike = for_muon.setdefault((dtype, tuple(variable.shape)), [])
                alike.append(_MuonUpdate(state, grad * shrink, own_rate))
                continue
            # Otherwise the decayed weights are computed first, and held through the whole step.
            with tf.control_dependencies([grad]):
                updates.clipped(rule, state, grad, shrink, own_rate, decay, adam)

        for (dtype, _), alike in for_muon.items():
            states = [update.state for update in alike]
            clipped = [update.grad for update in alike]
            rates = [update.rate for update in alike]
            with tf.control_dependencies(clipped):
                updates.muon(states, clipped, rates, self.matrix_decay, dtype)
        for variable in variables:
            if variable.constraint is not None:
                assign_locally(tf_variable(variable), variable.constraint(tf_variable(variable)))

    def get_config(self) -> dict[str, object]:
        names = ["steps", "warmup", "matrix_decay", "clip_norm", "algorithm", "name"]
        if self.fitted:
            names += ["start", "fitted"]
        usual = {"layer_decay": 1, "hold": 0, "beta_2": BETA_2}
        names += [name for name, value in usual.items() if getattr(self, name) != value]
        peak = self.peak if self.iterations.numpy() else self.learning_rate
        settings = {name: getattr(self, name) for name in names}
        return {"learning_rate": float(peak.numpy())} | settings


def turning_points(steps: int, warmup: float, hold: float) -> tuple[int, int]:
    """Return the steps done when the learning rate stops rising, and when it starts to fall."""
    return round(warmup * steps), round((warmup + hold) * steps)


def rate_shares(variables: Sequence[Tensor], layer_decay: float) -> list[float]:
    """Return each variable's share of the learning rate, by how far below the heads it lies."""
    levels = [getattr(variable, "level", None) for variable in variables]
    if layer_decay != 1 and not any(levels):
        raise InputError(
            f"{argument('layer_decay')} has no use, as no block or embedding is trained."
        )
    downwards = reversed(dict.fromkeys(level for level in levels if level))
    depths = {level: level.depth or n for n, level in enumerate(downwards, 1)}
    return [layer_decay ** depths.get(level, 0) for level in levels]


def _unwrapped(optimizer: keras.optimizers.Optimizer) -> keras.optimizers.Optimizer:
    """Return the optimizer inside a `LossScaleOptimizer`, or any other as it is."""
    return getattr(optimizer, "inner_optimizer", optimizer)


def plan_fit(
    optimizer: keras.optimizers.Optimizer | None, per_epoch: int | None, epochs: int, done: int
) -> bool:
    """Tell our optimizer how long a `fit` is. True if the step must then be traced again."""
    inner = _unwrapped(optimizer)
    return isinstance(inner, BertOptimizer) and inner.plan(per_epoch, epochs, done)


def compile_update(optimizer: keras.optimizers.Optimizer, xla: bool) -> None:
    """Tell our optimizer whether XLA is to compile its update."""
    inner = _unwrapped(optimizer)
    if isinstance(inner, BertOptimizer):
        inner.xla = xla


def build_slots(optimizer: keras.optimizers.Optimizer, variables: Sequence[Tensor]) -> None:
    """Create an optimizer's variables now, so that saved ones can be loaded."""
    if not LEGACY and not optimizer.built:
        optimizer.build(variables)
    elif LEGACY and hasattr(_unwrapped(optimizer), "build"):  # the oldest kind has no such step
        _unwrapped(optimizer).build(variables)


def state_of(outer: keras.optimizers.Optimizer, weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Name some weights and the optimizer's state, in a way that no Keras version changes.

    tf-keras shows its loss scale only as a value, so the variable comes from a private attribute.
    """
    inner = _unwrapped(outer)
    state = {"updates": inner.iterations}
    for name, weight in weights.items():
        variables = weight, *inner.moments_of(weight)
        state |= zip((f"weight/{name}", f"m/{name}", f"v/{name}"), variables, strict=False)
    if outer is inner:
        return state
    if LEGACY:
        state["loss_scale"] = outer._loss_scale.current_loss_scale
        state["loss_scale_age"] = outer.dynamic_counter
    else:
        state["loss_scale"] = outer.dynamic_scale
        state["loss_scale_age"] = outer.step_counter
    return state


if not LEGACY:

    @register
    class LossScaled(keras.optimizers.LossScaleOptimizer):
        """Sums gradients first, as Keras 3 checks only the first replica's for overflow."""

        def __init__(self, inner_optimizer: BertOptimizer, **kwargs: object) -> None:
            super().__init__(inner_optimizer, **kwargs)
            inner_optimizer.summed = True

        def apply(
            self, grads: Sequence[Tensor], trainable_variables: Sequence[Tensor] | None = None
        ) -> None:
            dense = {i: tf.convert_to_tensor(g) for i, g in enumerate(grads) if g is not None}
            summed = sum_over_replicas(dense)
            super().apply([summed.get(i) for i in range(len(grads))], trainable_variables)
