"""Choosing a `tf.distribute` strategy that `model.fit` works under."""

import logging
from collections.abc import Callable
from functools import cache

import tensorflow as tf

from keras_bert_layers.backend import LEGACY, Tensor
from keras_bert_layers.devices.hardware import warn_of_unusable_gpu
from keras_bert_layers.errors import InputError, needing_extra
from keras_bert_layers.fitting.options import check_strategy
from keras_bert_layers.fitting.workers import cluster_size

log = logging.getLogger(__name__)


def strategy(name: str = "auto") -> tf.distribute.Strategy:
    """A `tf.distribute` strategy that `model.fit` works under. Call it before TensorFlow runs.

    Args:
        name: "one" for the default device. "mirrored" for all GPUs; "mirrored:N" takes N of them,
            or without GPUs cuts the CPU into N. "multi-worker" for the cluster in TF_CONFIG.
            "tpu:NAME" for that TPU, or "tpu:local" on a TPU VM. "auto" is "multi-worker" if
            TF_CONFIG has a cluster, "mirrored" with several GPUs, and else "one"; never a TPU.

    Returns:
        The strategy, which is the same object for the same devices. Build and compile the model
        under its `scope()`.

    Example:
        >>> with kbl.strategy("one").scope():
        ...     model = kbl.Classifier(kbl.load("google/bert_uncased_L-2_H-128_A-2").encoder, 2)
        ...     model.compile(kbl.optimizer(3e-4, steps=100))
    """
    check_strategy(name)
    if name.partition(":")[0] != "tpu":
        warn_of_unusable_gpu()
    gpus = tf.config.get_visible_devices("GPU")
    if name == "auto":
        name = _automatic(len(gpus))
    kind, _, detail = name.partition(":")
    if name == "one":
        return tf.distribute.get_strategy()
    if kind == "mirrored":
        if not gpus:
            log.warning("TensorFlow has no GPU, so the strategy %s runs on the CPU.", name)
        device_type = "GPU" if gpus else "CPU"
        return _mirror(*_devices(device_type, int(detail or 0)))
    if name == "multi-worker":
        if not cluster_size():
            raise InputError("The multi-worker strategy needs a cluster in TF_CONFIG.")
        return _join_cluster(bool(gpus))
    return _connect_to_tpu(detail)


def _automatic(gpus: int) -> str:
    if cluster_size() > 1:
        return "multi-worker"
    if gpus > 1:
        return "mirrored"
    return "one"


# Each of these is made once. A second of the same kind breaks training on several GPUs, and on a
# TPU wipes the variables.
@cache
def _mirror(*devices: str) -> tf.distribute.Strategy:
    return MirroredStrategy(devices)


@cache
def _connect_to_tpu(name: str) -> tf.distribute.Strategy:
    if name != "local" and not name.startswith("grpc://"):
        with needing_extra("cloud_tpu_client", "tpu"):  # by which TensorFlow looks a name up
            import cloud_tpu_client  # noqa: F401
    try:
        resolver = tf.distribute.cluster_resolver.TPUClusterResolver(tpu=name)
        tf.config.experimental_connect_to_cluster(resolver)
        tf.tpu.experimental.initialize_tpu_system(resolver)
    except (OSError, RuntimeError, ValueError, tf.errors.OpError) as error:
        raise InputError(f"Cannot use the TPU {name!r}: {error}") from error
    return tf.distribute.TPUStrategy(resolver)


@cache
def _join_cluster(on_gpus: bool) -> tf.distribute.Strategy:
    """Unless it is asked for NCCL, TensorFlow sends gradients round a gRPC ring."""
    kinds = tf.distribute.experimental.CommunicationImplementation
    implementation = kinds.AUTO
    transport = "gRPC"
    if on_gpus:
        implementation = kinds.NCCL
        transport = "NCCL"
    options = tf.distribute.experimental.CommunicationOptions(implementation=implementation)
    log.info("Joining %d workers, by %s.", cluster_size(), transport)
    try:
        return MultiWorkerMirroredStrategy(communication_options=options)
    except (ValueError, tf.errors.OpError) as error:
        raise InputError(f"Cannot join the cluster in TF_CONFIG: {error}") from error


class _KerasReduce:
    """Accepts two calls of `reduce` that Keras 3's `fit` makes and the stock strategies reject."""

    experimental_local_results: Callable[[Tensor], tuple[Tensor, ...]]

    def reduce(self, reduce_op: str, value: Tensor, axis: int | None = None) -> Tensor:
        if not LEGACY and tf.nest.is_nested(value):
            # It averages a whole batch over replicas only to learn the shapes, which may differ.
            return tf.nest.map_structure(lambda v: self.experimental_local_results(v)[0], value)
        if axis == 0 and self.experimental_local_results(value)[0].shape.rank == 0:
            axis = None  # it reduces scalar logs along an axis that they lack
        return super().reduce(reduce_op, value, axis)  # type: ignore[misc]


# These keep the stock names, by which TensorFlow and Keras recognise a strategy.
class MirroredStrategy(_KerasReduce, tf.distribute.MirroredStrategy):
    pass


class MultiWorkerMirroredStrategy(_KerasReduce, tf.distribute.MultiWorkerMirroredStrategy):
    pass


def _devices(kind: str, count: int) -> list[str]:
    """Name `count` devices, or with 0 all of them. The CPU is cut into as many as are needed."""
    cpu = tf.config.list_physical_devices("CPU")[0]
    if kind == "CPU" and count > len(tf.config.get_logical_device_configuration(cpu) or [cpu]):
        try:
            parts = [tf.config.LogicalDeviceConfiguration()] * count
            tf.config.set_logical_device_configuration(cpu, parts)
        except RuntimeError as error:
            raise InputError(
                "Call kbl.strategy before anything else runs on TensorFlow."
            ) from error
    devices = [device.name for device in tf.config.list_logical_devices(kind)]
    if count > len(devices):
        raise InputError(f"{count} {kind}s were asked for, but there are {len(devices)}.")
    return devices[: count or None]
