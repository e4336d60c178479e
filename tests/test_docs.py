"""The examples in the manual and in training/ run."""

import re
import runpy
import shlex

import pytest

from keras_bert_layers.cli.arguments import parse
from keras_bert_layers.data.corpus import read_corpus
from tests.data import ROOT
from tests.files.test_entities import shown
from tests.helpers import TINY, published, slow_except
from tests.reading import read_labelled, read_squad

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.M | re.S)


WITH_PYTHON = [page for page in PAGES if blocks(page, "python")]


@pytest.fixture
def empty_folder(tmp_path, monkeypatch):
    import keras_bert_layers as kbl

    published(kbl.Tokenizer.load, TINY)
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("page", slow_except(WITH_PYTHON, PAGES[0]), ids=lambda p: p.name)
def test_python_examples(page, empty_folder):
    names = {}
    for code in blocks(page, "python"):
        exec(compile(code, str(page), "exec"), names)
    assert "kbl" in names


def test_each_example_of_a_file_is_read(tmp_path):
    page = (ROOT / "docs" / "files.md").read_text("utf-8")
    for name, content in re.findall(r"^`(\S+)`:\n\n```\w+\n(.*?)^```", page, re.M | re.S):
        (tmp_path / name).write_text(content)
    assert len([*tmp_path.iterdir()]) == 7
    for file in tmp_path.glob("reviews.*"):
        rows = read_labelled(file).columns
        assert rows == {"text": ["Warm, and well made.", "Cold tea."], "label": ["good", "bad"]}
    assert shown(tmp_path / "places.jsonl") == [("We left Oslo.", "Oslo/LOC"), ("It rained.",)]
    assert shown(tmp_path / "places.conll") == [("We left San Remo", "San Remo/LOC")]
    assert read_squad(tmp_path / "questions.jsonl")[0].answers == (("Oslo", 8),)
    assert [*read_corpus(tmp_path / "corpus.txt")].count(None) == 2


def test_commands_parse():
    scripts = [text for page in PAGES for text in blocks(page, "(?:sh|bash|console)")]
    lines = "\n".join(scripts).replace("\\\n", " ").splitlines()
    commands = [shlex.split(line, comments=True) for line in lines if line.startswith("kbl ")]
    assert len(commands) > 10
    for words in commands:
        assert parse(words[1:]).command == words[1]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("script", "printed"),
    [
        ("classify", r"'label': 'positive'.*'label': 'negative'"),
        ("features", r"'urgent': 0\.[6-9]"),
        ("tag", r"'type': 'LOC', 'text': 'Paris'"),
        ("intents", r"'label': 'weather'.*'type': 'city', 'text': 'Paris'"),
        ("qa", r"'answer': 'Paris'"),
        (
            "search",
            r"after training: (0\.[89]|1\.0).*\nsaved_models/embedder/1\nsaved_models/reranker/1",
        ),
        ("pretrain", r"'token': 'tea'"),
    ],
)
def test_training_scripts(script, printed, empty_folder, capsys):
    from keras_bert_layers.backend import keras

    keras.utils.set_random_seed(0)
    runpy.run_path(str(ROOT / "training" / f"{script}.py"))
    assert re.search(printed, capsys.readouterr().out)
