"""What a run computes on, in words; and why a GPU that is there is not used."""

from __future__ import annotations

import logging
import os
from collections import Counter
from functools import cache
from pathlib import Path

from keras_bert_layers.backend import tf

log = logging.getLogger(__name__)

NVIDIA, DISPLAY = "0x10de", "0x03"  # a PCI vendor, and a class of device


def describe(strategy: tf.distribute.Strategy) -> str:
    """Such as "2 x NVIDIA H100 on each of 4 workers"."""
    if strategy is not tf.distribute.get_strategy():
        names = strategy.extended.worker_devices
    else:
        names = ["/GPU:0" if tf.config.get_visible_devices("GPU") else "/CPU:0"]
    kinds = Counter(_kind(tf.DeviceSpec.from_string(name)) for name in names)
    here = " and ".join(f"{count} x {kind}" for kind, count in kinds.items())
    workers = strategy.num_replicas_in_sync // len(names)
    return f"{here} on each of {workers} workers" if workers > 1 else here


def describe_precision(name: str) -> str:
    """From Ampere on, NVIDIA's GPUs multiply float32 with a mantissa of ten bits by default."""
    details = map(tf.config.experimental.get_device_details, tf.config.get_visible_devices("GPU"))
    able = any(gpu.get("compute_capability", (0,))[0] >= 8 for gpu in details)
    allowed = os.environ.get("NVIDIA_TF32_OVERRIDE") != "0"
    allowed &= tf.config.experimental.tensor_float_32_execution_enabled()
    if name == "float32" and able and allowed:
        return "float32 with TensorFloat-32 products (NVIDIA_TF32_OVERRIDE=0 makes them exact)"
    return name


def is_tpu(strategy: tf.distribute.Strategy) -> bool:
    return isinstance(strategy, tf.distribute.TPUStrategy)


def _kind(device: tf.DeviceSpec) -> str:
    if device.device_type != "GPU":
        return device.device_type
    gpu = tf.config.get_visible_devices("GPU")[device.device_index]
    return tf.config.experimental.get_device_details(gpu).get("device_name", "GPU")


@cache
def warn_of_unusable_gpu() -> None:
    hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    if not (hidden or tf.config.list_physical_devices("GPU")) and (cure := gpu_cure(Path("/"))):
        log.warning("This machine has an NVIDIA GPU that TensorFlow cannot use. %s", cure)


def gpu_cure(root: Path) -> str | None:
    """For a TensorFlow that found no GPU: what to do, if the system under `root` shows one."""
    on_bus = any(
        (card / "vendor").read_text().startswith(NVIDIA)
        and (card / "class").read_text().startswith(DISPLAY)
        for card in root.glob("sys/bus/pci/devices/*")
    )
    in_wsl = (root / "usr/lib/wsl/lib/libcuda.so").exists()
    reachable = in_wsl or (root / "dev/nvidiactl").exists()
    if not reachable and (root / "proc/driver/nvidia").exists():
        return "Its device files are missing: start the container with --gpus all."
    if not reachable:
        return "Install NVIDIA's driver, so that nvidia-smi runs." if on_bus else None
    install = 'In your clone of keras-bert-layers, run: pip install ".[cuda]"'
    if not tf.test.is_built_with_cuda():
        return f"This build has no CUDA, so uninstall it. {install}"
    return f"CUDA's libraries did not load; TF_CPP_MIN_LOG_LEVEL=0 shows why. {install}"
