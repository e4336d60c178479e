"""The rows of an embedder or a reranker: lists, negatives, and documents with titles."""

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose

import keras_bert_layers as kbl
from keras_bert_layers.data.schema import Schema
from keras_bert_layers.data.table import Reading
from keras_bert_layers.errors import InputError
from keras_bert_layers.tasks.classify.task import Classify
from keras_bert_layers.tasks.embed.reading import PairScores
from keras_bert_layers.workflows.distillation import rows as distill_rows
from keras_bert_layers.workflows.distillation.teaching_embedders import TeachEmbed
from tests.files.test_checks import CASES, LABELS, REPLIES
from tests.files.test_columns import as_csv
from tests.files.test_meaning import PROSE, lines_of
from tests.helpers import randomised, small_encoder
from tests.judgements import write_beir
from tests.reading import read_labelled, read_pairs, read_with, rows_for, stream

TITLES = ["Kettles", "Late post", "", "Repairs"]
DOCUMENTS = [f"Kettles {PROSE[0]}", f"Late post {PROSE[1]}", PROSE[2], f"Repairs {PROSE[3]}"]


def records_of(name):
    return [json.loads(line) for line in (CASES / name).read_text().splitlines()]


def triples(rows, last):
    return list(zip(rows["text"], rows["text_pair"], rows[last], strict=True))


@pytest.mark.parametrize("read", [read_pairs, read_labelled])
@pytest.mark.parametrize("name", ["pos-with-scores.jsonl", "labelled-list.jsonl"])
def test_lists_of_equal_length_give_a_row_for_each_item(write, read, name):
    records = [[*record.values()] for record in records_of(name)]
    expected = [(x, a, str(b)) for x, *lists in records for a, b in zip(*lists, strict=True)]
    cells = ([query, *map(json.dumps, lists)] for query, *lists in records)
    as_table = write("a.csv", as_csv([[*records_of(name)[0]], *cells]))
    for path in (CASES / name, as_table):
        assert [(a, b, str(c)) for a, b, c in triples(read(path), "label")] == expected


def test_a_list_that_could_score_the_texts_is_never_passed_over():
    table = {"query": ["tea", "post"], "pos": [PROSE[:2], PROSE[2:]]}
    assert read_pairs(table | {"chosen": [[1, 0], [0, 1]]})["label"] == [1, 0, 0, 1]
    assert read_pairs(table | {"doc_ids": [[4, 7], [9, 4]]})["text_pair"] == PROSE
    graded = table | {"teacher": [[0.9, 0.1], [0.7, 0.2]]}
    for rows in (graded, graded | {"neg": [REPLIES[:1], REPLIES[1:]]}):
        for read in (read_pairs, read_labelled) if "neg" in rows else (read_pairs,):
            with pytest.raises(InputError, match=r"'teacher' could say how well.*--label none"):
                read(rows)
            assert {*PROSE} <= {*read(rows, label="none")["text_pair"]}
    with pytest.raises(InputError, match="row 1: 'pos' has 2 texts, and 'scores' has 1"):
        read_pairs(table | {"scores": [[0.9, 0.1], [0.7]]})


def test_passages_with_scores_of_their_own_are_not_all_taken_as_matches():
    passages = [{"text": PROSE[0], "score": 0.9}, {"text": PROSE[1], "score": 0.1}]
    table = {"query": ["tea"], "pos": [passages]}
    with pytest.raises(InputError, match=r"records in 'pos' have a 'score'.*--text-pair pos"):
        read_pairs(table)
    assert read_pairs(table, text_pair="pos")["text_pair"] == PROSE[:2]


def test_short_answers_are_not_trained_on_in_place_of_passages():
    path = CASES / "question-answers-ctxs.json"
    unused = "'positive_ctxs', 'hard_negative_ctxs' would be left unused.*--text-pair or --negative"
    with pytest.raises(InputError, match=unused):
        read_pairs(path)
    rows = read_pairs(
        path, text="question", text_pair="positive_ctxs", negative="hard_negative_ctxs"
    )
    assert triples(rows, "negative")[0] == (
        "How long should green tea steep?",
        "Help Steep green tea for about two minutes.",
        "Misc Deserts get very little rain each year.",
    )


def test_every_column_of_negatives_is_read(write):
    records = [[*record.values()] for record in records_of("tuple.jsonl")]
    expected = [(query, right, x) for query, right, *wrong in records for x in wrong]
    assert triples(read_pairs(CASES / "tuple.jsonl"), "negative") == expected
    labelled = [(x, text, mark) for x, *y in records for text, mark in zip(y, "100", strict=True)]
    assert triples(read_labelled(CASES / "tuple.jsonl"), "label") == labelled
    own = write("a.csv", as_csv([["query", "pos", "near", "far"], *records]))
    with pytest.raises(InputError, match="the texts in 'far' would be left unused"):
        read_pairs(own, negative="near")
    assert triples(read_pairs(own, negative="near,far"), "negative") == expected
    ragged = write("b.csv", "query,pos,neg1,neg2\ntea,a,b,c\nsnow,d,e,\n")
    assert read_pairs(ragged)["negative"] == ["b", "c", "e"]


