"""The examples in the manual and in training/ run, and the manual's links lead somewhere."""

import re
import runpy
import shlex
import shutil
from collections import Counter
from itertools import pairwise
from pathlib import Path

import pytest

from keras_bert_layers.cli.arguments import parse
from keras_bert_layers.data.corpus import read_corpus
from keras_bert_layers.serving.instructions import IMAGE, NO_RETRIES, variables
from tests.data import ROOT
from tests.files.test_entities import shown
from tests.helpers import TINY, published
from tests.manual_inputs import provide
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


@pytest.mark.slow
@pytest.mark.parametrize("page", WITH_PYTHON, ids=lambda p: p.name)
def test_python_examples(page, empty_folder):
    shutil.copytree(ROOT / "training" / "data", "training/data")
    names = {}
    for code in blocks(page, "python"):
        exec(compile(code, str(page), "exec"), names)
    assert "kbl" in names


def prose(page):
    """A page without its blocks of code."""
    return re.sub(r"^ *```.*?^ *```", "", page.read_text("utf-8"), flags=re.M | re.S)


def anchors(page):
    """The names that GitHub gives to a page's headings. It numbers those that repeat."""
    seen = Counter()
    for heading in re.findall(r"^#+ (.*)", prose(page), re.M):
        shown_text = re.sub(r"\]\(.*?\)", "", heading)
        name = re.sub(r"[^\w -]", "", shown_text).lower().replace(" ", "-")
        yield f"{name}-{seen[name]}" if seen[name] else name
        seen[name] += 1


def broken_links(page):
    without_code = re.sub(r"`[^`\n]*`", "", prose(page))
    for link in re.findall(r"\]\(([^)\s]+)\)", without_code):
        if "://" in link:
            continue
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            yield link


@pytest.mark.parametrize(
    "page",
    [*PAGES, ROOT / "CHANGELOG.md", ROOT / "training" / "README.md"],
    ids=lambda page: str(page.relative_to(ROOT)),
)
def test_links_resolve(page):
    assert [*broken_links(page)] == []


def test_a_link_to_a_missing_page_or_heading_is_found(tmp_path):
    page = tmp_path / "a.md"
    page.write_text(
        "# `kbl.load`, again\n## Limits\n## Limits\n```sh\n# Comment\n```\n"
        "[a](#kblload-again) [b](a.md#limits-1) [c](#comment) [`d`](b.md) [e](a.md#limits-2)"
    )
    assert [*broken_links(page)] == ["#comment", "b.md", "a.md#limits-2"]


def test_the_readme_links_to_every_page():
    readme = prose(PAGES[0])
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name}" not in readme] == []


def test_the_readme_serves_as_an_export_says_to():
    [command] = [block for block in blocks(PAGES[0], "sh") if block.startswith("docker run")]
    settings = [f"{name}={value}" for name, value in variables("portable").items()]
    assert {IMAGE, NO_RETRIES, *settings} <= set(command.split())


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


def commands_of(page):
    """The words after `kbl`, of each command on a page."""
    lines = "\n".join(blocks(page, "(?:sh|bash|console)")).replace("\\\n", " ").splitlines()
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("kbl ")]


def test_commands_parse():
    commands = [words for page in PAGES for words in commands_of(page)]
    assert len(commands) > 10
    for words in commands:
        assert parse(words).command == words[0]


# Values that would take hours, or need a larger model than the stand-in.
SMALLER = {
    "--steps": {"100000": "2", "10000": "2", "1000": "2", "3000": "4"},
    "--size": {"base": "tiny", "8000": "300", "500": "5"},
    "--layers": {"4": "1"},
    "--dimensions": {"192,96": "112,96"},
}


def runs_here(words):
    """Whether a command needs no cloud store, and no process of its own for devices or workers."""
    return not any(word.startswith(("gs://", "--beam", "--strategy")) for word in words)


WITH_COMMANDS = [page for page in PAGES if any(map(runs_here, commands_of(page)))]


@pytest.fixture(scope="module")
def stand_ins(tmp_path_factory):
    return tmp_path_factory.mktemp("stand-ins")


@pytest.mark.slow
@pytest.mark.graph
@pytest.mark.parametrize("page", WITH_COMMANDS, ids=lambda page: page.name)
def test_commands_run_in_the_order_of_their_page(page, empty_folder, stand_ins, kbl_command):
    for command in filter(runs_here, commands_of(page)):
        words = command[:1]
        outputs = []
        for flag, word in pairwise(command):
            words.append(SMALLER.get(flag, {}).get(word, word))
            if flag in ("--out", "--errors", "--run"):
                outputs.append(Path(word))
            else:
                provide(word, stand_ins)
        printed = kbl_command(*words)
        assert printed or outputs, command
        assert all(output.exists() for output in outputs), command
        if words[0] == "check":
            assert printed[0]["problems"] == []


@pytest.mark.slow
@pytest.mark.parametrize(
    ("script", "printed"),
    [
        ("classify", r"'label': 'positive'.*'label': 'negative'"),
        ("features", r"'label': 'urgent'"),
        ("from_layers", r"nsp_loss(.|\n)*val_f1(.|\n)*'label': 'positive'.*'label': 'negative'"),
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
