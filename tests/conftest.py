import fcntl
import functools
import json
import logging
import os

import pytest
from hypothesis import settings

pytest_plugins = ["tests.s3", "tests.shortcuts"]

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--gpu", action="store_true", help="let the tests see this machine's GPUs")


def pytest_configure(config):
    """The tests compare bits and messages that are a CPU's, from several processes at once."""
    if not config.getoption("gpu"):
        os.environ["CUDA_VISIBLE_DEVICES"] = "-1"


def pytest_collection_modifyitems(items):
    """Begun last, the longest tests would leave the other worker idle."""
    longest = "test_backends.py", "test_strategies.py", "test_standin.py"
    items.sort(key=lambda item: not (item.path.name in longest and item.get_closest_marker("slow")))


@pytest.fixture
def as_the_command():
    """Has the library's messages spell arguments as flags."""
    from keras_bert_layers.cli.arguments import flag
    from keras_bert_layers.errors import spelling

    token = spelling.set(flag)
    yield
    spelling.reset(token)


@pytest.fixture
def kbl_command(capsys):
    """Runs `kbl` in this process. Returns its lines of JSON, or on failure its message."""
    from keras_bert_layers.backend import keras
    from keras_bert_layers.cli import main

    def run(*words, status=0):
        capsys.readouterr()
        code = main([str(word) for word in words])
        output, run.log = capsys.readouterr()
        assert code == status, run.log
        if status:
            return run.log.splitlines()[-1]
        return [json.loads(line) if line[:1] == "{" else line for line in output.splitlines()]

    yield run
    logger = logging.getLogger("keras_bert_layers")
    logger.handlers, logger.propagate = [], True
    logger.setLevel(logging.NOTSET)
    keras.mixed_precision.set_global_policy("float32")


@pytest.fixture(scope="session")
def exported(tmp_path_factory, worker_id):
    """Gives a small model and its export by name. All workers share one: copy it to change it."""
    import keras_bert_layers as kbl
    from tests.serving.support import small_model

    own = tmp_path_factory.getbasetemp()
    folder = (own if worker_id == "master" else own.parent) / "exports"
    folder.mkdir(exist_ok=True)

    @functools.cache
    def make(name):
        model, export = small_model(name), folder / name / "1"
        with (folder / f"{name}.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            return model, export if export.exists() else kbl.export(model, export.parent)

    return make
