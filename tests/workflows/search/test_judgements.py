"""Reading a corpus, its queries and their judgements."""

import csv
import gzip
import json

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import keras_bert_layers as kbl
from keras_bert_layers.data.table import Reading
from keras_bert_layers.jobs.holding_out import held_out
from keras_bert_layers.tasks.embed.task import Embed
from tests.data import ROOT
from tests.helpers import small_encoder
from tests.judgements import write_beir, write_trec
from tests.reading import read_labelled, read_pairs, read_with

CASES = ROOT / "tests" / "cases"
CORPUS = {"d1": "good tea", "d2": "snow in oslo", "007": "好茶", "7": "a bad film"}
QUERIES = {"q1": "tea", "q2": "where is snow", "q3": "nobody judged this"}
JUDGED = [("q1", "d1", 2), ("q1", "007", 1), ("q1", "7", 0), ("q2", "d2", 1)]
PAIRS = {
    "text": ["tea", "tea", "where is snow"],
    "text_pair": ["good tea", "好茶", "snow in oslo"],
    "negative": ["a bad film", "a bad film", ""],
}


@pytest.fixture
def beir(tmp_path):
    return write_beir(tmp_path / "beir", CORPUS, QUERIES, train=JUDGED, test=JUDGED[3:])


def test_each_layout_gives_the_same_pairs(beir, tmp_path):
    trec = write_trec(tmp_path / "trec", CORPUS, QUERIES, JUDGED)
    for path in (beir, beir / "qrels/train.tsv", trec, trec / "qrels.txt"):
        assert read_pairs(path).columns == PAIRS
    (trec / "qrels.train.tsv").write_text((trec / "qrels.txt").read_text().replace(" ", "\t"))
    (trec / "qrels.txt").write_text("q2 Q0 d2 1\n")
    (trec / "queries.tsv").rename(trec / "queries.train.tsv")
    (trec / "queries.dev.tsv").write_text("q1\tanother\n")
    (trec / "collection.tsv").write_text(
        (trec / "collection.tsv").read_text().replace("\n", "\t\n")
    )
    (trec / "collection.tsv.gz").write_bytes(gzip.compress((trec / "collection.tsv").read_bytes()))
    (trec / "collection.tsv").unlink()
    assert read_pairs(trec).columns == PAIRS


def test_tables_may_be_in_any_format(beir):
    pd.DataFrame(CORPUS.items(), columns=["doc_id", "text"]).to_parquet(beir / "corpus.parquet")
    pd.DataFrame(QUERIES.items(), columns=["qid", "Query"]).to_csv(beir / "queries.csv")
    judged = pd.DataFrame(JUDGED, columns=["query_id", "doc_id", "relevance"])
    judged.iloc[:, ::-1].to_excel(beir / "qrels/train.xlsx", index=False)
    for name in ("corpus.jsonl", "queries.jsonl", "qrels/train.tsv"):
        (beir / name).unlink()
    assert read_pairs(beir).columns == PAIRS


@settings(max_examples=15)
@given(
    st.lists(st.text("ab 茶\t\n\"',", min_size=1).map(lambda x: f"a{x}b"), min_size=1, max_size=4)
)
def test_any_texts_survive_a_corpus_in_csv(tmp_path_factory, texts):
    corpus = {f"d{n}": text for n, text in enumerate(texts)}
    folder = write_beir(tmp_path_factory.mktemp("x"), {}, QUERIES, train=[("q1", "d0", 1)])
    (folder / "corpus.jsonl").unlink()
    with (folder / "corpus.csv").open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([("id", "text"), *corpus.items()])
    assert dict(read_pairs(folder, encoding="utf-8").collection.documents()) == corpus


def test_a_title_goes_before_its_text(beir):
    titles = {"d1": "Tea", "d2": None}
    rows = ({"_id": key, "title": titles.get(key, ""), "text": x} for key, x in CORPUS.items())
    (beir / "corpus.jsonl").write_text("\n".join(map(json.dumps, rows)))
    (beir / "queries.jsonl").write_text(
        "\n".join(json.dumps({"_id": key, "title": "a", "text": x}) for key, x in QUERIES.items())
    )
    assert read_pairs(beir).columns == PAIRS | {
        "text_pair": ["Tea good tea", "好茶", "snow in oslo"]
    }


def test_a_field_that_first_comes_late_is_not_lost(beir):
    with (beir / "corpus.jsonl").open("a") as file:
        file.writelines(f'{{"_id": "x{n}", "text": "a"}}\n' for n in range(1000))
        file.write('{"_id": "last", "title": "Tea", "text": null}')
    assert read_pairs(beir).collection.texts(["last"]) == {"last": "Tea"}
    pairs = '{"query": "a", "pos": "b"}\n' * 1000 + '{"query": "a", "pos": "b", "%s": "c"}'
    (path := beir / "pairs.jsonl").write_text(pairs % "source")
    assert len(read_pairs(path)) == 1001
    path.write_text(pairs % "neg")
    with pytest.raises(kbl.InputError, match="line 1001: 'neg' first appears here"):
        read_pairs(path)


