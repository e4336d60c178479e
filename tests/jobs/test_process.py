"""A job leaves the process, and the models that it is given, as it found them."""

import random
from unittest import mock

import keras as keras3
import numpy as np
import pytest

import keras_bert_layers as kbl
from keras_bert_layers.backend import keras, tf
from keras_bert_layers.jobs.training import Training
from tests.helpers import small_encoder

QUESTIONS = {"question": ["who left"], "context": ["a left oslo"]}
JOBS = {
    "finetune": lambda model, out: kbl.finetune(
        "classify", model, {"text": ["good tea", "bad tea"], "label": ["a", "b"]}, out
    ),
    "pretrain": lambda model, out: kbl.pretrain(["good tea"], out, model=model, nsp=False, steps=1),
    "distill": lambda model, out: kbl.distill(
        model, QUESTIONS, out, dev=QUESTIONS, layers=1, allow_no_answer=True
    ),
}


def seed_both_kerases(seed):
    keras3.utils.set_random_seed(seed)
    keras.utils.set_random_seed(seed)


def draws():
    """A number from each global generator."""
    initial = keras.initializers.RandomNormal()(())
    tensors = initial, keras3.random.uniform(()), tf.random.uniform(())
    return [random.random(), np.random.random(), *map(float, tensors)]


@pytest.mark.parametrize("job", JOBS)
def test_a_job_restores_the_generators_and_the_policy(job, tmp_path):
    model = kbl.QuestionAnswerer(small_encoder())
    seed_both_kerases(7)
    expected = draws(), draws()
    seed_both_kerases(7)
    first = draws()
    keras.mixed_precision.set_global_policy("mixed_bfloat16")
    try:
        with mock.patch.object(Training, "fit", side_effect=KeyError), pytest.raises(KeyError):
            JOBS[job](model, tmp_path)
        assert keras.mixed_precision.global_policy().name == "mixed_bfloat16"
    finally:
        keras.mixed_precision.set_global_policy("float32")
    assert (first, draws()) == expected
    assert model.allow_no_answer is None
