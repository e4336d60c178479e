"""Most tests' time would go to tracing and optimizing graphs that run once. This skips that work.

A test that is marked `traced` gets no shortcut, and with `--traced` none does. One that is marked
`graph` traces as users do, but leaves out Grappler. Any other also fits and predicts eagerly.
"""

import functools
import gc
import os
import time
from pathlib import Path

import pytest

STARTUP = Path(__file__).with_name("startup")
# The marks of whole folders and files.
MARKS = {
    "traced": ("serving/", "accelerators/", "test_releases.py"),
    "graph": ("fitting/", "layers/", "plain_keras/test_own_models.py"),
}


def pytest_addoption(parser):
    parser.addoption("--traced", action="store_true", help="run every test as users run the code")


def pytest_configure(config):
    gc.set_threshold(100_000, 20, 100)
    if not config.getoption("traced"):
        paths = [str(STARTUP), *filter(None, [os.environ.get("PYTHONPATH")])]
        os.environ["PYTHONPATH"] = os.pathsep.join(paths)


def pytest_collection_finish(session):
    gc.freeze()


def mark_of(item):
    if item.config.getoption("traced"):
        return "traced"
    place = item.nodeid.removeprefix("tests/")
    named = (mark for mark in ("eager", *MARKS) if item.get_closest_marker(mark))
    by_place = (mark for mark, places in MARKS.items() if place.startswith(places))
    return next(named, None) or next(by_place, "eager")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    """Around the whole test, so that it also covers the fixtures that the test is first to use."""
    from keras_bert_layers.backend import ON_TENSORFLOW, tf

    if not ON_TENSORFLOW:
        return (yield)
    mark, began = mark_of(item), time.monotonic()
    tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": mark != "traced"})
    with pytest.MonkeyPatch.context() as patch:
        if mark == "eager":
            fit_eagerly(patch)
            predict_eagerly(patch)
        result = yield
    if time.monotonic() - began > 2:  # then it may have left large models behind
        gc.collect()
    return result


def fit_eagerly(patch):
    from keras_bert_layers.backend import keras, tf

    def eagerly(method):
        @functools.wraps(method)
        def run(model, *args, **kwargs):
            steps = getattr(model, "training_steps", None)
            compiled = model.jit_compile or (steps and steps.xla)
            alone = model.distribute_strategy.num_replicas_in_sync == 1
            before = tf.config.functions_run_eagerly()
            tf.config.run_functions_eagerly(alone and not compiled)
            try:
                return method(model, *args, **kwargs)
            finally:
                tf.config.run_functions_eagerly(before)

        return run

    for name in ("fit", "evaluate", "predict"):
        patch.setattr(keras.Model, name, eagerly(getattr(keras.Model, name)))


def predict_eagerly(patch):
    """A task model's answers come from the same functions, with all rows in one pass."""
    from keras_bert_layers.inference import predicting, runner, signatures
    from keras_bert_layers.models.task_model import TaskModel

    class OnePass(runner.Runner):
        def __init__(self, model, max_length, *settings):
            self.model, self.max_length, self.kernels = model, max_length, runner.Fusable()
            self.input_names, self.outputs = list(model.input), dict(model.task.outputs)
            self.further, self.fixed_lengths = {}, {}
            self.kernels.longest = max_length

        def __call__(self, inputs, shrink=dict, batched=False):
            return shrink(self._call_model({name: inputs[name] for name in self.input_names}))

    class Untraced(signatures.Signatures):
        def __init__(self, model, *args):
            with pytest.MonkeyPatch.context() as inner:
                if isinstance(model, TaskModel):
                    inner.setattr(signatures, "Runner", OnePass)
                super().__init__(model, *args)

        def _trace(self, function, *specs):
            return function if isinstance(self.run, OnePass) else super()._trace(function, *specs)

    patch.setattr(predicting, "Signatures", Untraced)
