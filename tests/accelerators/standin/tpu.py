"""TensorFlow's own TPUStrategy, on two CPU devices. No resolver is made, and nothing is contacted.

Its variables are packed as on a TPU, and a step is traced as for one. The step cannot run, as the
TPU's ops have no CPU kernels.
"""

import collections
import types
import weakref

import numpy as np
import tensorflow as tf
from tensorflow.python.distribute import distribute_lib, tpu_strategy

CORES = 2


def standin_tpu():
    """Call this before TensorFlow makes its devices."""
    cpu = tf.config.list_physical_devices("CPU")[0]
    parts = [tf.config.LogicalDeviceConfiguration()] * (1 + CORES)
    tf.config.set_logical_device_configuration(cpu, parts)
    host, *cores = (f"/job:localhost/replica:0/task:0/device:CPU:{n}" for n in range(1 + CORES))

    strategy = object.__new__(tf.distribute.TPUStrategy)
    extended = object.__new__(tpu_strategy.TPUExtended)
    distribute_lib.StrategyExtendedV1.__init__(extended, strategy)
    counts = {"num_cores": CORES, "num_hosts": 1, "num_of_cores_per_host": CORES}
    extended._tpu_metadata = types.SimpleNamespace(**counts)
    extended._tpu_cluster_resolver = extended._device_assignment = None
    extended._tpu_function_cache = weakref.WeakKeyDictionary()
    extended._tpu_devices = np.array(cores, object)[:, None]
    extended._host_device = host
    extended._device_input_worker_devices = collections.OrderedDict({host: cores})
    extended._host_input_worker_devices = collections.OrderedDict({host: [host] * CORES})
    extended._logical_device_stack = [0]
    extended._require_static_shapes = extended._use_var_policy = True
    extended._use_spmd_for_xla_partitioning = extended._using_custom_device = False
    extended._enable_data_reorder = False
    extended.experimental_enable_get_next_as_optional = True
    extended.steps_per_run = 1
    distribute_lib.Strategy.__init__(strategy, extended)
    strategy._enable_packed_variable_in_eager_mode = True
    return strategy
