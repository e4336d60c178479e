import functools
import shutil

import pytest

import keras_bert_layers as kbl
from tests.checkpoints.support import small


@pytest.fixture(scope="session")
def models():
    """A small model of a class, by name. Tests must not change it."""
    return functools.cache(small)


@pytest.fixture
def saved(models, tmp_path, tmp_path_factory):
    """A test's own copy of the Hugging Face folder of one of `models`."""

    def copy(name="Encoder"):
        original = tmp_path_factory.getbasetemp() / f"saved-{name}"
        if not original.exists():
            kbl.save(models(name), original)
        return shutil.copytree(original, tmp_path / name)

    return copy
