"""Public data sets have the numbers of records that their description gives."""

import pytest

from keras_bert_layers.data.corpus import find_files, read_corpus
from keras_bert_layers.errors import InputError
from keras_bert_layers.tasks.classify.labels import encode_targets, infer_targets
from tests.data import data_path
from tests.reading import read_labelled, read_squad, read_tagged, stream

# folder: the rows of each file, whether they are pairs, the kind, the number of labels
TABLES = {
    "sst2": ({"train.tsv": 67_349, "dev.tsv": 872}, False, "multi-class", 2),
    "mrpc": ({"train.tsv": 3668, "dev.tsv": 408}, True, "multi-class", 2),
    "rte": ({"train.tsv": 2490, "dev.tsv": 277}, True, "multi-class", 2),
    "stsb": ({"train.tsv": 5749, "dev.tsv": 1500}, True, "regression", 0),
    "snli-sample": ({"train.tsv": 1666, "dev.tsv": 200, "test.tsv": 400}, True, "multi-class", 3),
    "sick": ({"SICK_train.txt": 4500, "SICK_trial.txt": 500}, True, "multi-class", 3),
    "goemotions": ({"train-first15000.tsv": 15_000, "dev.tsv": 5426}, False, "multi-label", 28),
    "chnsenticorp": ({"train-first4000.tsv": 4000, "dev.tsv": 1200}, False, "multi-class", 2),
    "tnews": ({"train_few_all.json": 1185, "dev_few_all.json": 1098}, False, "multi-class", 15),
    "lcqmc": ({"dev.txt": 8802, "test.txt": 12_500}, True, "multi-class", 2),
}
QUESTIONS = {
    "squad1/dev-v1.1.json": 10_570,
    "squad1/train-v1.1-first11.json": 3807,
    "squad2/dev-v2.0-part.json": 6078,
    "cmrc2018/cmrc2018_dev.json": 3219,
    "cmrc2018/cmrc2018_trial.json": 1002,
    "xquad/xquad.en.json": 1190,
    "xquad/xquad.zh.json": 1190,
} | {
    f"xquad/xquad.{language}.first3.json": 105
    for language in ["ar", "de", "el", "es", "hi", "ro", "ru", "th", "tr", "vi"]
}


@pytest.mark.parametrize("folder", TABLES)
def test_tables_have_every_row(folder):
    files, pairs, kind, labels = TABLES[folder]
    for name, rows in files.items():
        label = "entailment_judgment" if folder == "sick" else None
        data = read_labelled(data_path(f"{folder}/{name}"), label=label)
        found, names = infer_targets(data)
        assert (len(data["text"]), bool(data.get("text_pair"))) == (rows, pairs)
        assert (found, len(names)) == (kind, labels)


def test_sick_needs_its_label_named():
    with pytest.raises(InputError, match=r"'relatedness_score', 'entailment_judgment'.*--label"):
        read_labelled(data_path("sick/SICK_trial.txt"))


def test_labels_have_their_known_counts():
    mrpc, emotions = (read_labelled(data_path(f"{x}/dev.tsv")) for x in ("mrpc", "goemotions"))
    assert sum(encode_targets(mrpc, *infer_targets(mrpc))) == 279
    assert sum(len(row) > 1 for row in encode_targets(emotions, *infer_targets(emotions))) == 878


def test_tweets_are_plain_lines():
    assert len(list(stream(data_path("tweeteval-emotion/test_text.txt")))) == 1421


@pytest.mark.parametrize(
    ("name", "count", "words"),
    [
        ("wnut17/wnut17train.conll", 3394, 62_730),
        ("wnut17/emerging.dev.conll", 1009, 15_733),
        ("peoples-daily-ner/example.dev", 2318, 109_870),
        ("peoples-daily-ner/example.test", 4636, 219_197),
    ],
)
def test_conll_files_have_every_sentence_and_word(name, count, words):
    sentences = read_tagged(data_path(name))
    assert (len(sentences), sum(len(sentence.words) for sentence in sentences)) == (count, words)


@pytest.mark.parametrize("name", QUESTIONS)
def test_squad_files_have_every_question(name):
    questions = read_squad(data_path(name))
    assert len(questions) == QUESTIONS[name]
    assert sum(not q.answers for q in questions) == (3168 if "squad2" in name else 0)
    placed = [(q.context, a) for q in questions for a in q.answers if a.start is not None]
    assert all(context.startswith(answer.text, answer.start) for context, answer in placed)


@pytest.mark.parametrize(
    ("name", "documents"),
    [
        ("wikitext2-raw/wiki.valid.raw", 60),
        ("wikitext2-raw/wiki.test.raw", 60),
        ("enwiki", 225 - 8),  # eight have only a title
        ("zhwiki/part1", 64),
        ("zhwiki/part2", 222),
    ],
)
def test_corpora_have_every_document(name, documents):
    files = find_files([data_path(name)])
    assert sum(item is None for file in files for item in read_corpus(file)) == documents
