"""Searching, reranking and mining, against a brute-force search in NumPy."""

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import logsumexp
from sklearn.metrics import ndcg_score

import keras_bert_layers as kbl
from keras_bert_layers.tasks.embed import scores as pair_scores
from keras_bert_layers.workflows.search import nearest
from tests.helpers import WORDS, randomised, small_encoder
from tests.judgements import random_collection, write_beir
from tests.reading import read_labelled, read_pairs

CORPUS, QUERIES, JUDGED = random_collection()
CORPUS = {key: f"{text} {key[1:]}" for key, text in CORPUS.items()}  # so that none tie
GRADES = np.zeros((len(QUERIES), len(CORPUS)))
for query, document, grade in JUDGED:
    GRADES[int(query[1:]), int(document[1:])] = max(grade, 0)


@pytest.fixture(scope="module")
def model():
    return kbl.Embedder(small_encoder(num_layers=1), normalize=True)


@pytest.fixture(scope="module")
def cosines(model):
    queries, documents = (model.predict([*x.values()], verbose=0) for x in (QUERIES, CORPUS))
    return queries @ documents.T


@pytest.fixture
def beir(tmp_path, monkeypatch):
    monkeypatch.setattr(pair_scores, "BLOCK", 37)
    monkeypatch.setattr(nearest, "MOST_VALUES", 200)
    return write_beir(tmp_path / "beir", CORPUS, QUERIES, train=JUDGED, test=JUDGED)


def scores_in(run):
    found = np.full(GRADES.shape, -99.0)
    for line in run.read_text().splitlines():
        query, _, document, _, score, _ = line.split()
        found[int(query[1:]), int(document[1:])] = float(score)
    return found


def test_the_whole_corpus_is_searched_and_grades_are_gains(model, cosines, beir):
    report = kbl.evaluate(model, beir, run=beir / "run.txt")
    ranked = np.take_along_axis(GRADES, np.argsort(-cosines), 1) > 0
    for k in (10, 100):
        assert report[f"ndcg_at_{k}"] == pytest.approx(ndcg_score(GRADES, cosines, k=k))
        recall = ranked[:, :k].sum(1) / np.maximum(ranked.sum(1), 1)
        assert report[f"recall_at_{k}"] == pytest.approx(recall.mean())
        assert report[f"mrr_at_{k}"] == pytest.approx(
            (ranked[:, :k] / np.r_[1 : k + 1]).max(1).mean()
        )
    assert (report["queries"], report["documents"]) == GRADES.shape
    best = cosines >= np.sort(cosines)[:, [-100]]
    assert_allclose(scores_in(beir / "run.txt"), np.where(best, cosines, -99), atol=1e-5)
    for given, name in [(beir, "qrels/train.tsv"), (beir / "qrels/test.tsv", "corpus.jsonl")]:
        with pytest.raises(kbl.InputError, match="is an input"):
            kbl.evaluate(model, given, run=beir / name, overwrite=True)


@pytest.mark.slow
def test_distillation_searches_the_whole_corpus_too(model, cosines, beir):
    kbl.save(model.encoder, small := beir.parent / "small")
    settings = {"model": small, "dev": beir / "qrels/test.tsv", "steps": 1}
    report = kbl.distill(model, beir, beir.parent / "run", **settings)["teacher"]
    assert report["ndcg_at_10"] == pytest.approx(ndcg_score(GRADES, cosines, k=10))