def test_a_positive_among_the_negatives_is_dropped_and_counted(log):
    path = CASES / "positive-among-negatives.jsonl"
    expected = [(x["query"], x["pos"][0], x["neg"][1]) for x in records_of(path.name)]
    assert triples(read_pairs(path), "negative") == expected
    assert "4 left out, as these negatives are also positives" in log.text
    labelled = [row for x, a, b in expected for row in ((x, a, "1"), (x, b, "0"))]
    assert triples(read_labelled(path), "label") == labelled
    across = {"query": ["tea", "tea"], "pos": PROSE[:2], "neg": PROSE[1:3]}
    assert read_pairs(across)["negative"] == ["", PROSE[2]]


@pytest.fixture(scope="module")
def embedder():
    return randomised(kbl.Embedder(small_encoder(num_layers=1)))


def test_a_document_is_one_text_in_scoring_and_predicting(embedder, tmp_path):
    folder = write_beir(tmp_path, {}, {"q": "tea"}, train=[("q", "d0", 1)])
    table = {"_id": [f"d{n}" for n in range(4)], "title": TITLES, "text": PROSE}
    (folder / "corpus.jsonl").write_text(lines_of(**table))
    assert [text for _, text in read_pairs(folder).collection.documents()] == DOCUMENTS

    def vectors(data, **options):
        return np.array([row["embedding"] for row in kbl.predict(embedder, data, **options)])

    expected = vectors(DOCUMENTS)
    assert abs(expected - vectors(PROSE)).max() > 1e-3
    for data in (folder / "corpus.jsonl", table, {"title": TITLES, "contents": PROSE}):
        assert_allclose(vectors(data), expected, atol=1e-6)


def test_a_document_is_one_text_in_training_and_distilling(embedder, tmp_path):
    table = {"query": REPLIES, "title": TITLES, "passage": PROSE}
    assert read_pairs(table)["text_pair"] == DOCUMENTS
    assert read_labelled(table | {"label": LABELS})["text_pair"] == DOCUMENTS
    assert read_pairs(table, text="query", text_pair="passage")["text_pair"] == PROSE
    reranked = {"query": REPLIES, "title": TITLES, "text": PROSE, "label": LABELS}
    rows = rows_for(Classify(pairs=True), reranked)
    assert (rows["text"], rows["text_pair"]) == (REPLIES, DOCUMENTS)

    corpus = {"title": TITLES, "text": PROSE}
    teaching = TeachEmbed(embedder.task)
    taught, *_ = distill_rows.read(embedder, teaching, corpus, corpus, Reading(), tmp_path, 0)
    assert [row["text"] for row in taught] == DOCUMENTS


def test_a_classifier_asks_whether_a_title_is_part_of_the_text():
    table = {"title": TITLES, "text": PROSE, "label": LABELS}
    advice = r"give --text text\..*--text title,text joins two"
    with pytest.raises(InputError, match=advice):
        read_labelled(table)
    with pytest.raises(InputError, match=advice):
        next(stream(table, optional=("text_pair",)))
    assert read_labelled(table, text="title,text")["text"] == DOCUMENTS
    assert read_labelled(table, text="text")["text"] == PROSE


def test_squads_titles_are_no_part_of_its_contexts():
    answers = [{"text": [text[:6]], "answer_start": [0]} for text in PROSE]
    table = {"title": TITLES, "context": PROSE, "question": REPLIES, "answers": answers}
    assert read_pairs(table).columns == {"text": REPLIES, "text_pair": PROSE}


def test_each_row_of_a_table_has_its_own_vector(embedder, write, tmp_path, kbl_command):
    kbl.save(embedder, tmp_path / "model")
    path = write("a.csv", "id,title,text\n1,Tea,good tea\n,,\n3,,snow in oslo\n")
    kbl_command("predict", tmp_path / "model", "--input", path, "--out", tmp_path / "a.npy")
    answers = kbl.predict(embedder, ["Tea good tea", "", "snow in oslo"])
    assert_allclose(np.load(tmp_path / "a.npy"), [row["embedding"] for row in answers], atol=1e-5)


def test_negatives_with_no_positives_are_refused():
    schema = Schema(optional=("text_pair", "negative"), label=PairScores(), needs_label=False)
    with pytest.raises(InputError, match="--negative goes with --text-pair"):
        read_with(schema, {"text": PROSE, "neg": REPLIES})
