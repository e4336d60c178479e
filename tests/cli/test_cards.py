"""A run says what it was made from, and gives nothing private away."""

import hashlib
import json
import re
import shutil

import pytest
from huggingface_hub import ModelCard
from markdown_it import MarkdownIt

import keras_bert_layers as kbl
from keras_bert_layers.inference.manifest import read_manifest
from keras_bert_layers.io.provenance import plain_name
from keras_bert_layers.jobs.cards import card_for
from keras_bert_layers.models.fingerprint import origin_of
from tests.data import ROOT
from tests.helpers import TINY, published, small_encoder

LABELS = ["<script>a</script> | `b` {{ 7*7 }}", "[c](http://127.0.0.1)\n---\n# d"]
TEXTS = ["the tea is good", "snow in oslo", "a very bad film", "who left the tea"]


def write(path, texts):
    rows = ({"text": text, "label": LABELS[n % 2]} for n, text in enumerate(texts))
    path.write_text("\n".join(map(json.dumps, rows)))
    return path


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    home = tmp_path_factory.mktemp("private")
    kbl.save(small_encoder(num_layers=1), home / "base")
    train = write(home / "train.jsonl", TEXTS * 2)
    dev = write(home / "dev.jsonl", ["The tea  is good", "a film", TEXTS[2]])
    recipe = {"steps": 2, "learning_rate": 0.002, "lora": 2, "kind": "multi-class"}
    kbl.finetune("classify", home / "base", train, home / "run", dev=dev, **recipe)
    return home / "run"


def test_a_card_has_the_facts_and_no_row_or_path(run):
    card = ModelCard.load(run / "README.md")
    assert (card.data.pipeline_tag, card.data.base_model) == ("text-classification", None)
    content = hashlib.sha256((run.parent / "train.jsonl").read_bytes()).digest()
    fingerprint = hashlib.sha256(b"null" + content).hexdigest()[:16]
    for row in (
        f"| train | `train.jsonl` | `8` | `{fingerprint}` |",
        "| Base | `base` |",
        "| learning_rate | `0.002` |",
        "| dev_rows_in_train | `2` |",
        "| accuracy_interval | `[",
        f"| keras-bert-layers | `{kbl.__version__}` |",
    ):
        assert row in card.text
    shared = card.content + json.dumps(origin_of(kbl.load(run)))
    assert not [secret for secret in (*TEXTS, run.parent.name) if secret in shared]


def test_labels_stay_text(run):
    facts = origin_of(model := kbl.load(run))
    model.labels, facts["data"]["train"]["name"] = LABELS, "a|b`.csv"
    tokens = MarkdownIt().enable("table").parse(ModelCard(card_for(model, facts)).text)
    inner = [child for token in tokens for child in token.children or ()]
    assert {token.type for token in inner} == {"text", "code_inline"}
    shown = {token.content for token in inner if token.type == "code_inline"}
    assert {LABELS[0], json.dumps(LABELS[1]), "a|b`.csv"} <= shown


def test_the_cards_example_runs_and_its_export_has_the_facts(run, monkeypatch):
    monkeypatch.chdir(run)
    exec(re.search(r"```python\n(.*?)```", (run / "README.md").read_text(), re.S)[1], {})
    facts = read_manifest(run / "saved_model/1")["provenance"]
    results = json.loads((run / "run.json").read_text())["results"]
    assert facts["scores"]["accuracy_interval"] == results["accuracy_interval"]
    assert (facts["data"]["dev"]["rows"], facts["settings"]["lora"]) == (3, 2)


def test_changed_weights_no_longer_claim_the_runs_scores(run):
    (model := kbl.load(run)).head["classifier"].bias.assign([1, 2])
    facts = origin_of(model)
    assert "scores" not in facts
    assert (facts["base"]["name"], facts["base"]["base"]["name"]) == ("run", "base")


def test_a_card_goes_when_its_model_is_replaced(run, tmp_path):
    shutil.copytree(run, copy := tmp_path / "copy")
    kbl.save(small_encoder(), copy, overwrite=True)
    assert not (copy / "README.md").exists()


@pytest.mark.slow
def test_a_card_names_the_commit_on_the_hub_and_an_edited_one_stays(tmp_path, kbl_command):
    from huggingface_hub import try_to_load_from_cache

    published(kbl.load, TINY)
    command = "pretrain", ROOT / "training/data/english.txt", "--model", TINY, "--out", tmp_path
    command += "--hold", 0.5, "--batch-size", 2, "--max-length", 16, "--steps"
    kbl_command(*command, 4)
    card = ModelCard.load(tmp_path / "README.md")
    assert card.data.base_model == TINY
    assert f"`{try_to_load_from_cache(TINY, 'config.json').split('/')[-2]}`" in card.text
    (tmp_path / "README.md").write_text("Mine.")
    kbl_command(*command, 6)
    assert (tmp_path / "README.md").read_text() == "Mine."
    assert origin_of(kbl.load(tmp_path))["settings"]["steps"] == 6


@pytest.mark.parametrize(
    ("source", "name"),
    [
        ("s3://key:secret@bucket/private/a.csv?token=a/b", "a.csv"),
        ("https://key:secret@127.0.0.1", "a URL"),
        ("/home/ada/beir/qrels/dev.tsv", "beir/qrels/dev.tsv"),
        (["/home/ada/a.txt", "/home/ada/more/"], "a.txt, more"),
        ({"text": ["a row"]}, "data in memory"),
    ],
)
def test_a_name_has_no_path_or_credential(source, name):
    assert plain_name(source) == name
