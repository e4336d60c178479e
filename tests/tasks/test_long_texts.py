import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import logsumexp, softmax

import keras_bert_layers as kbl
from keras_bert_layers.backend import keras
from tests.helpers import VOCABULARY, randomised, small_encoder

LETTERS = " ".join("abcdefghijklmnopqrstuvwxyz")


def rows_of(model, **texts):
    [(x, _)] = kbl.dataset(model, **texts, labels=[0] * len(texts["text"]), shuffle=False)
    names = {"[CLS]": "<", "[SEP]": ">", "[PAD]": ""}
    tokens = ([VOCABULARY[n] for n in row] for row in x["token_ids"].numpy())
    return ["".join(names.get(token, token) for token in row) for row in tokens]


@pytest.mark.parametrize(
    ("way", "single", "pair"),
    [
        ("start", "<abcdefghijkl>", "<1>abcdefghij>"),
        ("ends", "<abcrstuvwxyz>", "<1>abstuvwxyz>"),
        (
            "windows",
            "<abcdefghijkl><jklmnopqrstu><stuvwxyz>",
            "<1>abcdefghij><1>ijklmnopqr><1>qrstuvwxyz>",
        ),
    ],
)
def test_what_is_read_of_a_long_text(way, single, pair):
    model = kbl.Classifier(small_encoder(), 2, max_length=14, long_texts=way)
    assert rows_of(model, text=[LETTERS, "a b", ""]) == [single, "<ab>", "<>"]
    assert rows_of(model, text=["1"], text_pair=[LETTERS]) == [pair]
    [with_nothing] = rows_of(model, text=[LETTERS], text_pair=[" "])
    assert with_nothing == ("<abrstuvwxyz>>" if way == "ends" else "<abcdefghijk>>")


@pytest.mark.parametrize("labels", [3, None], ids=["classes", "regression"])
def test_windows_are_pooled_alike_in_training_and_in_answers(labels, tmp_path):
    model = randomised(kbl.Classifier(small_encoder(), labels, max_length=14, long_texts="windows"))
    plain = randomised(kbl.Classifier(small_encoder(), labels, max_length=14))
    each = plain.predict([LETTERS[:23], LETTERS[18:41], LETTERS[36:], "a b"], verbose=0)
    pooled = logsumexp(each[:3], 0) - np.log(3) if labels else each[:3].mean(0)
    texts, expected = ["a b", LETTERS], np.stack([each[3], pooled])
    assert_allclose(model.predict(texts, verbose=0), expected, atol=1e-5)

    kbl.save(model, tmp_path / "folder")
    model.save(tmp_path / "model.keras")
    again = keras.saving.load_model(tmp_path / "model.keras")
    assert_allclose(again.predict(texts, verbose=0), expected, atol=1e-5)
    rows = kbl.predict(tmp_path / "folder", texts)
    found = [[*row["scores"].values()] if labels else [row["score"]] for row in rows]
    assert_allclose(found, softmax(expected, 1) if labels else expected, atol=1e-5)
    assert not any("truncated" in row for row in rows)
