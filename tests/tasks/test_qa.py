import pytest
import tensorflow as tf

import keras_bert_layers as kbl
from keras_bert_layers.metrics.squad import answer_scores
from tests.data import ROOT
from tests.helpers import VOCABULARY, small_encoder
from tests.serving import support
from tests.tasks.forcing import by_token, force

CHINESE = "会议定于“五月”在杭州举行，为期三天。"


def forced(starts, ends, **options):
    model = kbl.QuestionAnswerer(small_encoder(), **options)
    start, end = by_token(starts, 0.0), by_token(ends, 0.0)
    return force(model, lambda ids: {"start_logits": start(ids), "end_logits": end(ids)})


def span(model, context, question="where"):
    [row] = kbl.predict(model, question=question, context=context)
    return row["answer"], row["start"], row["end"]


def test_answers_are_sliced_from_the_original_text():
    assert span(forced({"杭": 9.0}, {"州": 9.0}), CHINESE) == ("杭州", 9, 11)
    before, after = by_token({"五": 9.0}, 0.0), by_token({"月": 9.0}, 0.0)

    def around(ids):
        return {
            "start_logits": before(tf.roll(ids, -1, 1)),
            "end_logits": after(tf.roll(ids, 1, 1)),
        }

    quotes = force(kbl.QuestionAnswerer(small_encoder()), around)
    assert span(quotes, CHINESE) == ("“五月”", 4, 8)


def test_an_answer_near_the_end_of_many_windows_and_never_in_the_question():
    context = "é " * 1490 + "Oslo  snow" + " a" * 8
    model = forced({"oslo": 9.0}, {"snow": 9.0})
    assert span(model, context, "oslo snow?") == ("Oslo  snow", 2980, 2990)
    assert span(model, "") == ("", 0, 0)


def test_no_answer_needs_every_window_to_prefer_it_and_the_option():
    logits = {"[CLS]": 5.0, "tea": 1.0, "oslo": 9.0}
    assert span(forced(logits, logits), "good tea")[0] == "tea"
    model = forced(logits, logits, allow_no_answer=True, max_length=16)
    assert span(model, "good tea") == ("", 0, 0)
    assert span(model, "good tea " * 20 + "Oslo")[0] == "Oslo"


def test_training_windows_point_at_the_answer_or_at_cls():
    model = kbl.QuestionAnswerer(small_encoder(), max_length=16)
    context = "a " * 20 + "good tea" + " b" * 20
    columns = {
        "question": ["who"] * 2,
        "context": [context] * 2,
        "answers": [("good tea", 40), None],
    }
    [(x, y)] = kbl.dataset(model, shuffle=False, **columns)
    rows = zip(
        x["token_ids"].numpy(), y["start_logits"].numpy(), y["end_logits"].numpy(), strict=True
    )
    found = [" ".join(VOCABULARY[i] for i in ids[start : end + 1]) for ids, start, end in rows]
    assert found == ["[CLS]"] * 2 + ["good tea"] * 2 + ["[CLS]"] * 8
    [(_, y)] = kbl.dataset(model, question=["who"], context=["good tea"], answers=[("tea", 3)])
    assert y["start_logits"].numpy().tolist() == [4]  # moved to where its text is, as in a file


@pytest.mark.parametrize(
    ("predicted", "answers", "chinese", "expected"),
    [
        ("The Denver Broncos!", ["x", "denver broncos"], False, (1, 1)),
        ("Broncos of Denver", ["the Denver Broncos", "x"], False, (0, 0.8)),
        ("", [], False, (1, 1)),
        ("something", [], False, (0, 0)),
        ("", ["something"], False, (0, 0)),
        ("“杭州市”", ["杭州"], True, (0, 0.8)),
        ("2008年。", ["2008年"], True, (1, 1)),
    ],
)
def test_exact_match_and_f1_as_squad_defines_them(predicted, answers, chinese, expected):
    assert answer_scores(predicted, answers, chinese) == pytest.approx(expected)


def test_an_answer_that_no_window_holds_is_reported(caplog):
    model = kbl.QuestionAnswerer(small_encoder(), max_length=16, allow_no_answer=False)
    answers = [("tea " * 19 + "tea", 0), ("tea", 4), None]
    rows = {"question": ["who", "where", "is"], "context": ["tea " * 30] * 3, "answers": answers}
    [(x, y)] = kbl.dataset(model, **rows, shuffle=False)
    asks_who = x["token_ids"][:, 1] == model.tokenizer.ids["who"]
    assert ((y["start_logits"] == -100) == asks_who).numpy().all()
    assert "1 of 3 answers fit whole in no window" in caplog.text and "to: who" in caplog.text
    [row] = kbl.predict(model, question=["who"], context=[""])
    assert (row["answer"], row["score"]) == ("", 0)


SQUAD_2 = ROOT / "tests/cases/squad2.jsonl"


def always_sure_of_no_answer(**options):
    model = kbl.QuestionAnswerer(small_encoder(), max_length=32, **options)
    return support.forced(model, "span", [("[CLS]", 0, 5), ("[CLS]", 1, 5)])


def test_a_model_that_does_not_say_abstains_when_scored_on_unanswerable_questions():
    assert kbl.evaluate(always_sure_of_no_answer(), SQUAD_2)["exact_match"] == 0.5
    never = always_sure_of_no_answer(allow_no_answer=False)
    kbl.evaluate(never, SQUAD_2)
    assert kbl.predict(never, question="Who?", context="Ada left.")[0]["answer"]


@pytest.mark.slow
def test_a_student_abstains_if_its_teacher_does(tmp_path):
    rows = {"question": [f"Who left {n}?" for n in range(20)], "context": ["Ada left."] * 20}
    for out, train, options, expected in [
        ("labelled", SQUAD_2, {}, True),
        ("told", rows, {"allow_no_answer": True}, True),
        ("untold", rows, {}, None),
    ]:
        kbl.distill(always_sure_of_no_answer(), train, tmp_path / out, layers=1, steps=1, **options)
        assert kbl.load(tmp_path / out).allow_no_answer is expected
