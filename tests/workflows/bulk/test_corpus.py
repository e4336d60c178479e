"""`kbl corpus`, and training on what it wrote."""

import shutil
import uuid
from collections import Counter
from pathlib import Path
from unittest import mock

import fsspec
import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from tokenizers import BertWordPieceTokenizer

import keras_bert_layers as kbl
from keras_bert_layers.data.corpus import read_corpus
from keras_bert_layers.io import places
from keras_bert_layers.io.remote import Url
from keras_bert_layers.tasks.pretrain import store, tokenizing
from keras_bert_layers.tasks.pretrain.encoding import chinese_tokens
from keras_bert_layers.tasks.pretrain.examples import examples
from keras_bert_layers.tasks.pretrain.store import Store
from keras_bert_layers.text.sentences import HAS_CHINESE, split_sentences
from tests.data import ROOT
from tests.fitting.support import weights
from tests.fitting.test_resume import STORED
from tests.helpers import TINY, VOCABULARY, published, slow_except
from tests.workflows.bulk.support import contents, times

DATA = ROOT / "training" / "data"
SPLITTERS = {"WordPiece": TINY, "a token with a space": TINY, "BPE": "answerdotai/ModernBERT-base"}
TOKENIZER = kbl.Tokenizer(VOCABULARY)
REFERENCE = BertWordPieceTokenizer({token: n for n, token in enumerate(VOCABULARY)})
LINES = st.lists(
    st.sampled_from(["Good tea.", "我们。", "a ж", "\u200b", "中国"]), min_size=1, max_size=6
)


@settings(max_examples=25, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(LINES, min_size=1, max_size=6), st.integers(1, 40), st.integers(1, 40))
def test_however_it_is_split_a_corpus_has_the_references_tokens(tmp_path, documents, shard, batch):
    documents = [["Snow."], *documents]
    (file := tmp_path / "a.txt").write_text("\n\n".join(map("\n".join, documents)), "utf-8")
    with mock.patch.multiple(tokenizing, SHARD_CHARACTERS=shard, BATCH_CHARACTERS=batch):
        text = tokenizing.prepare([file], TOKENIZER, tmp_path / "out", "utf-8").window(0, 0)
    ids = [[REFERENCE.encode(x, add_special_tokens=False).ids for x in each] for each in documents]
    sentences = [sentence for document in ids for sentence in document]
    assert (text.tokens >> 1).tolist() == [token for sentence in sentences for token in sentence]
    assert text.sentence_ends.tolist() == sorted({*np.cumsum([*map(len, sentences)])})
    assert text.document_ends.tolist() == sorted({*np.cumsum([sum(map(len, x)) for x in ids])})


@pytest.mark.parametrize("name", slow_except(SPLITTERS, "WordPiece"))
def test_real_text_gets_the_tokens_and_words_of_its_whole_sentences(name, tmp_path):
    """Tokenizing each distinct word only once must change nothing."""
    tokenizer = published(kbl.Tokenizer.load, SPLITTERS[name])
    if name == "a token with a space":
        grown = [*tokenizer.vocabulary, "cup of"]
        tokenizer = tokenizer.replace(vocabulary=grown, added_tokens=["cup of"])
    lines = [*read_corpus(DATA / "english.txt"), *read_corpus(DATA / "corpus.txt")]
    lines = [*filter(None, lines), "A  cup of\ttea,\u00a0\u0301x [SEP] " + "é" * 101]
    (file := tmp_path / "a.txt").write_text("\n".join(lines), "utf-8")
    text = tokenizing.prepare([file], tokenizer, tmp_path / "out").window(0, 0)
    sentences = [sentence for line in lines for sentence in split_sentences(line)]
    if tokenizer.pipeline:
        sentences = [x if HAS_CHINESE(x[0]) else f" {x}" for x in sentences]
    whole = tokenizer.split(sentences, special_tokens=False)
    assert (text.tokens >> 1).tolist() == whole.ids.values.numpy().tolist()
    assert text.sentence_ends.tolist() == sorted({*whole.ids.row_splits.numpy()[1:]})
    other = ~chinese_tokens(tokenizer)[text.tokens >> 1]
    assert ((text.tokens & 1 == 0) == whole.begins_word.values.numpy())[other].all()


def test_only_what_is_missing_or_changed_is_made_again(
    corpus, pretrainer, small_pieces, tmp_path, kbl_command
):
    out = tmp_path / "out"
    command = "corpus", corpus, "--model", pretrainer, "--out"
    [counts] = kbl_command(*command, out)
    first, everything = times(out, "shards/*"), times(out, "**/*.json")
    assert counts["documents"] == 27 and len(first) > 20
    kbl_command(*command, out)
    assert (times(out, "shards/*"), times(out, "**/*.json")) == (first, everything)

    lost, damaged, *_ = (out / "shards" / name for name in first)
    lost.unlink()
    (out / "store.json").write_text("")
    damaged.write_bytes(damaged.read_bytes()[:-1] + b"\x7f")
    with (corpus / "b.txt").open("a") as file:
        file.write(" Snow.")
    kbl_command(*command, out, "--overwrite")
    made = {name for name, time in times(out, "shards/*").items() if first.get(name) != time}
    assert len(made - {lost.name, damaged.name}) == 1 and len(times(out, "shards/*")) == len(first)
    kbl_command(*command, tmp_path / "afresh")
    assert contents(out) == contents(tmp_path / "afresh")


