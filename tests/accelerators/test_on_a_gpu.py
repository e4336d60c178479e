"""What only a real GPU can show. `make test-gpu` runs these, and other runs hide the GPU."""

import numpy as np
import pytest
import tensorflow as tf

import keras_bert_layers as kbl
from keras_bert_layers.devices import cudnn
from keras_bert_layers.devices.hardware import device_of, memory_of
from tests.accelerators.test_compiled import AROUND_THE_CALL, update_error

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(
        not device_of(kbl.strategy("one")).has_cudnn_attention, reason="needs Ampere or later"
    ),
]


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
@pytest.mark.parametrize("with_bias", [False, True])
@pytest.mark.parametrize("length", [56, 512])
def test_cudnn_agrees_with_the_plain_kernel(length, with_bias, dtype):
    assert cudnn.works(length, 64, with_bias, dtype)


@pytest.mark.parametrize("case", AROUND_THE_CALL)
def test_a_fused_step_has_float32s_update(case):
    assert update_error(*AROUND_THE_CALL[case]) < 1.5


def test_the_devices_memory_is_what_tensorflow_can_fill():
    memory = memory_of(kbl.strategy("one"))
    assert np.isfinite(tf.reduce_max(tf.zeros(int(memory / 16))))
    with pytest.raises(tf.errors.ResourceExhaustedError):
        tf.zeros(int(memory / 2))
