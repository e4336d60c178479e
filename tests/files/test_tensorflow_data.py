"""TFRecord files and `tf.data` datasets as tables. TensorFlow itself writes the files."""

import io
import pickle
import random
import sys
from collections import namedtuple

import fsspec
import numpy as np
import pytest
import tensorflow as tf

import keras_bert_layers as kbl
from keras_bert_layers.data.corpus import read_corpus
from keras_bert_layers.data.inputs import find_inputs
from keras_bert_layers.data.opening import as_table
from keras_bert_layers.data.reading import located_rows, stream_rows
from keras_bert_layers.data.schema import Schema
from keras_bert_layers.data.table import Reading
from keras_bert_layers.errors import InputError
from keras_bert_layers.tasks.pretrain.records import is_record_file
from keras_bert_layers.tf_io.datasets import reshuffles
from tests.helpers import small_encoder
from tests.reading import (
    read_entities,
    read_labelled,
    read_pairs,
    read_squad,
    read_tagged,
    stream,
)

Dataset = tf.data.Dataset
COMPRESSIONS = ["", "GZIP", "ZLIB"]
TEXTS = [f"cup {number} of the tea was 好喝" for number in range(40)]
LABELS = ["good", "bad"] * 20
ROWS = [{"text": text, "label": label} for text, label in zip(TEXTS, LABELS, strict=True)]
WORDS = [["We", "left", "Oslo"], ["Oslo"], ["In", "San", "Remo", "now"]]
TAGS = [["O", "O", "B-LOC"], ["B-LOC"], ["O", "B-LOC", "I-LOC", "O"]]
IMAGE = b"\x89PNG\r\n\x1a\n\xff\x00 some pixels here"


def feature(value):
    if value is None:
        return {}
    values = value if isinstance(value, list) else [value]
    if values and isinstance(values[0], int):
        return {"int64_list": {"value": values}}
    if values and isinstance(values[0], float):
        return {"float_list": {"value": values}}
    return {"bytes_list": {"value": [x.encode() if isinstance(x, str) else x for x in values]}}


def serialized(row):
    if isinstance(row, bytes):
        return row
    features = {name: feature(value) for name, value in row.items()}
    return tf.train.Example(features={"feature": features}).SerializeToString()


@pytest.fixture
def records(tmp_path):
    def write(rows, name="a.tfrecord", compression=""):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        with tf.io.TFRecordWriter(str(path), compression) as writer:
            for row in rows:
                writer.write(serialized(row))
        return path

    return write


@pytest.fixture
def shards(records):
    """Four shards, of which the first is empty."""
    parts = [[], ROWS[:10], ROWS[10:30], ROWS[30:]]
    names = [f"set/train.tfrecord-0000{number}-of-00004" for number in range(4)]
    return [records(part, name, "GZIP") for part, name in zip(parts, names, strict=True)]


def labelled(data, **flags):
    return read_labelled(data, **flags).records("text", "label")


def tagged(data):
    return [(list(row.words), list(row.tags)) for row in read_tagged(data)]


def generated(rows, **specs):
    return Dataset.from_generator(lambda: iter(rows), output_signature=specs)


def lists_of(dtype):
    return tf.TensorSpec([None], dtype)


@pytest.mark.parametrize("compression", COMPRESSIONS)
def test_any_texts_come_back_whatever_the_file_is_called(records, compression):
    rng = random.Random(0)
    letters = 'ab ,"\n\t\0é茶😀'
    texts = ["".join(rng.choices(letters, k=rng.randrange(30))) for _ in range(1100)]
    path = records([{"text": text} for text in texts], "data", compression)
    assert [row["text"] for row in stream(path)] == texts


@pytest.mark.parametrize("size", [0x8B1F, 0x9C78])
def test_a_length_that_looks_like_compression_is_not(records, size):
    row = {"text": "a" * 30_000}
    row = {"text": "a" * (30_000 + size - len(serialized(row)))}
    assert len(serialized(row)) == size
    assert list(stream(records([row], "data"))) == [row]


@pytest.mark.parametrize("compression", COMPRESSIONS)
def test_no_cut_passes_for_the_end_of_a_file(records, compression):
    path = records(ROWS[:3], compression=compression)
    whole = path.read_bytes()
    record = len(serialized(ROWS[0])) + 16
    cuts = {*range(1, len(whole), 31), record + 1, record + 11, len(whole) - 1}
    for cut in sorted(cuts):
        if cut < len(whole) and (compression or cut % record):
            path.write_bytes(whole[:cut])
            with pytest.raises(InputError, match=r"a\.tfrecord is .*cut"):
                list(stream(path))