def test_a_reranker_orders_only_the_best_hundred(model, cosines, beir):
    reranker = randomised(kbl.Classifier(small_encoder(num_layers=1), ["yes", "no"], pairs=True))
    report = kbl.evaluate(model, beir, rerank=reranker, run=beir / "run.txt")
    pairs = [(query, text) for query in QUERIES.values() for text in CORPUS.values()]
    logits = reranker.predict(pairs, batch_size=600, verbose=0)
    scores = (logits[:, 0] - logits[:, 1]).reshape(GRADES.shape)
    scores[cosines < np.sort(cosines)[:, [-100]]] = -99
    assert_allclose(scores_in(beir / "run.txt"), scores, atol=1e-5)
    assert report["ndcg_at_10"] == pytest.approx(ndcg_score(GRADES, cosines, k=10))
    assert report["reranked"]["ndcg_at_10"] == pytest.approx(ndcg_score(GRADES, scores, k=10))
    reranker.labels = ["entailment", "other"]
    with pytest.raises(kbl.InputError, match="two classes of which one is called 1"):
        kbl.evaluate(model, beir, rerank=reranker)


@pytest.mark.parametrize(
    "options",
    [{"labels": ["0", "1"]}, {"sigmoid": True}, {"labels": ["relevant"], "kind": "multi-label"}],
    ids=["two classes", "sigmoid", "one label"],
)
def test_a_reranker_whose_probabilities_are_all_1_ranks_by_its_logits(options, model, tmp_path):
    corpus = {f"d{n}": word for n, word in enumerate(WORDS.split())}
    reranker = randomised(kbl.Classifier(small_encoder(num_layers=1), pairs=True, **options))
    logits = reranker.predict([("tea", text) for text in corpus.values()], verbose=0)
    logits = logits[:, -1] - logits[:, :-1].sum(1)
    grades = np.arange(len(corpus)) % 3 == 0
    judged = [("q", key, int(grade)) for key, grade in zip(corpus, grades, strict=True)]
    folder = write_beir(tmp_path, corpus, {"q": "tea"}, test=judged)
    bias = reranker.head["classifier"].bias
    bias.assign(bias.numpy() + np.eye(bias.shape[0])[-1] * 120)
    expected = pytest.approx(ndcg_score([grades], [logits], k=10))
    assert kbl.evaluate(model, folder, rerank=reranker)["reranked"]["ndcg_at_10"] == expected
    if reranker.kind != "multi-label":  # which reads no judgements
        assert kbl.evaluate(reranker, folder)["ndcg_at_10"] == expected


@pytest.mark.parametrize("step", [1, -1])
def test_of_equal_documents_the_greatest_ids_are_kept_whatever_their_order(
    step, model, tmp_path, monkeypatch
):
    monkeypatch.setattr(pair_scores, "BLOCK", 256)
    ids = [f"d{n:04}" for n in range(1024)]
    corpus = dict.fromkeys(ids[::step], "good tea")
    folder = write_beir(tmp_path, corpus, {"q": "tea"}, test=[("q", ids[-2], 1)])
    assert kbl.evaluate(model, folder, run=folder / "run")["mrr_at_10"] == 0.5
    found = [line.split()[2] for line in (folder / "run").read_text().splitlines()]
    assert found == ids[::-1][:100]


def test_a_rerankers_own_score_breaks_ties_as_a_search_does(model, tmp_path):
    reranker = kbl.Classifier(small_encoder(num_layers=1), pairs=True)
    reranker.head["classifier"].kernel.assign(np.zeros((16, 1)))
    corpus = {"a": "tea", "b": "snow", "c": "film"}
    judged = [("q", "a", 0), ("q", "b", 1), ("q", "c", 0)]
    folder = write_beir(tmp_path, corpus, {"q": "good"}, test=judged)
    assert kbl.evaluate(model, folder, rerank=reranker)["reranked"]["mrr_at_10"] == 0.5
    assert kbl.evaluate(reranker, folder)["mrr_at_10"] == 0.5


def test_a_query_does_not_find_itself_and_a_run_has_no_ties(model, tmp_path):
    corpus = {"1": "good tea", "2": "very good tea", "3": "very good tea"}
    folder = write_beir(tmp_path, corpus, {"1": "good tea"}, test=[("1", "2", 1)])
    assert kbl.evaluate(model, folder, run=folder / "run")["mrr_at_10"] == 0.5
    first, second = (line.split() for line in (folder / "run").read_text().splitlines())
    assert (first[:4], second[:4]) == (["1", "Q0", "3", "1"], ["1", "Q0", "2", "2"])
    assert np.float32(first[4]) > np.float32(second[4])


