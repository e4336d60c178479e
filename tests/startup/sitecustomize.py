"""Starts the tests' own Python processes sooner. `conftest.py` puts this folder on their path.

Keras and TensorFlow import several large packages only because the tests have installed them.
"""

import gc
import os
import sys

UNUSED = {"jax", "matplotlib", "scipy", "sklearn"} - {os.environ.get("KERAS_BACKEND")}


def is_being_imported(name):
    spec = getattr(sys.modules.get(name), "__spec__", None)
    return getattr(spec, "_initializing", False)


class WithoutUnused:
    @staticmethod
    def find_spec(name, path=None, target=None):
        if name in UNUSED and any(map(is_being_imported, ("keras", "tf_keras", "tensorflow"))):
            raise ModuleNotFoundError(name=name)


if "jax" in UNUSED:  # which itself needs SciPy
    sys.meta_path.insert(0, WithoutUnused)
gc.set_threshold(100_000, 20, 100)