def test_damage_is_named_by_its_record(records):
    path = records([{"text": f"tea {number:04}"} for number in range(1500)])
    path.write_bytes(path.read_bytes().replace(b"tea 1234", b"sea 1234"))
    with pytest.raises(InputError, match=r"a\.tfrecord is cut off or corrupt .* in record 1235\."):
        list(stream(path))
    with pytest.raises(InputError, match=r"record 2: this is no tf\.train\.Example"):
        list(stream(records([ROWS[0], b"plain text"])))


def test_bytes_that_are_not_text_matter_only_where_they_are_used(records):
    path = records([row | {"image/encoded": IMAGE, "thumbnail": IMAGE} for row in ROWS])
    assert labelled(path) == ROWS
    for role in ("text", "label"):
        path = records([*ROWS, ROWS[0] | {role: "好茶".encode("gb18030")}])
        with pytest.raises(InputError, match=f"record 41: '{role}' holds bytes that are not utf-8"):
            labelled(path)
    path = records([{"text": "好茶".encode("gb18030")}])
    assert list(stream(path, encoding="gb18030")) == [{"text": "好茶"}]


def test_numbers_and_lists(records):
    def labels(*values):
        rows = [{"text": TEXTS[0], "label": value} for value in values]
        return read_labelled(records(rows))["label"]

    assert labels(0, 2**40) == ["0", str(2**40)]
    assert labels(0.1, 4.5) == ["0.1", "4.5"]
    assert labels(["a"], ["a", "b"], []) == [("a",), ("a", "b"), ()]
    assert labels([0, 1, 1], [1, 0, 0]) == [("0", "1", "1"), ("1", "0", "0")]
    assert labels(*["a"] * 1000, ["a", "b"])[-2:] == ["a", ("a", "b")]


def test_missing_features(records):
    with pytest.raises(InputError, match="record 41: 'text' is missing"):
        labelled(records([*ROWS, {"label": "good"}]))
    with pytest.raises(InputError, match="record 41: 'text' is null"):
        labelled(records([*ROWS, {"text": None, "label": "good"}]))
    with pytest.raises(InputError, match="record 41: 'label' is missing"):
        labelled(records([*ROWS, {"text": "tea"}]))


def test_words_and_tags_in_examples_and_in_sequence_examples(records):
    expected = list(zip(WORDS, TAGS, strict=True))
    rows = [{"tokens": words, "tags": tags} for words, tags in expected]
    assert tagged(records(rows)) == expected
    sequences = []
    for words, tags in expected:
        lists = {"tokens": words, "tags": tags}
        lists = {name: {"feature": [*map(feature, steps)]} for name, steps in lists.items()}
        example = tf.train.SequenceExample(
            context={"feature": {"id": feature(7)}}, feature_lists={"feature_list": lists}
        )
        sequences.append(example.SerializeToString())
    assert tagged(records(sequences)) == expected


def test_features_under_a_prefix_are_spans_or_answers(records):
    spans = {"entities/start": [8], "entities/end": [12], "entities/type": ["LOC"]}
    rows = [{"text": "We left Oslo."} | spans, {"text": "Rain."} | {name: [] for name in spans}]
    found = [[tuple(x) for x in row.entities] for row in read_entities(records(rows))]
    assert found == [[("LOC", 8, 12)], []]

    asked = {"question": "Where?", "context": "Oslo, yes Oslo."}
    for starts in ([10], [0, 10]):
        answers = {"answers/text": ["Oslo"] * len(starts), "answers/answer_start": starts}
        found = read_squad(records([asked | answers, asked | {name: [] for name in answers}]))
        assert [row.answers for row in found] == [tuple(("Oslo", x) for x in starts), ()]


def test_tokens_are_refused_and_texts_are_a_corpus(records):
    path = records([{"input_ids": [2, 7, 3], "label_ids": 1, "guid": "train-1"}])
    with pytest.raises(InputError, match="is tokenized already"):
        labelled(path)
    path = records(ROWS[:2])
    assert not is_record_file(path)
    assert list(read_corpus(path)) == [TEXTS[0], None, TEXTS[1], None]


