"""Which devices a run computes on, and why TensorFlow cannot use a GPU that is there."""

from __future__ import annotations

import logging
import os
from collections import Counter
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from keras_bert_layers.backend import tf

log = logging.getLogger(__name__)

NVIDIA = "0x10de"  # a PCI vendor
DISPLAY = "0x03"  # a class of PCI device
AMPERE = (8, 0)
CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")
TPU_MEMORY = 16e9  # of the smallest chips. TensorFlow does not say


@dataclass(frozen=True)
class Device:
    """What one replica computes on."""

    kind: str  # "CPU", "GPU" or "TPU"
    capability: tuple[int, int] = (0, 0)  # of an NVIDIA GPU

    @property
    def has_bfloat16(self) -> bool:
        return self.kind == "TPU" or self.capability >= AMPERE

    @property
    def has_cudnn_attention(self) -> bool:
        return self.capability >= AMPERE


def device_of(strategy: tf.distribute.Strategy) -> Device:
    """Return a strategy's kind of device. Of several GPUs that differ, that is the oldest."""
    if is_tpu(strategy):
        return Device("TPU")
    specs = _device_specs(strategy)
    if specs[0].device_type != "GPU":
        return Device("CPU")
    return Device("GPU", min(_details(x).get("compute_capability", (0, 0)) for x in specs))


def device_holding(variable: tf.Variable) -> Device:
    """Return the device that a model with this weight runs on: its GPU, or else the host."""
    spec = tf.DeviceSpec.from_string(variable.device)
    if spec.device_type != "GPU":
        return Device("CPU")
    return Device("GPU", _details(spec).get("compute_capability", (0, 0)))


def memory_of(strategy: tf.distribute.Strategy) -> float:
    """Return the bytes that one replica can use."""
    kind = device_of(strategy).kind
    if kind == "TPU":
        return TPU_MEMORY
    if kind == "CPU":
        return _host_memory() / len(_device_specs(strategy))
    with tf.compat.v1.Session(graph=tf.Graph()) as session:  # nothing newer gives the limit
        return min(x.memory_limit_bytes for x in session.list_devices() if x.device_type == "GPU")


def _host_memory() -> int:
    """Return the machine's memory in bytes, or a container's limit if that is lower."""
    physical = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    if not CONTAINER_LIMIT.exists():
        return physical
    limit = CONTAINER_LIMIT.read_text().strip()
    if limit == "max":
        return physical
    return min(physical, int(limit))


def _device_specs(strategy: tf.distribute.Strategy) -> list[tf.DeviceSpec]:
    """List the devices of this process."""
    if not is_default(strategy):
        names = strategy.extended.worker_devices
    elif tf.config.get_visible_devices("GPU"):
        names = ["/GPU:0"]
    else:
        names = ["/CPU:0"]
    return [tf.DeviceSpec.from_string(name) for name in names]


def describe(strategy: tf.distribute.Strategy) -> str:
    """Describe the devices, as in "2 x NVIDIA H100 on each of 4 workers"."""
    kinds = Counter(map(_kind, _device_specs(strategy)))
    here = " and ".join(f"{count} x {kind}" for kind, count in kinds.items())
    workers = strategy.num_replicas_in_sync // kinds.total()
    if workers > 1:
        return f"{here} on each of {workers} workers"
    return here


def describe_precision(name: str) -> str:
    """Name a precision, and say if the GPU rounds float32, as from Ampere on it does by default."""
    details = map(tf.config.experimental.get_device_details, tf.config.get_visible_devices("GPU"))
    able = any(gpu.get("compute_capability", (0, 0)) >= AMPERE for gpu in details)
    allowed = os.environ.get("NVIDIA_TF32_OVERRIDE") != "0"
    allowed &= tf.config.experimental.tensor_float_32_execution_enabled()
    if name == "float32" and able and allowed:
        return "float32 with TensorFloat-32 products (NVIDIA_TF32_OVERRIDE=0 makes them exact)"
    return name


def is_default(strategy: tf.distribute.Strategy) -> bool:
    """Whether this is TensorFlow's default strategy, which distributes nothing."""
    return strategy is tf.distribute.get_strategy() and not tf.distribute.has_strategy()


def is_tpu(strategy: tf.distribute.Strategy) -> bool:
    return isinstance(strategy, tf.distribute.TPUStrategy)


def _kind(device: tf.DeviceSpec) -> str:
    if device.device_type != "GPU":
        return device.device_type
    return _details(device).get("device_name", "GPU")


def _details(device: tf.DeviceSpec) -> dict[str, Any]:
    gpus = tf.config.get_visible_devices("GPU")
    # A GPU that is cut into several logical ones has more numbers than there are GPUs.
    return tf.config.experimental.get_device_details(gpus[min(device.device_index, len(gpus) - 1)])


@cache
def warn_of_unusable_gpu() -> None:
    hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    if hidden or tf.config.list_physical_devices("GPU"):
        return
    cure = gpu_cure(Path("/"))
    if cure:
        log.warning("This machine has an NVIDIA GPU that TensorFlow cannot use. %s", cure)


def gpu_cure(root: Path) -> str | None:
    """Say how to make TensorFlow find a GPU, if the system under `root` shows one."""
    on_bus = any(
        (card / "vendor").read_text().startswith(NVIDIA)
        and (card / "class").read_text().startswith(DISPLAY)
        for card in root.glob("sys/bus/pci/devices/*")
    )
    in_wsl = (root / "usr/lib/wsl/lib/libcuda.so").exists()
    reachable = in_wsl or (root / "dev/nvidiactl").exists()
    if not reachable and (root / "proc/driver/nvidia").exists():
        return "Its device files are missing: start the container with --gpus all."
    if not reachable and on_bus:
        return "Install NVIDIA's driver, so that nvidia-smi runs."
    if not reachable:
        return None
    install = 'In your clone of keras-bert-layers, run: pip install ".[cuda]"'
    if not tf.test.is_built_with_cuda():
        return f"This build has no CUDA, so uninstall it. {install}"
    return f"CUDA's libraries did not load; TF_CPP_MIN_LOG_LEVEL=0 shows why. {install}"
