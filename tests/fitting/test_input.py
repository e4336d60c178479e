"""A step's rows depend on the seed and the step alone: not on who draws them, or on a restart."""

import itertools
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import keras_bert_layers as kbl
from keras_bert_layers.data.rows import Rows
from keras_bert_layers.fitting.batching import Share
from keras_bert_layers.models.datasets import examples_of
from keras_bert_layers.tasks.pretrain import record_index
from keras_bert_layers.tasks.pretrain.examples import examples
from tests.data import ROOT
from tests.helpers import run_python, small_encoder

MODEL = kbl.Pretrainer(small_encoder())


def write_records(path, numbers):
    """Each record has its own number as its masked position, by which it can be told."""
    with tf.io.TFRecordWriter(str(path)) as writer:
        for number in numbers:
            row = {"input_ids": [2, 4, 3], "input_mask": [1, 1, 1], "segment_ids": [0, 0, 0]}
            row |= {"masked_lm_positions": [number], "masked_lm_ids": [7]}
            example = tf.train.Example()
            for name, values in (row | {"next_sentence_labels": [0]}).items():
                example.features.feature[name].int64_list.value.extend(values)
            example.features.feature["masked_lm_weights"].float_list.value.append(1)
            writer.write(example.SerializeToString())


@pytest.fixture
def records(tmp_path, monkeypatch):
    monkeypatch.setattr(record_index, "BLOCK", 16)
    monkeypatch.setattr(record_index, "WINDOW", 3)
    write_records(tmp_path / "a.tfrecord", range(1500))
    write_records(tmp_path / "b.tfrecord", range(1500, 2000))
    return lambda: examples(MODEL, corpus=tmp_path, store=tmp_path / "index")


@pytest.fixture(params=["text", "records", "table"])
def source(request, tmp_path):
    if request.param == "records":
        return request.getfixturevalue("records")()
    if request.param == "text":
        corpus = ROOT / "training" / "data" / "corpus.txt"
        return examples(MODEL, corpus=corpus, store=tmp_path, whole_words=True)
    texts = ["tea " * size for size in range(19)]  # the last batch leaves two replicas empty
    rows = Rows.of([{"text": text, "target": 0} for text in texts])
    return examples_of(kbl.Classifier(MODEL.encoder, 2), rows)


def rows_of(batches):
    return [
        (ids[mask > 0].tolist(), [column.tolist() for column in rest])
        for x, y in batches
        for ids, mask, *rest in zip(
            *(x[name].numpy() for name in ("token_ids", "padding_mask")),
            *(t.numpy() for t in tf.nest.flatten([x.get("mask_positions", []), y])),
            strict=True,
        )
    ]


def test_two_workers_with_two_replicas_each_draw_the_rows_of_one(source):
    whole = [rows_of([batch]) for batch in source.stream(8, 5, 0).take(6)][2:]
    workers = [iter(source.stream(8, 5, 2, share=Share(first, 2, 4))) for first in (0, 2)]
    shared = [rows_of(next(worker) for worker in workers for _ in range(2)) for _ in whole]
    assert shared == whole
    assert rows_of(source.stream(8, 6, 3).take(1)) != whole[1]


def numbers(batches):
    return np.concatenate([x["mask_positions"][:, 0] for x, _ in batches]).tolist()


def test_each_epoch_of_records_has_every_one_once_in_a_new_order(records):
    source = records()
    first, second = np.reshape(numbers(source.stream(50, 0, 0).take(80)), (2, -1)).tolist()
    assert sorted(first) == sorted(second) == numbers(source.epoch(64, None)) == [*range(2000)]
    assert first != second and np.mean(np.diff(first) == 1) < 0.05
    epoch = source.epoch(64, seed=0)
    assert len(epoch) == 32 and numbers(epoch) != numbers(epoch)


def test_resuming_reads_only_the_blocks_from_there_on(records, monkeypatch):
    expected = numbers(records().stream(10, 0, 0).skip(150).take(2))
    read, sizes = record_index.read_range, []
    monkeypatch.setattr(record_index, "read_range", lambda *a: sizes.append(a) or read(*a))
    draw, starts = record_index.RecordIndex.read, []

    def no_further(index, seed, start, stop):
        """How far prefetching gets depends on timing, so it is given the second batch again."""
        starts.append(start)
        return draw(index, seed, min(start, 1510), min(stop, 1520))

    monkeypatch.setattr(record_index.RecordIndex, "read", no_further)
    assert numbers(records().stream(10, 0, 150).take(2)) == expected
    assert min(starts) == 1500
    assert 0 < len(sizes) <= 15  # of 126, of which 94 were trained on


def test_records_that_are_damaged_or_change_after_indexing_are_refused(records, tmp_path):
    source, file = records(), tmp_path / "a.tfrecord"
    data = bytearray(file.read_bytes())
    data[len(data) // 2] ^= 1
    file.write_bytes(data)
    with pytest.raises(kbl.InputError, match=r"a\.tfrecord has changed since it was indexed"):
        source.index.read(None, 0, 2000)
    (tmp_path / "index" / "records.json").unlink()
    with pytest.raises(kbl.InputError, match=r"a\.tfrecord is cut off or corrupt after byte"):
        records()


def test_records_are_found_after_the_working_directory_changes(records, tmp_path, monkeypatch):
    records()
    monkeypatch.chdir(tmp_path)
    index = record_index.RecordIndex([Path("a.tfrecord")], tmp_path / "other index")
    monkeypatch.chdir(tmp_path.parent)
    expected = list(tf.data.TFRecordDataset(tmp_path / "a.tfrecord").as_numpy_iterator())
    assert index.read(None, 0, index.size) == expected


def test_every_token_of_a_row_is_masked_as_often_as_any_other(tmp_path):
    (tmp_path / "corpus.txt").write_text("tea " * 20)
    model = kbl.Pretrainer(MODEL.encoder, nsp=False)
    sampler = examples(model, corpus=tmp_path / "corpus.txt", store=tmp_path / "store")
    batches = itertools.islice(sampler.stream(1000, 0, 0), 10)
    full = [x["mask_positions"][np.sum(x["padding_mask"], 1) == 22][:, :3] for x, _ in batches]
    shares = np.bincount(np.ravel(np.vstack(full)))[1:] / len(np.vstack(full))
    np.testing.assert_allclose(shares, np.full(20, 0.15), atol=0.015)


@pytest.mark.slow
def test_a_program_can_end_while_its_batches_are_being_drawn(tmp_path):
    code = """
        import sys, keras_bert_layers as kbl
        from tests.helpers import small_encoder
        files = {"corpus": "training/data/corpus.txt", "store": sys.argv[1]}
        batches = iter(kbl.dataset(kbl.Pretrainer(small_encoder()), steps=10**6, **files))
        print(len([next(batches) for _ in range(500)]))
    """
    assert run_python(code, tmp_path) == "500\n"
