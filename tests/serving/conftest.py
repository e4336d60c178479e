import functools

import pytest

import keras_bert_layers as kbl
from tests.serving.support import small_model


@pytest.fixture(scope="session")
def exported(tmp_path_factory):
    """Gives a small model and its export by name, each made once. Copy an export to change it."""

    @functools.cache
    def make(name):
        model = small_model(name)
        return model, kbl.export(model, tmp_path_factory.mktemp("exports") / name)

    return make
