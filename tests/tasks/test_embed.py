import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import logsumexp
from scipy.stats import pearsonr, spearmanr
from sklearn.metrics import ndcg_score

import keras_bert_layers as kbl
from keras_bert_layers.backend import keras
from keras_bert_layers.tasks.embed.task import Embed
from tests.helpers import VOCABULARY, randomised, small_encoder
from tests.reading import read_pairs


@pytest.mark.parametrize(
    ("pooling", "pool"),
    [("cls", lambda x: x[0]), ("mean", lambda x: x.mean(0)), ("max", lambda x: x.max(0))],
)
def test_pooling_sees_real_tokens_only(pooling, pool):
    encoder = small_encoder()
    expected = pool(encoder(encoder.tokenizer("good tea"))["sequence_output"][0].numpy())
    row, _ = kbl.predict(kbl.Embedder(encoder, pooling, normalize=True), ["good tea", "a " * 30])
    assert_allclose(row["embedding"], expected / np.linalg.norm(expected), atol=1e-5)


ASKED = ["who left", "where is snow", "good tea", "who left", "a film"]
FOUND = ["a left", "snow in oslo", "snow in oslo", "b left", "good tea"]
WRONG = ["the film", "a left", "bad", "very bad", "due"]


def units(model, texts):
    vectors = model.predict(texts, verbose=0).astype(float)
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def loss_of(model, **columns):
    model.compile()
    return model.evaluate(kbl.dataset(model, text=ASKED, text_pair=FOUND, **columns), verbose=0)


@pytest.mark.parametrize("negative", [None, WRONG], ids=["pairs", "triplets"])
def test_a_text_is_never_a_negative_of_itself_or_of_its_partner(negative):
    model, others, losses = kbl.Embedder(small_encoder()), FOUND + (negative or []), []
    for row, logits in enumerate(20 * units(model, ASKED) @ units(model, others).T):
        fitting = {ASKED[row], *(b for a, b in zip(ASKED, FOUND, strict=True) if a == ASKED[row])}
        counted = [n == row or text not in fitting for n, text in enumerate(others)]
        losses.append(logsumexp(logits[counted]) - logits[row])
    assert loss_of(model, negative=negative) == pytest.approx(np.mean(losses), abs=1e-4)


def test_cosent_is_the_published_loss():
    model, scores = kbl.Embedder(small_encoder()), [3, 1, 0.5, 3, 0]
    cosines = np.sum(units(model, ASKED) * units(model, FOUND), axis=1)
    ordered = [(a, b) for a in range(5) for b in range(5) if scores[a] > scores[b]]
    expected = logsumexp([0, *(20 * (cosines[b] - cosines[a]) for a, b in ordered)])
    assert loss_of(model, labels=scores) == pytest.approx(expected, abs=1e-4)


def test_cached_gradients_replay_the_dropout_of_their_vectors():
    """Vectors from other masks would give a gradient that is not the reported loss's."""
    model = kbl.Embedder(small_encoder(num_layers=1, dropout=0.3))
    model.compile(keras.optimizers.SGD(1e-4), accumulate=2)
    data, before = (
        kbl.dataset(model, text=ASKED, text_pair=FOUND, shuffle=False),
        model.get_weights(),
    )
    [first] = model.fit(data, verbose=0).history["loss"]
    moved = sum(np.sum((a - b) ** 2) for a, b in zip(before, model.get_weights(), strict=True))
    model.training_steps.count.assign(0)
    [second] = model.fit(data, verbose=0).history["loss"]
    assert first - second == pytest.approx(moved / 1e-4, rel=0.05)


def test_search_scores_are_scikit_learns():
    rng, model = np.random.default_rng(0), kbl.Embedder(small_encoder())
    queries, documents = (
        [" ".join(rng.choice(VOCABULARY[5:], 4)) for _ in range(n)] for n in (9, 30)
    )
    owner = np.arange(30) % 9
    report = kbl.evaluate(model, {"query": [queries[n] for n in owner], "passage": documents})
    cosines, relevant = units(model, queries) @ units(model, documents).T, owner == np.c_[:9]
    ranked = np.take_along_axis(relevant, np.argsort(-cosines), 1)
    assert report["ndcg_at_10"] == pytest.approx(ndcg_score(relevant, cosines, k=10))
    assert report["mrr_at_10"] == pytest.approx(np.mean((ranked[:, :10] / np.r_[1:11]).max(1)))
    for k in (1, 10):
        expected = np.mean(ranked[:, :k].sum(1) / relevant.sum(1))
        assert report[f"recall_at_{k}"] == pytest.approx(expected)

    reranker = randomised(kbl.Classifier(small_encoder(), pairs=True))
    table = {"text": np.repeat(queries, 30), "text_pair": documents * 9}
    scores = [row["score"] for row in kbl.predict(reranker, table)]
    report = kbl.evaluate(reranker, table | {"label": relevant.ravel().astype(int)})
    expected = ndcg_score(relevant, np.reshape(scores, (9, 30)), k=10)
    assert report["ndcg_at_10"] == pytest.approx(expected)


def test_scored_pairs_are_scored_by_correlation():
    model, scores = kbl.Embedder(small_encoder()), [3, 1, 0.5, 3, 0]
    report = kbl.evaluate(model, {"sentence1": ASKED, "sentence2": FOUND, "score": scores})
    cosines = np.sum(units(model, ASKED) * units(model, FOUND), axis=1)
    assert report["spearman"] == pytest.approx(spearmanr(scores, cosines).statistic)
    assert report["pearson"] == pytest.approx(pearsonr(scores, cosines).statistic, abs=1e-4)


@pytest.mark.slow
def test_the_command_trains_on_triplets_and_writes_an_array(tmp_path, kbl_command):
    kbl.save(
        kbl.Embedder(small_encoder(num_layers=1), "cls", dense=[(8, "tanh")]), tmp_path / "old"
    )
    rows = [("anchor", "positive", "negative"), *zip(ASKED, FOUND, WRONG, strict=True)]
    (train := tmp_path / "a.tsv").write_text("\n".join(map("\t".join, rows)))
    flags = "--train", train, "--dev", train, "--epochs", 30, "--learning-rate", 0.01
    [best] = kbl_command(
        "finetune", "embed", "--model", tmp_path / "old", *flags, "--out", tmp_path / "new"
    )
    assert best["ndcg_at_10"] > kbl.evaluate(tmp_path / "old", train)["ndcg_at_10"]
    kbl_command("predict", tmp_path / "new", *ASKED, "--out", tmp_path / "a.npy")
    vectors = np.load(tmp_path / "a.npy")
    assert (vectors.shape, vectors.dtype) == ((5, 8), "float32")
    assert_allclose(vectors, kbl.load(tmp_path / "new").predict(ASKED, verbose=0), atol=1e-5)


def test_a_batch_of_one_pair_is_refused_as_it_has_no_negative():
    model = kbl.Embedder(small_encoder())
    with pytest.raises(kbl.InputError, match="one alone teaches nothing"):
        kbl.dataset(model, text=ASKED, text_pair=FOUND, batch_size=1)
    assert len(kbl.dataset(model, text=ASKED, text_pair=FOUND, negative=WRONG, batch_size=1)) == 5


def test_scores_may_be_typed_in_full_width(tmp_path):
    (path := tmp_path / "a.csv").write_text(
        "text,text_pair,score\n好,茶,４．５\n茶,书,1\n", "utf-8"
    )
    assert Embed().with_targets(read_pairs(path))["target"] == [4.5, 1]
