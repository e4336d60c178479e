"""Public data sets, for the tests that can use them."""

import os
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
DATA = Path(os.environ.get("KBL_DATA", ROOT.parent / "shared" / "data"))


def data_path(name):
    """The path of a public data set's file or folder; skips the test when it is absent."""
    if not (DATA / name).exists():
        pytest.skip(f"{name} is not in the data folder (set KBL_DATA)")
    return DATA / name