@pytest.mark.parametrize("compression", COMPRESSIONS)
def test_standard_input(records, monkeypatch, compression):
    data = records(ROWS, compression=compression).read_bytes()
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(data)))
    assert labelled("-") == ROWS


def test_shards_as_a_folder_a_glob_a_list_and_on_a_store(shards):
    folder = shards[0].parent
    (folder / "dataset_info.json").write_text("{}")
    (folder / "_SUCCESS").touch()
    store = fsspec.filesystem("memory")
    store.put(f"{folder}/", "/shards", recursive=True)
    try:
        urls = [f"memory://shards/{shard.name}" for shard in shards]
        remote = ["memory://shards", "memory://shards/train*", urls]
        for data in (folder, f"{folder}/train*", shards, [*map(str, shards * 2)], *remote):
            assert labelled(data) == ROWS
    finally:
        store.rm("/shards", recursive=True)
    assert labelled(shards[1]) == ROWS[:10]
    assert find_inputs([str(folder)]) == shards


def test_an_error_names_the_shard_and_its_own_record(shards, records):
    schema = Schema()
    row = pickle.loads(pickle.dumps(list(located_rows(as_table(shards, schema), schema))[12]))
    assert row.origin.at(row.line) == f"{shards[2]}, record 3"
    records([ROWS[0], {"label": "good"}], shards[3])
    with pytest.raises(InputError, match=r"00003-of-00004, record 2: 'text' is missing"):
        labelled(shards[0].parent)


def test_a_folder_with_splits_or_a_lost_shard_is_refused(shards, records, write, log):
    folder = shards[0].parent
    test = records(ROWS, "set/test.tfrecord-00000-of-00001")
    with pytest.raises(InputError, match=r"may be splits: test\.tfrecord-\*-of-00001, train"):
        labelled(folder)
    test.unlink()
    shards[2].unlink()
    with pytest.raises(InputError, match=r"lacks the shards train\.tfrecord-00002-of-00004"):
        labelled(folder)
    assert labelled(f"{folder}/*") == ROWS[:10] + ROWS[30:]
    assert "does not include the shards train.tfrecord-00002-of-00004" in log.text
    with pytest.raises(InputError, match=r"b\.csv is no TFRecord file"):
        labelled([shards[1], write("b.csv", "text,label\ntea,good\n")])


@pytest.mark.parametrize("size", [None, 1, 7])
def test_datasets_of_dicts_and_tuples(size):
    def sliced(parts):
        data = Dataset.from_tensor_slices(parts)
        return data.batch(size) if size else data

    named = namedtuple("named", ["text", "label"])(TEXTS, LABELS)
    as_columns = (np.array(TEXTS, object)[:, None], np.array(LABELS, object)[:, None])
    images = np.zeros((40, 2, 2, 3))
    with_images = {"review": TEXTS, "label": LABELS, "image": images, "png": [IMAGE] * 40}
    for parts in (with_images, (TEXTS, LABELS), ({"text": TEXTS}, LABELS), named, as_columns):
        assert labelled(sliced(parts)) == ROWS
    assert [row["text"] for row in stream(sliced(TEXTS))] == TEXTS
    assert labelled(sliced([*map(serialized, ROWS)])) == ROWS

    others = TEXTS[::-1]
    scores = np.arange(40, dtype="float32") / 10
    joined = np.array([TEXTS, others], object).T
    for parts in ((TEXTS, others, scores), ((TEXTS, others), scores), (joined, scores)):
        rows = read_labelled(sliced(parts))
        assert (rows["text"], rows["text_pair"]) == (TEXTS, others)
        assert rows["label"] == [str(number / 10) for number in range(40)]
    weighted = read_labelled(sliced((TEXTS, LABELS, scores)))
    assert (weighted["label"], weighted["sample_weight"][3]) == (LABELS, 0.3)
    assert read_pairs(sliced((TEXTS, others)))["text_pair"] == others


def test_a_reshuffled_dataset_keeps_labels_with_their_texts():
    data = Dataset.from_tensor_slices((TEXTS, LABELS)).shuffle(40, seed=0).batch(3)
    first, second = labelled(data), labelled(data)
    assert first != second
    assert sorted(first, key=str) == sorted(second, key=str) == sorted(ROWS, key=str)
    columns = {"text": data.map(lambda x, _: x), "label": data.map(lambda _, y: y)}
    with pytest.raises(InputError, match="cannot be one of several columns"):
        labelled(columns)


