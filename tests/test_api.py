"""`help()` is enough to use each public name, and the reference page says the same."""

import doctest
import inspect

import pytest

from tests import make_api_page as api
from tests.helpers import TINY, published, run_python, slow_except

every_entry = pytest.mark.parametrize("name", dict(api.entries()))


@every_entry
def test_a_docstring_has_every_argument_and_the_result(name):
    value = dict(api.entries())[name]
    parts, signature = api.sections(value), api.signature_of(value)
    described = [key.lstrip("*") for key in api.arguments(parts.get("Args", ""))]
    assert described == list(signature.parameters)
    gives = not inspect.isclass(value) and signature.return_annotation not in (None, "None")
    assert ("Returns" in parts) == gives


@pytest.mark.parametrize("name", slow_except(dict(api.entries()), "EncoderBlock", "predict"))
def test_a_docstrings_example_runs(name, tmp_path, monkeypatch):
    if name == "to_kerashub":
        pytest.importorskip("keras_hub")
    monkeypatch.chdir(tmp_path)
    names, example = {}, api.sections(dict(api.entries())[name])["Example"]
    published(lambda _: exec(api.SETUP, names), TINY)
    test = doctest.DocTestParser().get_doctest(example, names, name, None, None)
    failed, attempted = doctest.DocTestRunner().run(test)
    assert attempted and not failed


def test_the_reference_page_is_current():
    assert api.PAGE.read_text("utf-8") == api.page(), "Run: python -m tests.make_api_page"


@pytest.mark.slow
def test_a_program_named_kbl_finds_our_classes_registered():
    code = """
        import sys
        sys.argv = ["kbl"]
        import keras_bert_layers, keras
        print(*keras.saving.get_custom_objects())
    """
    names = ("EncoderBlock", "Encoder", "Classifier", "CrossEntropy", "BertOptimizer")
    assert {f"keras_bert_layers>{name}" for name in names} <= set(run_python(code).split())
