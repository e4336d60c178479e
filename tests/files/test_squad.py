import json

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from keras_bert_layers.errors import InputError
from keras_bert_layers.tasks.qa.reading import GoldAnswer
from tests.reading import read_squad

CONTEXT = "\ufeffOslo is in Norway. "
FLAT = [
    {"id": name, "question": "Where?", "context": CONTEXT, "answers": answers}
    for name, answers in [
        ("a", {"text": ["Norway"], "answer_start": [12]}),
        ("b", {"text": [], "answer_start": []}),
    ]
]
QAS = [
    {"id": "a", "question": "Where?", "answers": [{"text": "Norway", "answer_start": 12}]},
    {"id": "b", "question": "Where?", "answers": [], "is_impossible": True},
]
NESTED = {"version": "v2.0", "data": [{"paragraphs": [{"context": CONTEXT, "qas": QAS}]}]}
EXPECTED = [("a", CONTEXT, (GoldAnswer("Norway", 12),)), ("b", CONTEXT, ())]


def summary(path):
    return [(q.id, q.context, q.answers) for q in read_squad(path)]


@pytest.mark.parametrize("values", [[NESTED], [FLAT], [{"data": FLAT}], FLAT])
def test_nested_and_flat_files_give_the_same_questions(write, values):
    assert summary(write("a.json", "\n".join(map(json.dumps, values)))) == EXPECTED


def test_parquet_gives_the_same_questions(tmp_path):
    table = pytest.importorskip("pyarrow").Table.from_pylist(FLAT)
    pytest.importorskip("pyarrow.parquet").write_table(table, tmp_path / "a.parquet")
    assert summary(tmp_path / "a.parquet") == EXPECTED


@settings(derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(st.text("ab", max_size=12), st.text("ab", min_size=1, max_size=3), st.integers(-2, 14))
def test_an_offset_moves_to_the_nearest_occurrence(write, context, text, start):
    record = {"question": "?", "context": context, "answers": [{"text": text, "start": start}]}
    (question,) = read_squad(write("a.json", json.dumps(record)))
    places = [i for i in range(len(context)) if context.startswith(text, i)]
    assert question.answers[0].start == min(places, key=lambda i: abs(i - start), default=None)


def test_moved_and_lost_answers_are_counted(write, log):
    answers = {"text": ["Oslo", "Norway", "Bergen"], "answer_start": [0, -1, 3]}
    read_squad(write("a.json", json.dumps(FLAT[0] | {"answers": answers})))
    assert "where their text is: 2 (question a)" in log.text
    assert "not in their context: 1 (question a)" in log.text


@pytest.mark.parametrize("key", ["question", "context", "answers"])
def test_a_missing_field_is_refused(write, key):
    record = {name: value for name, value in FLAT[0].items() if name != key}
    with pytest.raises(InputError, match=f"line 2.*'{key}' is missing"):
        read_squad(write("a.json", f"{json.dumps(FLAT[1])}\n{json.dumps(record)}"))
    with pytest.raises(InputError, match="no column looks like"):
        read_squad(write("a.json", json.dumps(record)))
