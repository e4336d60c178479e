"""What exports answer, through the loader that the server uses."""

import re

import numpy as np
import pytest

import keras_bert_layers as kbl
from keras_bert_layers.serving.loader import Request
from tests.helpers import VOCABULARY, slow_except, small_encoder
from tests.serving.support import (
    MODELS,
    difference,
    forced,
    id_batch,
    place_tagger,
    predicted,
    requests_for,
    run_batches,
    served,
)


@pytest.mark.traced
@pytest.mark.parametrize("name", slow_except(MODELS, "classify", "tag", "qa", "embed"))
def test_an_export_answers_as_predict_does(exported, name):
    model, export = exported(name)
    batches = requests_for(export)
    assert difference(served(export, batches), predicted(model, batches)) < 1e-5


def test_one_export_takes_ids_of_any_shape(exported):
    model, export = exported("classify")
    given = [id_batch(1, 3), id_batch(7, 41), id_batch(2, 512)]
    results = run_batches(export, [Request("tokens", inputs) for inputs in given])
    for inputs, outputs in zip(given, results, strict=True):
        np.testing.assert_allclose(outputs["logits"], model(inputs), atol=1e-5)
        assert not outputs["truncated"].any() and not outputs["invalid"].any()


def test_bad_ids_are_replaced_and_flagged_in_their_own_row(exported):
    model, export = exported("qa")
    inputs = id_batch(4, 40)  # the window is 32, which only the first row exceeds
    inputs["token_ids"][1, 1] = len(VOCABULARY)
    inputs["padding_mask"][3] = 0
    (outputs,) = run_batches(export, [Request("tokens", inputs)])
    assert outputs["truncated"].tolist() == [True, False, False, False]
    assert outputs["invalid"].tolist() == [False, True, False, True]

    inputs["token_ids"][1, 1] = VOCABULARY.index("[UNK]")
    expected = model({name: x[:3, :32] for name, x in inputs.items()})["start_logits"]
    np.testing.assert_allclose(outputs["start_logits"][:3], expected, atol=1e-5)


def test_spans_are_cut_from_the_original_text_and_found_in_any_window(tmp_path):
    model = kbl.QuestionAnswerer(small_encoder(num_layers=1), max_length=64)
    tokens = [("杭", 0, 1), ("州", 1, 1), ("snow", 0, 5), ("oslo", 1, 5)]
    # After [CLS], a question of 30 tokens and [SEP], the two quotes are at 36 and 39.
    forced(model, "span", tokens, positions=[(36, 0, 2), (39, 1, 2)])
    chinese = "会议定于“五月”在杭州举行，为期三天。"
    rows = {
        "question": ["where", "a " * 30, "where"],
        "context": [chinese, chinese, "the " * 1495 + "Snow  in Oslo is good"],
    }
    answers = served(kbl.export(model, tmp_path), [Request("serving_default", rows)])
    assert [(a["answer"], a["start"], a["end"]) for a in answers] == [
        ("杭州", 9, 11),
        ("“五月”", 4, 8),
        ("Snow  in Oslo", 5980, 5993),
    ]


@pytest.fixture(scope="module")
def places(tmp_path_factory):
    """A tagger's answers, by case, under limits of 8,000 characters and 100 entities."""
    texts = {
        # 1,500 tokens. Entities come every 15, so some lie across the edge of a window of 62.
        "windows": ("thé " * 13 + "Snow Oslo ") * 100,
        "too many": "snow oslo " * 101,
        "at the limit": "é" * 7990 + " snow oslo",
        "10 MB": "é" * 7990 + " snow oslo" + " snow oslo" * 1_000_000,
        "invalid": b"\xff\0 snow \xff oslo",
    }
    limits = {"max_characters": 8000, "max_results": 100}
    export = kbl.export(place_tagger(), tmp_path_factory.mktemp("places"), **limits)
    answers = served(export, [Request("serving_default", {"text": list(texts.values())})])
    return texts, dict(zip(texts, answers, strict=True))


def spans(answer):
    return [(entity["text"], entity["start"], entity["end"]) for entity in answer["entities"]]


@pytest.mark.slow
def test_each_entity_of_a_long_text_is_found_once(places):
    texts, answers = places
    expected = [(m[0], *m.span()) for m in re.finditer("Snow Oslo", texts["windows"])]
    assert spans(answers["windows"]) == expected
    assert "truncated" not in answers["windows"]


def test_a_row_with_too_many_entities_gets_the_first_and_a_flag(places):
    answer = places[1]["too many"]
    assert spans(answer) == [("snow oslo", 10 * n, 10 * n + 9) for n in range(100)]
    assert answer["truncated"]


def test_a_huge_text_is_read_up_to_the_limit_and_flagged(places):
    whole, cut = places[1]["at the limit"], places[1]["10 MB"]
    assert spans(whole) == spans(cut) == [("snow oslo", 7991, 8000)]
    assert "truncated" not in whole and cut["truncated"]


def test_invalid_bytes_come_back_as_replacement_characters(places):
    assert spans(places[1]["invalid"]) == [("snow \ufffd oslo", 3, 14)]
