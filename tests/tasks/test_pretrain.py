import itertools
import sys

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score

import keras_bert_layers as kbl
from keras_bert_layers.tasks.pretrain import pairs
from keras_bert_layers.tasks.pretrain.examples import examples
from keras_bert_layers.tasks.pretrain.masking import Masker
from tests.helpers import VOCABULARY, randomised, run_python, small_encoder

TOKENIZER = kbl.Tokenizer(VOCABULARY)


@pytest.fixture(scope="module")
def model():
    return randomised(kbl.Pretrainer(small_encoder()))


def batch(sampler, rows, step=0):
    return sampler.rows(sampler.store.window(0, 0), sampler.noise(0, step, 0, rows))


def sampler(model, folder, text, **options):
    (folder / "corpus.txt").write_text(text, "utf-8")
    return examples(model, corpus=folder / "corpus.txt", store=folder / "store", **options)


@pytest.fixture(scope="module")
def varied(model, tmp_path_factory):
    """Documents of 1 to 200 sentences, of 2 to 40 tokens."""
    rng = np.random.default_rng(0)
    documents = [
        " ".join("A " + "tea " * rng.integers(0, 39) + "." for _ in range(size))
        for size in [1, 1, 2, 3, 5, 30, 200, 200] * 5
    ]
    return sampler(model, tmp_path_factory.mktemp("varied"), "\n\n".join(documents))


def test_masking_has_the_papers_rates(varied):
    hidden, targets, tokens = [], [], 0
    for step in range(20):
        x, y = batch(varied, 200, step)
        used = y["mlm_logits"] >= 0
        hidden += list(np.take_along_axis(x["token_ids"], x["mask_positions"], 1)[used])
        targets += list(y["mlm_logits"][used])
        tokens += x["padding_mask"].sum() - 3 * 200
    hidden, targets = np.array(hidden), np.array(targets)
    assert len(targets) / tokens == pytest.approx(0.15, abs=0.003)
    assert (hidden == TOKENIZER.special.mask).mean() == pytest.approx(0.8, abs=0.006)
    assert (hidden == targets).mean() == pytest.approx(0.1, abs=0.006)
    assert targets.min() > 4
    assert hidden.min() == TOKENIZER.special.mask


def test_pairs_are_even_and_random_ones_come_from_another_document(varied):
    noise, store = np.random.default_rng(0).random((5000, pairs.DRAWS)), varied.store.window(0, 0)
    *spans, coins = pairs.draw_pair(store, noise, 125)
    drawn = [*zip(*(map(slice, s.start, s.start + s.size) for s in spans), coins, strict=True)]
    for a, b, label in drawn:
        first, last, start, end = store.document_ends.searchsorted(
            [a.start, a.stop - 1, b.start, b.stop - 1], "right"
        )
        assert (first, start) == (last, end)
        assert b.start == a.stop and start == first if label == 0 else start != first
        assert a.stop > a.start and b.stop > b.start and a.stop - a.start + b.stop - b.start <= 125
    labels = [label for *_, label in drawn]
    assert np.mean(labels) == pytest.approx(0.5, abs=0.02)
    sizes = np.array([(a.stop - a.start, b.stop - b.start) for a, b, _ in drawn])
    for clue in (*sizes.T, sizes.sum(1), sizes.sum(1) == 125):
        assert roc_auc_score(labels, clue) == pytest.approx(0.5, abs=0.025)
    short = np.mean(pairs.draw_length(noise, 125) < 125)
    assert short == pytest.approx(0.1, abs=0.01)


def test_a_batch_is_a_pure_function_of_seed_and_step(varied):
    def ids(seed, start):
        return [x["token_ids"].numpy().tolist() for x, _ in varied.stream(2, seed, start).take(3)]

    assert ids(0, 0)[2] == ids(0, 2)[0] != ids(1, 2)[0]
    epochs = varied.epoch(2, seed=0).take(1).repeat(2)
    first, second = (x["token_ids"].numpy().tolist() for x, _ in epochs)
    assert first != second


@given(
    st.lists(st.tuples(st.integers(0, 20), st.booleans()), min_size=1, max_size=40),
    st.floats(0.05, 0.9),
)
def test_masking_takes_whole_words_and_changes_nothing_else(tokens, rate):
    ids = np.array([[2, *(token for token, _ in tokens)]])
    continues = np.array([[False, *(joined and token > 4 for token, joined in tokens)]])
    masker = Masker(TOKENIZER, rate, 41, whole_words=True)
    masked = masker(np.random.default_rng(0).random((1, masker.draws)), ids, continues)
    used = masked.targets[0] >= 0
    chosen = np.isin(np.arange(ids.size), masked.positions[0][used])
    assert (masked.targets[0][used] == ids[0][chosen]).all()
    assert (ids[0][chosen] > 4).all()
    assert (masked.token_ids[0] == ids[0])[~chosen].all()
    word = np.cumsum(~continues[0])
    assert not set(word[chosen]) & set(word[~chosen & (ids[0] > 4)])


