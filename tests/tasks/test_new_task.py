"""A task joins the package with one folder and one line, and every command then takes it."""

import os
import shutil
import sys

import pytest

from tests.data import ROOT
from tests.helpers import run

EVERY_COMMAND = """
import os
import sys
from pathlib import Path

import pytest

import keras_bert_layers as kbl
from keras_bert_layers.cli import main
from tests.helpers import small_encoder

os.chdir(sys.argv[1])
Path("rows.csv").write_text("review,label\\ngood tea,4\\nbad tea,0\\n")
kbl.save(small_encoder(num_layers=1), "start")
files = "--model start --train rows.csv --dev rows.csv --out run"
flags = "--most-stars 2 --steps 40 --learning-rate 0.02 --patience 40"
assert main(f"finetune rating {files} {flags}".split()) == 0

model = kbl.load("run")
assert model.most_stars == 2
answers = kbl.predict(model, ["good tea", "bad tea"])
assert kbl.evaluate("run", "rows.csv") == {"accuracy": 0.5}, answers  # 4 is above the limit
Path("halves.csv").write_text("review,label\\ngood tea,2\\nbad tea,0.5\\n")
with pytest.raises(kbl.InputError, match="halves.csv, line 3: a rating is a whole number"):
    kbl.evaluate(model, "halves.csv")
kbl.save(model, "copy.keras", format="keras")
assert kbl.predict("copy.keras", ["good tea", "bad tea"]) == answers

assert main("export run --out export".split()) == 0
served = kbl.predict("export", ["good tea", "bad tea"])
assert all(abs(a["stars"] - b["stars"]) < 1e-5 for a, b in zip(answers, served))
"""


@pytest.fixture
def run_with_task(tmp_path):
    """Runs Python on a copy of the package that has the task in `rating/`."""
    ignored = shutil.ignore_patterns("__pycache__")
    tasks = tmp_path / "keras_bert_layers" / "tasks"
    shutil.copytree(ROOT / "keras_bert_layers", tasks.parent, ignore=ignored)
    shutil.copytree(ROOT / "tests" / "tasks" / "rating", tasks / "rating", ignore=ignored)
    with (tasks / "__init__.py").open("a") as listing:
        listing.write("from keras_bert_layers.tasks import rating\n")
    paths = [str(tmp_path), str(ROOT), *filter(None, [os.environ.get("PYTHONPATH")])]

    def run_python(*words, status=0):
        return run(sys.executable, "-P", *words, status=status, PYTHONPATH=os.pathsep.join(paths))

    return run_python


@pytest.mark.parametrize("name", ["options.py", "__init__.py", "task.py"])
def test_it_is_the_example_in_the_manual(name):
    code = (ROOT / "tests" / "tasks" / "rating" / name).read_text("utf-8")
    after_docstring = code.rpartition('"""')[2].lstrip()
    assert f"```py\n{after_docstring}```" in (ROOT / "docs" / "architecture.md").read_text("utf-8")


def test_its_flags_are_in_the_help_which_imports_nothing_heavy(run_with_task):
    result = run_with_task("-X", "importtime", ROOT / "bin" / "kbl", "finetune", "rating", "--help")
    assert "--most-stars N" in result.stdout and "The best rating." in result.stdout
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "keras_bert_layers.tasks.rating" in imported
    assert not imported & {"keras", "tensorflow"}


def test_its_flags_keep_to_their_ranges(run_with_task):
    result = run_with_task(ROOT / "bin" / "kbl", "finetune", "rating", "--most-stars=0", status=2)
    assert "'0' is not a positive whole number" in result.stderr


@pytest.mark.slow
def test_it_is_fine_tuned_saved_scored_and_exported(run_with_task, tmp_path):
    run_with_task("-c", EVERY_COMMAND, tmp_path)
