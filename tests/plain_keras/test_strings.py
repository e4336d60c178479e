"""Texts given straight to a task model, in every form that Keras users have them."""

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose

import keras_bert_layers as kbl
from keras_bert_layers.backend import keras
from tests.helpers import randomised, small_encoder, weights_of

TEXTS = ["good tea", "a very bad film", "snow in oslo", "tea", "who left", "the film is good"]
LABELS, INDICES = ["good", "bad", "bad", "good", "bad", "good"], [1, 0, 0, 1, 0, 1]
FRAME = pd.DataFrame({"review": TEXTS, "label": LABELS}, index=[9, 4, 7, 1, 0, 2])
Data = tf.data.Dataset.from_tensor_slices


def classifier(**options):
    model = randomised(kbl.Classifier(small_encoder(num_layers=1), ["bad", "good"], **options))
    model.compile(keras.optimizers.SGD(0.1))
    return model


@pytest.fixture(scope="module")
def model():
    return classifier()


SINGLE = {
    "list": (TEXTS, LABELS),
    "array": (np.array(TEXTS), np.array(INDICES)),
    "column": (np.array(TEXTS, object)[:, None], INDICES),
    "pandas": (FRAME["review"], FRAME["label"].astype("category")),
    "frame": (FRAME, None),
    "tensor": (tf.constant(TEXTS), tf.constant(LABELS)),
    "tf.data": (Data((TEXTS, LABELS)).batch(4), None),
}
PAIRS = {
    "columns": (TEXTS, TEXTS[::-1]),
    "rows": [*zip(TEXTS, TEXTS[::-1], strict=True)],
    "dict": {"text": TEXTS, "text_pair": TEXTS[::-1]},
    "frame": pd.DataFrame({"text": TEXTS, "text_pair": TEXTS[::-1]}),
}


def loss_of(logits):
    return np.mean(np.log(np.exp(logits).sum(1)) - logits[range(6), INDICES])


@pytest.mark.parametrize("form", SINGLE)
def test_texts_give_what_their_tokens_do(form, model):
    (x, y), logits = SINGLE[form], model(model.tokenizer(TEXTS)).numpy()
    assert model.evaluate(x, y, verbose=0)[0] == pytest.approx(loss_of(logits), abs=1e-5)
    x = Data(TEXTS).batch(4) if form == "tf.data" else x
    assert_allclose(model.predict(x, verbose=0), logits, atol=1e-5)


@pytest.mark.parametrize("form", PAIRS)
def test_pairs_give_what_their_tokens_do(form, model):
    logits = model(model.tokenizer(TEXTS, TEXTS[::-1])).numpy()
    assert_allclose(model.predict(PAIRS[form], batch_size=4, verbose=0), logits, atol=1e-5)
    assert model.evaluate(PAIRS[form], LABELS, verbose=0)[0] == pytest.approx(
        loss_of(logits), abs=1e-5
    )


def test_fit_on_texts_is_fit_on_tokens():
    by_text, by_data, by_tokens = classifier(), classifier(), classifier()
    options = {"batch_size": 2, "shuffle": False, "verbose": 0}
    found = by_text.fit(FRAME["review"], FRAME["label"], validation_split=0.3, **options).history
    held_out = TEXTS[4:], LABELS[4:]
    by_data.fit(Data((TEXTS[:4], INDICES[:4])), validation_data=held_out, **options)
    tokens = {name: x.numpy() for name, x in by_tokens.tokenizer(TEXTS).items()}
    expected = by_tokens.fit(tokens, np.array(INDICES), validation_split=0.3, **options).history
    assert {k: v[0] for k, v in found.items()} == pytest.approx(
        {k: v[0] for k, v in expected.items()}
    )
    for name, weight in weights_of(by_tokens).items():
        assert_allclose(
            [weights_of(by_text)[name], weights_of(by_data)[name]], [weight] * 2, atol=1e-5
        )


def test_a_tagger_and_an_answerer_take_their_own_columns_and_a_weight_for_each_row():
    tagger = randomised(kbl.Tagger(small_encoder(num_layers=1), ["O", "B-X"], max_length=8))
    tagger.compile()
    words, tags = [["tea"] * 20, ["snow"]], [["O"] * 20, ["B-X"]]
    weighted = tagger.evaluate(words, tags, sample_weight=[0, 1], verbose=0)[0]
    assert weighted == pytest.approx(tagger.evaluate(words[1:], tags[1:], verbose=0)[0], abs=1e-5)
    assert tagger.predict(TEXTS, batch_size=1, verbose=0).shape == (6, 6, 2)

    reader = kbl.QuestionAnswerer(small_encoder(num_layers=1), max_length=16)
    table = {
        "question": ["who"] * 2,
        "context": ["tea " * 30, "snow"],
        "answers": [None, ("snow", 0)],
    }
    [(_, _, weights)] = kbl.dataset(reader, table, sample_weight=[2, 3], shuffle=False)
    assert len(weights) > 3 and weights.numpy().tolist() == [2] * (len(weights) - 1) + [3]


