"""An option is declared once, and its checks, its flag and its stored form follow."""

from dataclasses import dataclass

import numpy as np
import pytest

import keras_bert_layers as kbl
from keras_bert_layers.options import COUNT, FRACTION, check_options, option
from keras_bert_layers.tasks.options import STORED_IF_SET, TaskOptions


@dataclass(frozen=True, kw_only=True)
class Brewing(TaskOptions):
    cups: int = option(2, "how many", range=COUNT)
    milk: float = option(0.0, range=FRACTION, traits=[STORED_IF_SET])
    leaf: str = option("green", "which", choices=("green", "black"))
    spices: list[str] = option([], traits=[STORED_IF_SET])


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"cups": 0}, "`cups=` must be a positive whole number, not 0."),
        ({"cups": 1.5}, "`cups=` must be a positive whole number, not 1.5."),
        ({"milk": 1}, "`milk=` must be at least 0 and below 1, not 1."),
        ({"milk": float("nan")}, "`milk=` must be at least 0 and below 1, not nan."),
        ({"leaf": "red"}, "`leaf=` must be one of green, black, not 'red'."),
    ],
)
def test_a_value_outside_its_range_is_refused(given, message):
    with pytest.raises(kbl.InputError) as raised:
        Brewing(**given)
    assert str(raised.value) == message


def test_numpys_numbers_are_made_plain():
    brewing = Brewing(cups=np.int64(3), milk=np.float32(0.5))
    check_options(brewing)
    assert (type(brewing.cups), type(brewing.milk)) == (int, float)


def test_only_an_option_with_a_help_has_a_flag_which_is_none_unless_given():
    assert {name: flag.default for name, flag in Brewing.flags().items()} == {
        "cups": None,
        "leaf": None,
    }


def test_some_options_are_stored_only_if_they_are_set():
    usual = {"max_length": None, "cups": 2, "leaf": "green"}
    assert Brewing().options() == usual
    assert Brewing(spices=["clove"]).options() == usual | {"spices": ["clove"]}


def test_instances_share_no_list():
    assert Brewing().spices is not Brewing().spices
