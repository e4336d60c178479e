"""The example workflow of docs/architecture.md works as it is written there."""

import json
import os
import re
import shutil
import sys

import pytest

import keras_bert_layers as kbl
from tests.data import ROOT
from tests.helpers import run, small_encoder

COMMAND_AND_FUNCTION = """
import json
import sys

import keras_bert_layers as kbl
from keras_bert_layers.cli import main

assert main(["count", sys.argv[1], "good tea"]) == 0
print(json.dumps(kbl.count_tokens(sys.argv[1], "tea")))
"""


@pytest.fixture
def run_with_workflow(tmp_path):
    """Runs Python on a copy of the package that has the page's workflow."""
    page = (ROOT / "docs" / "architecture.md").read_text("utf-8")
    section = page.partition("## Adding a workflow")[2]
    line, job, listing = re.findall(r"^```py\n(.*?)^```", section, re.M | re.S)
    workflows = tmp_path / "keras_bert_layers" / "workflows"
    ignored = shutil.ignore_patterns("__pycache__")
    shutil.copytree(ROOT / "keras_bert_layers", workflows.parent, ignore=ignored)
    (workflows / "counting").mkdir()
    (workflows / "counting" / "job.py").write_text(job)
    (workflows / "counting" / "__init__.py").write_text(listing)
    with (workflows / "__init__.py").open("a") as file:
        file.write(line)
    paths = [str(tmp_path), str(ROOT), *filter(None, [os.environ.get("PYTHONPATH")])]

    def run_python(*words):
        return run(sys.executable, "-P", *words, PYTHONPATH=os.pathsep.join(paths))

    return run_python


def test_its_command_is_in_the_help_which_imports_nothing_heavy(run_with_workflow):
    result = run_with_workflow("-X", "importtime", ROOT / "bin" / "kbl", "count", "--help")
    assert "kbl count runs/reviews 'Good tea.'" in result.stdout
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert not imported & {"keras", "tensorflow"}


@pytest.mark.slow
def test_its_command_and_its_function_count(run_with_workflow, tmp_path):
    kbl.save(small_encoder(num_layers=1), tmp_path / "model")
    printed = run_with_workflow("-c", COMMAND_AND_FUNCTION, tmp_path / "model").stdout
    assert [json.loads(line) for line in printed.splitlines()] == [{"tokens": 2}, {"tokens": 1}]
