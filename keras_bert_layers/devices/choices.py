"""How a run should compute on the device that is there: precision, XLA, remat, and launches.

The times here are estimates from BERT-base on an H100. On a slower GPU compiling saves more, so
they err on the side of not compiling.
"""

from __future__ import annotations

from dataclasses import dataclass

from keras_bert_layers.devices.hardware import Device

SECONDS_PER_BLOCK = 2.2e-3  # the least that the host takes to launch an uncompiled block's ops
SECONDS_PER_MULTIPLY = {"CPU": 6e-11, "GPU": 1e-13, "TPU": 1e-13}  # for each token and weight
COMPILED_SHARE = {"float32": 0.75, "half": 0.25}  # of an uncompiled step's time
SHORT_STEP = 0.015  # seconds. Up to here, a launch's own cost shows
STEPS_PER_LAUNCH = 16
USABLE_MEMORY = 0.7  # the rest is for the framework, for fragmentation, and for our estimate
BYTES_PER_WEIGHT = 16  # itself, its gradient and two moments


@dataclass(frozen=True)
class Work:
    """A run, as one replica sees it."""

    blocks: int
    hidden_size: int
    intermediate_size: int
    tokens: float  # real ones, in a step
    steps: int

    @property
    def block_weights(self) -> int:
        return self.blocks * self.hidden_size * (4 * self.hidden_size + 2 * self.intermediate_size)

    @property
    def compile_seconds(self) -> float:
        return 4 + 1.6 * self.blocks

    def token_seconds(self, device: Device) -> float:
        return self.block_weights * SECONDS_PER_MULTIPLY[device.kind]

    def step_seconds(self, device: Device) -> float:
        """Estimate the time of a step without XLA."""
        return max(self.tokens * self.token_seconds(device), self.blocks * SECONDS_PER_BLOCK)


def compiled_share(precision: str) -> float:
    """Return a compiled step's time, as a share of an uncompiled one's."""
    if precision == "float32":
        return COMPILED_SHARE["float32"]
    return COMPILED_SHARE["half"]


def repays_compiling(device: Device, work: Work, precision: str) -> bool:
    saved = work.steps * work.step_seconds(device) * (1 - compiled_share(precision))
    return device.kind == "GPU" and saved > work.compile_seconds


def precision_and_xla(
    device: Device, work: Work, precision: str, xla: bool | None
) -> tuple[str, bool]:
    """Settle a precision of "auto" and an `xla` of None. Without XLA, half precision is slower."""
    if device.kind == "TPU":
        xla = True
    fastest = precision
    if precision == "auto":
        fastest = "mixed_bfloat16" if device.has_bfloat16 else "float32"
    if xla is None:
        xla = repays_compiling(device, work, fastest)
    if precision == "auto" and not xla:
        return "float32", xla
    return fastest, xla


def tokens_per_compilation(device: Device, work: Work, precision: str) -> float:
    """Estimate the tokens that could be trained on in the time that one more shape compiles."""
    return work.compile_seconds / (work.token_seconds(device) * compiled_share(precision))


def steps_per_launch(device: Device, work: Work, precision: str) -> int:
    short = work.step_seconds(device) * compiled_share(precision) < SHORT_STEP
    return STEPS_PER_LAUNCH if short else 1


def activation_bytes(work: Work, tokens: float, precision: str, xla: bool) -> float:
    """Estimate the memory that a pass over so many tokens keeps for its gradient."""
    values = tokens * work.blocks * (24 * work.hidden_size + 6 * work.intermediate_size)
    if xla:  # which fuses about half of them away
        values /= 2
    bytes_per_value = 4 if precision == "float32" else 2
    return values * bytes_per_value


def free_bytes(memory: float, weights: int) -> float:
    """Estimate the memory that a model with so many weights leaves for its activations."""
    return USABLE_MEMORY * memory - BYTES_PER_WEIGHT * weights
