"""The core stands without any workflow: delete its folder, and its line in the list."""

import os
import shutil
import sys

import pytest

from keras_bert_layers.workflows.contract import WORKFLOWS
from tests.data import ROOT
from tests.helpers import run

FOLDERS = (ROOT / "keras_bert_layers" / "workflows").glob("*/__init__.py")
NAMES = sorted(file.parent.name for file in FOLDERS)
each_deletion = pytest.mark.parametrize(
    "deleted", [*([name] for name in NAMES), NAMES], ids=[*NAMES, "all"]
)
# What each workflow adds to `kbl`, and to some command's help.
PUBLIC = {
    "bulk": "beam_handler",
    "distillation": "distill",
    "multitask": "MultiTask",
    "search": "mine",
}
HELP = {
    "bulk": ("predict", "--beam"),
    "distillation": ("", "distill"),
    "few_labels": ("finetune classify", "cosine"),
    "search": ("evaluate", "--rerank"),
}

TRAIN_SCORE_EXPORT = """
import os
import sys
from pathlib import Path

import keras_bert_layers as kbl
from keras_bert_layers.cli import main
from tests.helpers import small_encoder

os.chdir(sys.argv[1])
assert Path(kbl.__file__).parent.parent == Path.cwd(), kbl.__file__
for name in kbl.__all__:
    getattr(kbl, name)
Path("rows.csv").write_text("text,label\\ngood tea,good\\nbad tea,bad\\n")
encoder = small_encoder(num_layers=1)
assert kbl.finetune("classify", encoder, "rows.csv", "run", steps=1)["step"] == 1
assert kbl.evaluate("run", "rows.csv")["rows"] == 2
export = kbl.export(kbl.load("run"), "export")
assert main(["predict", str(export), "--input", "rows.csv", "--out", "answers.jsonl"]) == 0
assert main(["corpus", "rows.csv", "--model", "run", "--out", "tokens"]) == 0
print(*kbl.__all__)
"""


def run_without(deleted, folder, *words):
    """Run Python on a copy of the package, in `folder`, that lacks some workflows."""
    package = folder / "keras_bert_layers"
    if not package.exists():
        ignored = shutil.ignore_patterns("__pycache__")
        shutil.copytree(ROOT / "keras_bert_layers", package, ignore=ignored)
        listing = package / "workflows" / "__init__.py"
        lines = listing.read_text().splitlines(keepends=True)
        for name in deleted:
            shutil.rmtree(package / "workflows" / name)
            [line] = [line for line in lines if f"workflows.{name} " in line]
            lines.remove(line)
        listing.write_text("".join(lines))
    paths = [str(folder), str(ROOT), *filter(None, [os.environ.get("PYTHONPATH")])]
    return run(sys.executable, "-P", *words, PYTHONPATH=os.pathsep.join(paths)).stdout


def test_every_folder_is_in_the_list():
    assert len(WORKFLOWS) == len(NAMES) >= 5


@pytest.mark.slow
@each_deletion
def test_the_help_has_only_the_workflows_that_are_left(deleted, tmp_path):
    for name, (command, word) in HELP.items():
        shown = run_without(deleted, tmp_path, ROOT / "bin" / "kbl", *command.split(), "--help")
        assert (word in shown) == (name not in deleted), name


@pytest.mark.slow
@each_deletion
def test_the_core_trains_scores_and_exports(deleted, tmp_path):
    output = run_without(deleted, tmp_path, "-c", TRAIN_SCORE_EXPORT, tmp_path)
    names = output.splitlines()[-1].split()
    for name, public in PUBLIC.items():
        assert (public in names) == (name not in deleted), name
    assert len((tmp_path / "answers.jsonl").read_text().splitlines()) == 2
