import json

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import softmax
from sklearn.metrics.pairwise import cosine_similarity
from sklearn.preprocessing import normalize

import keras_bert_layers as kbl
from keras_bert_layers.data.label_names import read_labels
from keras_bert_layers.workflows.few_labels import cosines
from tests.helpers import published, randomised, slow_except, small_encoder

TEXTS = ["good tea", "a bad film", "snow in oslo", "who left?", "我们喜欢图书馆", "very good film"]
NAMES = ["tea", "film", "snow"]


def small_embedder(**options):
    return randomised(kbl.Embedder(small_encoder(num_layers=1), **options))


def vectors(embedder, texts, **more):
    return np.array([row["embedding"] for row in kbl.predict(embedder, texts, **more)])


def scores(model, texts=TEXTS, **more):
    return np.array([[*row["scores"].values()] for row in kbl.predict(model, texts, **more)])


def test_untrained_it_scores_by_the_cosine_with_each_name_or_description():
    prompts = {"query": "who ", "passage": "where "}
    embedder = small_embedder(pooling="cls", dense=[(12, "tanh")], truncate_dim=9, prompts=prompts)
    model = kbl.Classifier(embedder, {"good_tea": "", "BadFilm": "", "3": "snow in oslo"})
    wordings = ["good tea", "Bad Film", "snow in oslo"]
    sides = (vectors(embedder, texts, prompt="query") for texts in (TEXTS, wordings))
    logits = 20 * cosine_similarity(*sides)
    assert_allclose(scores(model), softmax(logits, 1), atol=1e-4)
    assert_allclose(model.predict(TEXTS, verbose=0), logits, atol=1e-3)


def test_the_first_fit_starts_from_names_and_examples_and_a_second_goes_on():
    embedder, labels = small_embedder(), np.array([0, 1, 2, 2, 0, 0])
    texts, names = (normalize(vectors(embedder, x)) for x in (TEXTS, NAMES))
    model = kbl.Classifier(embedder, NAMES)
    model.compile(kbl.optimizer(1e-12))
    model.fit(TEXTS, labels, batch_size=4, verbose=0)
    texts -= texts.mean(0)
    sums = [texts[labels == n].sum(0) for n in range(3)]
    classes = normalize(cosines.NAME_WORTH * (names - names.mean(0)) + sums)
    expected = softmax(20 * texts @ classes.T + np.log(np.bincount(labels) + 0.5), 1)
    assert_allclose(scores(model), expected, atol=1e-4)
    model.fit(TEXTS, labels[::-1], batch_size=4, verbose=0)
    assert_allclose(scores(model), expected, atol=1e-4)


def test_numbers_are_refused_until_it_is_trained(tmp_path):
    model = kbl.Classifier(small_embedder(), ["0", "LABEL_1", "1.5", "1 star"])
    with pytest.raises(
        kbl.InputError, match=r"says nothing about a class: '0', 'LABEL_1', '1.5'\."
    ):
        kbl.predict(model, TEXTS)
    with pytest.raises(kbl.InputError, match="says nothing"):
        kbl.export(model, tmp_path)
    model.compile(kbl.optimizer(1e-12))
    model.fit(TEXTS[:3], model.labels[:3], verbose=0)
    assert scores(model, TEXTS[:3])[:, :3].argmax(1).tolist() == [0, 1, 2]


@pytest.mark.parametrize("names", [["tea", "Tea"], ["tea", "股票"]])
def test_names_that_the_tokenizer_cannot_read_or_tell_apart_are_refused(names):
    with pytest.raises(kbl.InputError, match=f"says nothing about a class: .*'{names[1]}'"):
        kbl.predict(small_embedder(), "tea", labels=names)


@pytest.mark.parametrize("mark", [",", ": ", "    "])
def test_a_description_without_a_tab_does_not_become_a_name(mark, tmp_path):
    (path := tmp_path / "labels").write_text(f"tea{mark}a good drink\nfilm{mark}a bad film\n")
    with pytest.raises(kbl.InputError, match="Put a tab"):
        kbl.predict(small_embedder(), "tea", labels=path)


@pytest.mark.parametrize("form", ["huggingface", "keras"])
def test_it_is_saved_whole(form, tmp_path):
    embedder = small_embedder(dense=[(12, "tanh")], prompts={"a": "who "}, default_prompt="a")
    model, path = kbl.Classifier(embedder, NAMES, kind="multi-label"), tmp_path / f"m.{form}"
    kbl.save(model, path, format=form)
    loaded = kbl.load(path)
    assert loaded.options() == model.options()
    assert_allclose(loaded.predict(TEXTS, verbose=0), model.predict(TEXTS, verbose=0), atol=1e-5)
    if form == "huggingface":
        assert json.loads((path / "config.json").read_text())["architectures"] == ["BertModel"]


def test_a_format_with_no_place_for_it_is_refused(tmp_path):
    with pytest.raises(kbl.InputError, match="no place for cosines"):
        kbl.save(kbl.Classifier(small_embedder(), NAMES), tmp_path / "m", format="google")


@pytest.mark.parametrize("options", [{"pairs": True}, {"dropout": 0.1}, {"kind": "regression"}])
def test_what_it_cannot_do_is_refused(options):
    with pytest.raises(kbl.InputError, match="For a linear head"):
        kbl.Classifier(small_embedder(), NAMES, **options)