def test_segmented_chinese_is_masked_by_word_and_unsegmented_is_refused(tmp_path, caplog):
    model = kbl.Pretrainer(small_encoder(), nsp=False)
    x, y = batch(sampler(model, tmp_path, "我们 喜欢 图书馆", whole_words=True), 1000)
    rows = y["mlm_logits"][x["padding_mask"].sum(1) == 9]
    assert {"".join(VOCABULARY[i] for i in row if i >= 0) for row in rows} == {
        "我们",
        "喜欢",
        "图书馆",
    }
    assert "nsp_logits" not in y
    assert "no spaces" not in caplog.text
    with pytest.raises(kbl.InputError, match="no spaces between words"):
        sampler(model, tmp_path, "我们喜欢图书馆", whole_words=True)


def test_the_store_is_reused_until_corpus_or_vocabulary_change(model, tmp_path):
    def written(model, text):
        store = sampler(model, tmp_path, text).store
        [shard] = (tmp_path / "store" / "shards").iterdir()
        return shard.stat().st_mtime_ns, store.facts

    when, facts = written(model, "Good tea. Bad ж.\n\n中国。")
    assert [facts[name] for name in ("documents", "sentences", "tokens", "unknown")] == [2, 3, 9, 1]
    assert written(model, "Good tea. Bad ж.\n\n中国。")[0] == when
    assert written(model, "Good tea. Bad tea.\n\n中国。")[1]["unknown"] == 0
    assert written(kbl.add_words(model, ["ж"]), "Good tea. Bad ж.\n\n中国。")[1]["unknown"] == 0


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("\n \n", "empty"),
        ("One document. Two sentences.", "two or more documents"),
        ("\0\1\2\3" * 99, "is not text"),
    ],
)
def test_useless_corpora_are_refused(model, tmp_path, text, message):
    with pytest.raises(kbl.InputError, match=message):
        sampler(model, tmp_path, text)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads Linux's count of peak memory")
def test_preparing_ten_times_the_text_or_one_huge_line_takes_no_more_memory(tmp_path):
    code = """
        import sys, pathlib, keras_bert_layers as kbl
        from keras_bert_layers.tasks.pretrain.tokenizing import prepare
        from tests.helpers import VOCABULARY
        path = pathlib.Path(sys.argv[1], "corpus.txt")
        for n, gap in [(100, "\\n\\n"), (1000, " ")]:
            with path.open("w") as file:
                file.writelines(["The tea is very good and the film was bad. " * 2300 + gap] * n)
            prepare([path], kbl.Tokenizer(VOCABULARY), path.with_name("store"))
            # Not `ru_maxrss`, which would start from pytest's own peak.
            print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
    """
    small, large = map(int, run_python(code, tmp_path).split())
    assert large - small < 40_000  # kB; the whole line as code points would be 400,000


def test_googles_tfrecords(model, tmp_path):
    row = {
        "input_ids": [2, 4, 3, 9, 3, 0],
        "input_mask": [1, 1, 1, 1, 1, 0],
        "segment_ids": [0, 0, 0, 1, 1, 0],
        "masked_lm_positions": [1, 0],
        "masked_lm_ids": [7, 0],
        "next_sentence_labels": [1],
    }
    example = tf.train.Example()
    for name, values in row.items():
        example.features.feature[name].int64_list.value.extend(values)
    example.features.feature["masked_lm_weights"].float_list.value.extend([1, 0])
    with tf.io.TFRecordWriter(str(tmp_path / "examples.tfrecord")) as writer:
        for record in itertools.repeat(example.SerializeToString(), 3):
            writer.write(record)
    batches = kbl.dataset(model, corpus=tmp_path, store=tmp_path / "index", steps=2, batch_size=2)
    (x, y), _ = batches
    assert x["token_ids"].numpy().tolist() == [[2, 4, 3, 9, 3]] * 2
    assert (y["mlm_logits"][0].numpy().tolist(), y["nsp_logits"][0]) == ([7, -100], 1)
    assert kbl.evaluate(model, tmp_path / "examples.tfrecord")["mlm_loss"] > 0


def test_masks_are_filled_from_left_to_right(model):
    text = "[MASK] tea is [MASK]"
    inputs = model.tokenizer(text, "snow") | {"mask_positions": tf.constant([[1, 4]])}
    logits = model(inputs)
    row, empty = kbl.predict(model, [text, "tea"], text_pair=["snow", ""])
    best = np.argsort(-logits["mlm_logits"][0])[:, :5]
    assert [[c["token"] for c in mask] for mask in row["masks"]] == np.array(VOCABULARY)[
        best
    ].tolist()
    assert row["is_next"] == pytest.approx(
        float(tf.nn.softmax(logits["nsp_logits"])[0, 0]), abs=1e-5
    )
    assert empty["masks"] == []


def test_added_words_grow_the_table_and_the_bias_together(model):
    grown = kbl.add_words(model, ["Oolong", "tea", "杯"])
    assert grown.tokenizer("oolong 杯")["token_ids"][0, 1:3].numpy().tolist() == [
        len(VOCABULARY),
        len(VOCABULARY) + 1,
    ]
    for name in ("embedding/tokens", "mlm/bias"):
        old, new = (m.named_weights()[name].numpy() for m in (model, grown))
        assert len(new) == len(old) + 2
        assert (new[:-2] == old).all()
    with pytest.raises(
        kbl.InputError, match=f"{len(VOCABULARY) + 2} entries.*{len(VOCABULARY)} rows"
    ):
        kbl.Encoder(model.encoder.config, grown.tokenizer)