def test_small_files_share_shards_and_a_new_one_changes_few(tmp_path, small_pieces):
    files = [tmp_path / f"{n:03d}.txt" for n in range(200)]
    for number, file in enumerate(files):
        file.write_text(f"Tea {number} is good. " * 3)
    shards = []
    for chosen in (files[:9] + files[10:], files):
        tokenizing.prepare(chosen, TOKENIZER, tmp_path / "out")
        shards.append({*times(tmp_path / "out", "shards/*")})
    assert 5 < len(shards[1]) < 40 and len(shards[1] - shards[0]) <= 3


def test_it_trains_as_its_text_does_with_no_pass_over_that_text(
    corpus, pretrainer, small_pieces, tmp_path, kbl_command
):
    flags = "--model", pretrainer, "--steps", 3, "--batch-size", 4
    kbl_command("pretrain", corpus, *flags, "--out", tmp_path / "from-text")
    with mock.patch.object(tokenizing, "SHARD_CHARACTERS", 1700):
        kbl_command("corpus", corpus, "--vocab", pretrainer, "--out", tmp_path / "tokens")
    shutil.rmtree(corpus)
    kbl_command("pretrain", tmp_path / "tokens", *flags, "--out", tmp_path / "from-tokens")
    assert weights(tmp_path / "from-tokens") == weights(tmp_path / "from-text")
    assert not (tmp_path / "from-tokens" / "corpus").exists()
    assert kbl.evaluate(tmp_path / "from-text", tmp_path / "tokens")["mlm_loss"] > 0


def test_a_large_corpus_in_a_store_is_read_a_window_at_a_time(
    corpus, pretrainer, small_pieces, monkeypatch, kbl_command
):
    monkeypatch.setattr(store, "WINDOW", 1500)
    memory, bucket = fsspec.filesystem("memory"), f"memory://{uuid.uuid4().hex}"
    memory.put(str(corpus), f"{bucket}/text", recursive=True)
    kbl_command("corpus", f"{bucket}/text", "--model", pretrainer, "--out", f"{bucket}/tokens")
    assert not [url for url in places._copies if bucket in str(url)]

    reads = mock.patch.object(store, "read_shard", side_effect=store.read_shard)
    with reads as read, mock.patch.object(Url, "download", side_effect=AssertionError):
        sampler = examples(kbl.load(pretrainer), corpus=f"{bucket}/tokens")
        tokens, epochs = sampler.store, []
        for first in (0, tokens.windows):
            windows = []
            for number in range(first, first + tokens.windows):
                read.reset_mock()
                assert 1000 < len(tokens.window(5, number).tokens) < 2000
                windows.append(sorted(call.args[0].name for call in read.call_args_list))
            epochs.append(windows)
    every = Counter(shard["name"] for shard in tokens.indexes[0]["shards"])
    assert tokens.windows > 2 and epochs[0] != epochs[1]
    assert all(Counter(name for names in epoch for name in names) == every for epoch in epochs)

    def ids(data, count):
        return [x["token_ids"].numpy().tolist() for x, _ in data.take(count)]

    steps = ids(sampler.stream(4, 5, 0), 60)  # five windows
    assert ids(sampler.stream(4, 5, 37), 23) == steps[37:]
    with mock.patch.object(Store, "window", autospec=True, side_effect=Store.window) as window:
        ids(sampler.epoch(4, seed=1), 1000)
    assert {call.args[2] for call in window.call_args_list} == {*range(tokens.windows)}


def test_mistakes_stop_with_their_cause(corpus, pretrainer, tmp_path, kbl_command):
    out = tmp_path / "out"
    make = "corpus", corpus, "--model", pretrainer, "--out"
    train = "--model", pretrainer, "--steps", 1, "--out", tmp_path / "run"
    assert "is not empty" in kbl_command(*make, pretrainer, status=2)
    (corpus / "d.jsonl").write_text('{"text": "Tea."}\n{"text": "Snow."}\n{"text": 1')
    assert "d.jsonl, line 3" in kbl_command(*make, out, status=2)
    assert "is unfinished" in kbl_command("pretrain", out, *train, status=2)
    (corpus / "d.jsonl").unlink()
    kbl_command(*make, out)
    for words, message in [
        ([out, "--no-lowercase"], "another vocabulary or casing"),
        ([out, "--encoding", "utf-8"], "--encoding has no use"),
        ([out, corpus], "with no text beside them"),
    ]:
        assert message in kbl_command("pretrain", *words, *train, status=2)
    shutil.copytree(out, tmp_path / "out2")
    assert store.find_corpus([tmp_path / "ou*"]) == [out, tmp_path / "out2"]
    next(out.glob("shards/*")).unlink()
    assert "missing or damaged" in kbl_command("pretrain", out, *train, status=2)


def test_a_corpus_of_version_1_is_kept_and_then_trains_without_its_text(
    tmp_path, kbl_command, monkeypatch
):
    shutil.copytree(STORED, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    model, before = kbl.load("model"), contents(Path("run/corpus"), "*.bin")
    with pytest.raises(kbl.InputError, match="did not note its tokenizer"):
        kbl.dataset(model, corpus="run/corpus")
    kbl_command("corpus", "corpus.txt", "--model", "model", "--out", "run/corpus")
    assert before and contents(Path("run/corpus"), "*.bin") == before
    old, new = (examples(model, corpus=x).store.window(0, 0) for x in ("run/corpus", "corpus.txt"))
    np.testing.assert_equal(old.arrays(), new.arrays())

    Path("corpus.txt").write_text("Tea.\n\nSnow.")
    command = "corpus", "corpus.txt", "--model", "model", "--out", "run/corpus"
    assert "holds a finished corpus" in kbl_command(*command, status=2)
    assert kbl_command(*command, "--overwrite")
    assert not contents(Path("run/corpus"), "*.bin")