def test_tables_in_memory_give_what_lists_and_files_do(model, tmp_path, caplog):
    expected = kbl.predict(model, TEXTS)
    assert kbl.predict(model, FRAME) == kbl.predict(model, {"text": FRAME["review"]}) == expected
    assert "not used" not in caplog.text
    assert kbl.predict(model, FRAME.assign(text_pairs="a")) == expected
    assert "not used: 'label', 'text_pairs'." in caplog.text
    FRAME.to_csv(tmp_path / "table.csv", index=False)
    assert kbl.evaluate(model, FRAME) == kbl.evaluate(model, tmp_path / "table.csv")
    renamed = FRAME.rename(columns={"review": "a", "label": "b"})
    [(_, y)] = kbl.dataset(model, renamed, text="a", labels="b", shuffle=False)
    assert y.numpy().tolist() == INDICES


def test_a_corpus_may_be_a_list_of_documents(tmp_path):
    model, documents = kbl.Pretrainer(small_encoder()), ["Good tea. Bad film.", "我们喜欢。中国。"]
    (tmp_path / "corpus.txt").write_text("\n\n".join(documents), "utf-8")
    [listed], [filed] = (
        kbl.dataset(model, corpus=corpus, shuffle=False).as_numpy_iterator()
        for corpus in (documents, [str(tmp_path / "corpus.txt")])
    )
    np.testing.assert_equal(listed, filed)
    with pytest.raises(kbl.InputError, match=r"No file found at copus\.txt"):
        kbl.dataset(model, corpus=["copus.txt"])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m: m(TEXTS), "also take the texts themselves"),
        (lambda m: m.fit(TEXTS), "need y, their labels"),
        (lambda m: m.fit(TEXTS, LABELS[:5]), "text has 6, label has 5"),
        (lambda m: m.fit(["tea", np.nan], [0, 1]), "row 1: 'text' is null, not a text"),
        (lambda m: m.fit(Data((TEXTS, INDICES))), "Batch a dataset once"),
        (lambda m: m.predict(Data((TEXTS, TEXTS)).batch(2)), "labels or second texts"),
        (lambda m: m.predict([("a", "b", "c")]), "Each row has 3 texts"),
        (lambda m: m.predict({"premise": TEXTS, "hypothesis": TEXTS}), "holds pairs"),
        (lambda m: kbl.predict(m, TEXTS, batch_size=8), "leave out `batch_size=`"),
        (lambda m: kbl.predict(m, TEXTS, pair=TEXTS), "no argument `pair=`"),
        (
            lambda m: kbl.predict(m, pd.DataFrame({"a": TEXTS, "b": TEXTS})),
            "the text could be any of 'a', 'b'",
        ),
        (lambda m: kbl.dataset(m, text=TEXTS, lables=LABELS), "Did you mean `labels=`"),
        (
            lambda m: kbl.dataset(m, FRAME, sample_weight=[1, -1, 1, 1, 1, 1]),
            "row 1: a sample_weight cannot be negative",
        ),
        (lambda m: kbl.evaluate(m, FRAME.assign(label="other")), "the data, row 0"),
    ],
)
def test_mistakes_are_named(call, message, model):
    with pytest.raises(kbl.InputError, match=message):
        call(model)


@pytest.mark.parametrize("task", ["classify", "tag"])
def test_fit_reads_a_dataset_of_dicts_as_the_table_that_it_holds(task):
    columns = {"text": TEXTS, "label": LABELS}
    if task == "tag":
        columns = {"words": [["in", "oslo"], ["good", "tea"]] * 3}
        columns["tags"] = [["O", "B-LOC"], ["O", "O"]] * 3
    kind, labels = (kbl.Tagger, ["O", "B-LOC"]) if task == "tag" else (kbl.Classifier, set(LABELS))
    histories = []
    for data, size in [(columns, 2), (Data(columns).batch(2), None)]:
        model = randomised(kind(small_encoder(), sorted(labels)))
        model.compile(keras.optimizers.SGD(0.1))
        histories.append(model.fit(data, batch_size=size, validation_data=data, verbose=0).history)
        assert model.optimizer.iterations.numpy() == 3
    assert histories[1]["loss"] == histories[0]["loss"]
    assert histories[1]["val_loss"] == pytest.approx(histories[0]["val_loss"])