def test_answers_need_an_order_that_can_be_had_again():
    data = Dataset.from_tensor_slices(TEXTS)
    with pytest.raises(InputError, match="a new order each time"):
        kbl.predict(kbl.Classifier(small_encoder()), data.shuffle(40).batch(2))
    for fixed in (data.shuffle(40, reshuffle_each_iteration=False), data.shuffle(40).cache()):
        assert not reshuffles(fixed)
        assert list(stream(fixed)) == list(stream(fixed))


def test_an_endless_dataset_is_refused():
    endless = Dataset.from_tensor_slices((TEXTS, LABELS)).repeat()
    filtered = endless.filter(lambda *_: True)
    for data in (endless, filtered.batch(2)):
        with pytest.raises(InputError, match="repeats without end"):
            labelled(data)
    assert labelled(filtered.take(40)) == ROWS


def test_sentences_alone_and_in_ragged_and_padded_batches():
    numbers = [[["O", "B-LOC", "I-LOC"].index(tag) for tag in tags] for tags in TAGS]
    for tags, dtype in ((TAGS, tf.string), (numbers, tf.int32)):
        rows = [{"tokens": x, "tags": y} for x, y in zip(WORDS, tags, strict=True)]
        data = generated(rows, tokens=lists_of(tf.string), tags=lists_of(dtype))
        expected = [(row["tokens"], [*map(str, row["tags"])]) for row in rows]
        tuples = data.map(lambda row: (row["tokens"], row["tags"]))
        for each in (data, tuples, data.ragged_batch(2), data.padded_batch(2), data.batch(1)):
            assert tagged(each) == expected
        fixed = data.padded_batch(3, {"tokens": [6], "tags": [6]})
        for each in (fixed, fixed.unbatch()):
            assert tagged(each) == expected
    schema = Schema(words=True)
    assert [row["words"] for row in stream_rows(as_table(data, schema), schema)] == WORDS
    batches = Dataset.from_tensor_slices(["下雨了", "好茶"]).batch(2)
    assert [row["text"] for row in stream_rows(as_table(batches, schema), schema)][1] == "好茶"


def test_padding_never_becomes_a_label():
    labels = [[2, 3], [1], [4, 0]]
    rows = [{"text": text, "label": label} for text, label in zip(TEXTS, labels, strict=False)]
    data = generated(rows, text=tf.TensorSpec([], tf.string), label=lists_of(tf.int32))
    features = {"text": tf.io.VarLenFeature(tf.string), "label": tf.io.VarLenFeature(tf.int64)}
    examples = Dataset.from_tensor_slices([*map(serialized, rows)])
    sparse = examples.map(lambda record: tf.io.parse_single_example(record, features))
    padded = data.padded_batch(3, padding_values={"text": "", "label": -1})
    for each in (data, data.ragged_batch(2), padded, sparse, sparse.batch(2)):
        assert read_labelled(each)["label"] == [("2", "3"), ("1",), ("4", "0")]
    with pytest.raises(InputError, match="row 1: 'label' ends with 0, which may be a value or"):
        read_labelled(data.padded_batch(3))


def test_kept_columns_have_their_types(records):
    path = records([{"text": "tea", "id": 7, "price": 0.1}])
    [row] = located_rows(as_table(path, Schema(), Reading.of(keep="id,price")), Schema())
    assert row.kept == {"id": 7, "price": 0.1}


@pytest.mark.slow
def test_the_public_functions_take_them(shards):
    model = kbl.Classifier(small_encoder(), ["bad", "good"])
    data = Dataset.from_tensor_slices({"text": TEXTS, "label": LABELS}).batch(8)
    answers = kbl.predict(model, TEXTS)
    accuracy = np.mean([x["label"] == y for x, y in zip(answers, LABELS, strict=True)])
    for table in (data, shards, shards[0].parent / "train*"):
        assert kbl.predict(model, table) == answers
        assert kbl.evaluate(model, table)["accuracy"] == pytest.approx(accuracy)
        [(_, targets)] = kbl.dataset(model, table, batch_size=40, shuffle=False)
        assert targets.numpy().tolist() == [1, 0] * 20
