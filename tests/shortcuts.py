"""Most tests' time would go to tracing, optimizing and compiling graphs that run once.

So a test runs a few steps or requests eagerly, unless it is marked `graph`, and runs without
Grappler, unless it is marked `traced`. An export in the C++ loader always runs as in a server. With
`--traced`, which `make test-all` gives, there are no shortcuts at all.
"""

import functools
import gc
import itertools
import os
import time
from pathlib import Path

import pytest

STARTUP = Path(__file__).with_name("startup")
GRAPHS = ("serving/", "accelerators/", "fitting/", "layers/", "plain_keras/test_own_models.py")
# Each worker has one core. oneDNN and LLVM would make a kernel for every shape.
ENVIRONMENT = {
    "TF_NUM_INTRAOP_THREADS": "1",
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "TF_ENABLE_ONEDNN_OPTS": "0",
    "XLA_FLAGS": "--xla_backend_optimization_level=0 --xla_llvm_disable_expensive_passes=true",
}
FEW_STEPS, FEW_REQUESTS = 20, 8  # which take about as long eagerly as tracing does
AS_THIS_PROCESS = {}  # the variables that make another process round as this one does


def pytest_addoption(parser):
    parser.addoption("--traced", action="store_true", help="run every test as users run the code")


def pytest_configure(config):
    gc.set_threshold(100_000, 20, 100)
    if not config.getoption("traced"):
        for name, value in ENVIRONMENT.items():
            os.environ.setdefault(name, value)
        paths = [str(STARTUP), *filter(None, [os.environ.get("PYTHONPATH")])]
        os.environ["PYTHONPATH"] = os.pathsep.join(paths)


def pytest_collection_finish(session):
    """TensorFlow has read its variables by now. The processes that tests start get oneDNN."""
    gc.freeze()
    if not session.config.getoption("traced"):
        AS_THIS_PROCESS["TF_ENABLE_ONEDNN_OPTS"] = os.environ.pop("TF_ENABLE_ONEDNN_OPTS")


def mark_of(item):
    if item.config.getoption("traced"):
        return "traced"
    usual = "graph" if item.nodeid.removeprefix("tests/").startswith(GRAPHS) else "eager"
    return next((x for x in ("traced", "graph", "eager") if item.get_closest_marker(x)), usual)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    """Around the whole test, so that it also covers the fixtures that the test is first to use."""
    from keras_bert_layers.backend import ON_TENSORFLOW

    if not ON_TENSORFLOW:
        return (yield)
    mark, began = mark_of(item), time.monotonic()
    use_grappler(mark == "traced")
    with pytest.MonkeyPatch.context() as patch:
        if mark != "traced":
            export_with_grappler(patch)
        if mark == "eager":
            fit_eagerly(patch)
            predict_eagerly(patch)
        result = yield
    if time.monotonic() - began > 2:  # then it may have left large models behind
        gc.collect()
    return result


def use_grappler(on):
    from keras_bert_layers.backend import tf

    tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": not on})


def without_grappler():
    """For a script that a test starts, if the test itself has shortcuts."""
    use_grappler(str(STARTUP) not in os.environ.get("PYTHONPATH", ""))


def export_with_grappler(patch):
    """An export's functions record the setting, and would run without it in a server too."""
    import keras_bert_layers as kbl
    from keras_bert_layers.cli import commands

    export = kbl.export

    @functools.wraps(export)
    def with_grappler(*args, **kwargs):
        use_grappler(True)
        try:
            return export(*args, **kwargs)
        finally:
            use_grappler(False)

    for module in (kbl, commands):
        patch.setattr(module, "export", with_grappler)


def fit_eagerly(patch):
    from keras_bert_layers.backend import keras, tf
    from keras_bert_layers.models.feeding import steps_in_epoch

    def eagerly(method):
        @functools.wraps(method)
        def run(model, *args, **kwargs):
            steps = getattr(model, "training_steps", None)
            compiled = model.jit_compile or (steps and steps.xla)
            alone = model.distribute_strategy.num_replicas_in_sync == 1
            per_epoch = steps_in_epoch(kwargs) if "x" in kwargs else None
            few = (per_epoch or 1) * kwargs.get("epochs", 1) <= FEW_STEPS
            before = tf.config.functions_run_eagerly()
            tf.config.run_functions_eagerly(alone and not compiled and few)
            try:
                return method(model, *args, **kwargs)
            finally:
                tf.config.run_functions_eagerly(before)

        return run

    for name in ("fit", "evaluate", "predict"):
        patch.setattr(keras.Model, name, eagerly(getattr(keras.Model, name)))


def predict_eagerly(patch):
    """A task model's answers come from the same functions, with all rows in one pass."""
    from keras_bert_layers.inference import predictor, runner, signatures
    from keras_bert_layers.models.task_model import TaskModel

    class OnePass(runner.Runner):
        def __init__(self, model, max_length, passes, **settings):
            self.model, self.max_length, self.kernels = model, max_length, runner.Fusable()
            self.input_names, self.outputs = list(model.input), dict(model.task.outputs)
            self.further, self.fixed_lengths, self.passes = {}, {}, passes
            self.kernels.longest = max_length

        def __call__(self, inputs, shrink=dict):
            return shrink(self._call_model({name: inputs[name] for name in self.input_names}))

    class Untraced(signatures.Signatures):
        def __init__(self, model, *args, **options):
            with pytest.MonkeyPatch.context() as inner:
                if isinstance(model, TaskModel):
                    inner.setattr(signatures, "Runner", OnePass)
                super().__init__(model, *args, **options)

        def _trace(self, function, *specs):
            traced = functools.cache(functools.partial(super()._trace, function, *specs))
            if not isinstance(self.run, OnePass):
                return traced()
            requests = itertools.count()
            return lambda **x: (function if next(requests) < FEW_REQUESTS else traced())(**x)

    patch.setattr(predictor, "Signatures", Untraced)