def test_negatives_are_the_best_documents_that_score_well_below_every_positive(
    model, cosines, beir
):
    report = kbl.mine(model, beir, out := beir / "mined.jsonl", negatives=3, margin=0.01)
    texts, expected = np.array([*CORPUS.values()]), []
    for query, scores, grades in zip(QUERIES.values(), cosines, GRADES, strict=True):
        if grades.any():
            least = scores[grades > 0].min()
            order = [n for n in np.argsort(-scores) if scores[n] < least - 0.01 * abs(least)]
            expected.append((query, {*texts[grades > 0]}, [*texts[order[:3]]]))
    rows = map(json.loads, out.read_text().splitlines())
    assert [(row["query"], {*row["pos"]}, row["neg"]) for row in rows] == expected
    assert 0 < report["short"] == sum(len(row[2]) < 3 for row in expected) < len(expected)


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_mined_rows_read_alike_in_every_format(model, beir, suffix):
    files = beir / "mined.jsonl", beir / f"mined.{suffix}"
    for file in files:
        kbl.mine(model, beir, file, margin=0.01)
    for read in (read_pairs, read_labelled):
        assert read(files[0]).columns == read(files[1]).columns
    mined = [*map(json.loads, files[0].read_text().splitlines())]
    sides = ("pos", "1"), ("neg", "0")
    expected = [(x["query"], text, y) for x in mined for side, y in sides for text in x[side]]
    found = read_labelled(files[1]).records("text", "text_pair", "label")
    assert [tuple(row.values()) for row in found] == expected


def test_a_row_with_no_negative_adds_none_to_its_batch(model):
    rows = {"query": ["tea", "snow"], "pos": ["good tea", "in oslo"], "neg": [["a film"], []]}
    vectors = model.predict(["tea", "snow", "good tea", "in oslo", "a film"], verbose=0)
    logits = 20 * vectors[:2] @ vectors[2:].T
    model.compile()
    expected = np.mean(logsumexp(logits, 1) - logits.diagonal())
    assert model.evaluate(kbl.dataset(model, rows), verbose=0) == pytest.approx(expected, abs=1e-4)


@pytest.mark.slow
def test_the_commands_go_from_judgements_to_a_reranked_run(model, tmp_path, kbl_command):
    corpus, queries, judged = random_collection(documents=12, queries=6)
    judged = [(query, document, 1) for query, document, _ in judged[::2]]
    beir = write_beir(tmp_path / "beir", corpus, queries, train=judged, dev=judged[:2])
    kbl.save(model, base := tmp_path / "base")
    brief = "--model", base, "--steps", 2, "--dev", beir, "--out"
    flags = "--train", beir, "--dimensions", "8,4", *brief
    [first] = kbl_command("finetune", "embed", *flags, embedder := tmp_path / "embedder")
    assert (first["documents"], first["dev_rows_in_train"]) == (12, 2)
    assert kbl.load(embedder).dimensions == [8, 4]
    kbl_command("mine", embedder, "--train", beir, "--margin", 0, "--out", tmp_path / "mined.jsonl")
    mined = tmp_path / "mined.jsonl"
    flags = "--train", mined, "--model", base, "--steps", 2, "--out"
    kbl_command("finetune", "classify", *flags, reranker := tmp_path / "reranker")
    flags = "--rerank", reranker, "--run", tmp_path / "run", "--errors", tmp_path / "wrong.csv"
    [report] = kbl_command("evaluate", embedder, beir, *flags)
    assert report["ndcg_at_10"] == pytest.approx(first["ndcg_at_10"])
    assert report["reranked"]["recall_at_100"] == 1
    assert len((tmp_path / "run").read_text().splitlines()) == 2 * 12
    assert "give this model as --rerank" in kbl_command("evaluate", reranker, beir, status=2)