@pytest.mark.parametrize(
    "content",
    [
        "tea\tA drink, hot\nfilm\n",
        "0\ttea\tA drink, hot\r\n1\tfilm\r\n",
        '\ufefflabel,description\ntea,"A drink,\nhot"\nfilm,\n',
        'sep=,\nDescription,Label,Notes\n"A drink, hot",tea,x\n,film,y\n',
        '"tea"\t"A drink, hot"\n"film"\n',
        "id;name;description\n0;tea;A drink, hot\n1;film;\n",
    ],
)
def test_a_file_of_labels_may_describe_them(content, tmp_path):
    (tmp_path / "labels").write_text(content, newline="")
    found = read_labels(tmp_path / "labels")
    assert found == ({"0": "tea", "1": "film"}, {"tea": "A drink, hot", "film": ""})


@pytest.mark.parametrize(
    ("content", "cause"),
    [('["tea",\n"film"]', "JSON"), ("Label\ntea\nfilm", "title"), ("tea\ta\ntea\tb", "twice")],
)
def test_other_files_of_labels_are_refused(content, cause, tmp_path):
    (tmp_path / "labels").write_text(content)
    with pytest.raises(kbl.InputError, match=cause):
        read_labels(tmp_path / "labels")


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    kbl.save(small_embedder(), "embedder")
    (tmp_path / "labels.txt").write_text("tea\nfilm\ta bad film\nsnow\n")
    rows = [
        f"{name} is {x},{name}\n" for name in NAMES for x in ("good", "bad", "due", "left", "a")
    ]
    (tmp_path / "train.csv").write_text("".join(["text,label\n", *rows]))
    (tmp_path / "dev.csv").write_text("".join(["text,label\n", *rows, "who left?,other\n"]))
    return tmp_path


def test_the_commands_make_a_classifier_of_an_embedder(files, kbl_command):
    model = kbl.Classifier(kbl.load("embedder"), {"tea": "", "film": "a bad film", "snow": ""})
    answers = kbl_command("predict", "embedder", *TEXTS, "--labels", "labels.txt")
    assert_allclose([[*row["scores"].values()] for row in answers], scores(model), atol=1e-5)
    [report] = kbl_command("evaluate", "embedder", "train.csv", "--labels", "labels.txt")
    assert report["confusion"] == kbl.evaluate(model, "train.csv")["confusion"]
    assert "goes with" in kbl_command("predict", "embedder", "a", "--kind", "multi-label", status=2)
    kbl.save(model, "classifier")
    refusal = kbl_command("predict", "classifier", "a", "--labels", "labels.txt", status=2)
    assert "this model is a Classifier" in refusal


@pytest.mark.slow
def test_from_names_to_a_served_model_that_can_decline(files, kbl_command):
    kbl_command("export", "embedder", "--labels", "labels.txt", "--out", "untrained")
    assert_allclose(scores("untrained"), scores("embedder", labels="labels.txt"), atol=1e-5)
    run = ["finetune", "classify", "--model", "embedder", "--train", "train.csv", "--out", "run"]
    held_out = (files / "dev.csv").read_text().replace(" is ", " was ")
    (files / "dev.csv").write_text(held_out)
    run += ["--labels", "labels.txt", "--dev", "dev.csv", "--min-precision", "0.3"]
    [report] = kbl_command(*run)
    assert "the head is cosine" in kbl_command.log
    assert (report["to_decline"], kbl.load("run").zero_shot) == (1, False)
    assert kbl_command(*run) == [report]
    assert "only a cosine head reads" in kbl_command(*run, "--head", "linear", status=2)
    (files / "labels.txt").write_text("tea\nfilm\nsnow\n")
    assert "vectors was" in kbl_command(*run, "--head", "linear", status=2)
    kbl_command("export", "run", "--out", "trained")
    assert_allclose(scores("trained"), scores("run"), atol=1e-5)
    assert "abstained" in kbl.predict("trained", "tea")[0]

    (files / "more.csv").write_text("text,label\ngood tea,tea\nin oslo,oslo\noslo is due,oslo\n")
    with (files / "more.csv").open("a") as more:
        more.write("good film,film\ngood snow,snow\n")
    again = ["finetune", "classify", "--model", "run", "--train", "more.csv", "--out", "more"]
    kbl_command(*again, "--keep-head", "--learning-rate", "1e-12")
    old, new = (kbl.load(name).predict(TEXTS, verbose=0) for name in ("run", "more"))
    assert_allclose(new[:, :3], old, atol=1e-4)
    assert new[:, 3].argmax() == TEXTS.index("snow in oslo")


MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
REAL = {
    "sentence-transformers/all-MiniLM-L6-v2": (
        ["football", "cooking", "weather"],
        ["He scored twice.", "Fry the onions.", "Heavy rain stopped the football match."],
    ),
    MULTILINGUAL: (
        ["足球", "烹饪", "天气"],
        ["他踢进了两个球。", "把洋葱炒熟。", "暴雨天气让足球比赛中断。"],
    ),
}


@pytest.mark.parametrize("name", slow_except(REAL))
def test_a_published_embedder_classifies_by_names_alone(name):
    embedder, (labels, texts) = published(kbl.load, name), REAL[name]
    assert [row["label"] for row in kbl.predict(embedder, texts[:2], labels=labels)] == labels[:2]
    [row] = kbl.predict(embedder, texts[2], labels=labels, kind="multi-label")
    assert {*row["labels"]} == {labels[0], labels[2]}