@pytest.mark.parametrize(
    ("file", "line", "message"),
    [
        (
            "qrels/train.tsv",
            "q1\td9\t1",
            r"train.tsv, line 6: the document 'd9' is not in .*corpus",
        ),
        ("qrels/train.tsv", "q9\td1\t0", r"train.tsv, line 6: the query 'q9' is not in .*queries"),
        ("qrels/train.tsv", "q1\td1\t1", r"line 6: 'd1' has another grade for 'q1'"),
        ("qrels/train.tsv", "q1\td2\t0.5", r"line 6: a grade is a whole number, not '0.5'"),
        ("corpus.jsonl", '{"_id": "d2", "text": "b"}', r"line 5: the id 'd2' is also on line 2"),
        ("corpus.jsonl", '{"_id": "d5"}', r"line 5: 'text' is missing"),
        ("queries.jsonl", '{"text": "b"}', r"line 4: '_id' is empty"),
    ],
)
def test_a_fault_stops_with_its_line(beir, file, line, message):
    with (beir / file).open("a") as stream:
        print(line, file=stream)
    with pytest.raises(kbl.InputError, match=message):
        read_pairs(beir)


def test_no_use_takes_another_uses_split_unasked(beir):
    model = kbl.Embedder(small_encoder())
    assert [kbl.evaluate(model, beir, split=x)["queries"] for x in (None, "train")] == [1, 2]
    model.compile()
    with pytest.raises(
        kbl.InputError, match=r"no judgements for 'dev'. It has test.tsv, train.tsv"
    ):
        model.fit(beir, validation_data=beir)
    (beir / "qrels/train.tsv").unlink()
    with pytest.raises(kbl.InputError, match="no judgements for 'train'"):
        kbl.dataset(model, beir)
    assert read_pairs(beir, split="test")["text"] == ["where is snow"]


def test_arguments_that_would_do_nothing_are_refused(beir):
    with pytest.raises(kbl.InputError, match="holds judgements, so `text=` has no use"):
        read_pairs(beir, text="title")
    with pytest.raises(kbl.InputError, match="`split=` is for a folder that has judgements"):
        read_pairs(beir / "corpus.jsonl", split="test")


def test_a_reranker_gets_grades_as_shares_and_random_negatives_where_there_are_none(beir):
    rows = [
        tuple(row.values()) for row in read_labelled(beir).records("text", "text_pair", "label")
    ]
    judged = [("tea", "good tea", "1"), ("tea", "好茶", "0.5"), ("tea", "a bad film", "0")]
    assert rows[:4] == [*judged, ("where is snow", "snow in oslo", "0.5")]
    assert sorted(rows[4:]) == [
        ("where is snow", x, "0") for x in ("a bad film", "good tea", "好茶")
    ]


@pytest.mark.parametrize("read", [read_pairs, read_labelled])
def test_a_blank_negative_is_no_text_to_learn_from(read, tmp_path):
    (path := tmp_path / "a.csv").write_text("query,pos,neg\ntea,good tea,a film\nsnow,in oslo,\n")
    with pytest.raises(kbl.InputError, match="line 3: 'neg' is empty"):
        read(path)


def test_columns_of_marks_called_positive_and_negative_are_no_mined_rows(tmp_path):
    (path := tmp_path / "a.csv").write_text("text,positive,negative\nfine tea,1,0\ncold tea,0,1\n")
    assert read_labelled(path, label="positive,negative")["label"] == [("positive",), ("negative",)]
    with pytest.raises(kbl.InputError, match="the label"):
        read_labelled(path)


@pytest.mark.parametrize("seed", range(3))
def test_a_held_out_share_gets_its_share_of_the_queries_with_no_relevant_document(tmp_path, seed):
    queries = {f"q{n}": f"query {n}" for n in range(300)}
    judged = [(f"q{n}", "d1", int(n < 100)) for n in range(300)]
    whole = read_pairs(write_beir(tmp_path, CORPUS, queries, train=judged))
    marks = held_out(Embed(), whole, 0.1, seed)
    train = whole.without(marks).collection
    dev = whole.without([not mark for mark in marks]).collection

    assert sorted([*train.queries, *dev.queries]) == sorted(queries)
    assert sorted(grades["d1"] for grades in dev.grades.values()) == [0] * 20 + [1] * 10
    assert whole.without([False] * len(whole)).collection.queries == queries


def test_a_few_judged_documents_that_the_corpus_lacks_count_as_missed():
    folder = CASES / "judged-not-in-corpus"
    report = kbl.evaluate(kbl.Embedder(small_encoder(num_layers=1)), folder)
    assert (report["queries"], report["recall_at_10"], report["missing_documents"]) == (4, 0.75, 1)
    with pytest.raises(kbl.InputError, match="line 5: the document 'd3' is not in"):
        read_pairs(folder, split="test")  # to train on


@pytest.mark.parametrize(("present", "missing"), [(2, 2), (40, 11)])
def test_a_corpus_that_lacks_many_judged_documents_is_not_scored(tmp_path, present, missing):
    judged = [("q1", f"d{n}", 1) for n in range(present + missing)]
    corpus = {f"d{n}": "tea" for n in range(present)}
    folder = write_beir(tmp_path, corpus, QUERIES, test=judged)
    with pytest.raises(kbl.InputError, match=f"Nor are {missing - 1} more"):
        read_with(Embed().schema(True), folder, Reading(purpose="test"))


def test_trecs_files_are_found_under_the_names_of_their_downloads():
    folder = CASES / "trec-download-names"
    with pytest.raises(kbl.InputError, match=r"It has 2030qrels-pass\.txt\. Give the path"):
        read_pairs(folder)
    assert read_pairs(folder / "2030qrels-pass.txt").columns == {
        "text": ["How long should tea steep?"],
        "text_pair": ["Steep green tea for about two minutes."],
    }


def test_trecs_topics_are_named_as_sgml():
    with pytest.raises(kbl.InputError, match=r"topics\.txt is XML or SGML"):
        read_pairs(CASES / "trec-sgml-topics")
