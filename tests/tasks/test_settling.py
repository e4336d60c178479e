"""Options that were not given follow from the training data, in `fit` as in the command."""

import json
import random

import numpy as np
import pytest

import keras_bert_layers as kbl
from keras_bert_layers.backend import keras
from tests.helpers import VOCABULARY, WORDS, small_encoder, weights_of

TAGS = ["O", "B-LOC", "I-LOC"]
LONG_ANSWER = " ".join(["very good"] * 20)
QUESTIONS = {
    "question": ["where is tea", "who left"],
    "context": [f"the {LONG_ANSWER} film", "snow in oslo"],
    "answers": [(LONG_ANSWER, 4), None],
}
INSIDE = {"text": ["in xyz", "a tea"], "entities": [[(3, 5, "LOC")], [(2, 5, "LOC")]]}


def encoder():
    return small_encoder(num_layers=1)


def fitted(model, *data, **options):
    model.compile(kbl.optimizer(1e-3))
    model.fit(*data, verbose=0, **options)
    return model


def loaded(model, folder):
    kbl.save(model, folder / "saved")
    return kbl.load(folder / "saved")


def sentence(rng, longest):
    return " ".join(rng.choices(WORDS.split(), k=rng.randint(2, longest)))


def classes(rng):
    longest = rng.choice([6, 40])
    rows = [{"text": sentence(rng, longest), "label": "abb"[n % 3]} for n in range(14)]
    if rng.random() < 0.5:
        rows = [row | {"text_pair": sentence(rng, 3)} for row in rows]
    return rows, lambda body: kbl.Classifier(body, ["a", "b"], max_length=24), {}


def entities(rng):
    head = rng.choice(["tokens", "crf", "spans"])
    rows = []
    for _ in range(8):
        text = f"xyz {sentence(rng, 6)} {'oslo ' * rng.choice([1, 40])}".strip()
        spans = [(rng.choice([0, 1]), 3, "LOC"), (text.index(" oslo") + 1, len(text), "LOC")]
        rows.append({"text": text, "entities": spans})
    return rows, lambda body: kbl.Tagger(body, TAGS, head=head), {"head": head}


def answers(rng):
    rows = []
    for _ in range(6):
        answer = rng.choice(["oslo", LONG_ANSWER])
        found = {"text": [answer], "answer_start": [3]}
        if rng.random() < 0.2:
            found = {"text": [], "answer_start": []}
        rows.append({"question": sentence(rng, 4), "context": f"in {answer}", "answers": found})
    return rows, kbl.QuestionAnswerer, {}


def pairs(rng):
    rows = [{"query": sentence(rng, 4), "positive": sentence(rng, 9)} for _ in range(8)]
    return rows, lambda body: kbl.Embedder(body, normalize=True), {}


DRAWN = {"classify": classes, "tag": entities, "qa": answers, "embed": pairs}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("task", "seed"),
    [("classify", 0), ("classify", 3), ("tag", 0), ("tag", 1), ("tag", 5), ("qa", 0), ("embed", 0)],
)
def test_fit_and_the_command_make_the_same_model(task, seed, tmp_path, kbl_command):
    rows, build, flags = DRAWN[task](random.Random(seed))
    train = tmp_path / "train.jsonl"
    train.write_text("\n".join(map(json.dumps, rows)))
    kbl.save(encoder(), tmp_path / "start")
    keras.utils.set_random_seed(0)
    model = build(kbl.load(tmp_path / "start"))
    model.compile(kbl.optimizer(1e-3))
    model.fit(train, batch_size=4, epochs=2, verbose=0)

    flags |= {"max-length": model.max_length, "batch-size": 4, "epochs": 2, "learning-rate": 1e-3}
    words = [word for name, value in flags.items() for word in (f"--{name}", value)]
    files = "--model", tmp_path / "start", "--train", train, "--out", tmp_path / "run"
    kbl_command("finetune", task, *files, *words)
    theirs = kbl.load(tmp_path / "run")
    assert theirs.options() == model.options()
    for name, value in weights_of(theirs).items():
        np.testing.assert_allclose(weights_of(model)[name], value, atol=1e-5, err_msg=name)


def test_a_new_tagger_gives_valid_tags_and_entities_inside_words():
    model = fitted(kbl.Tagger(encoder(), TAGS), INSIDE)
    assert model.valid_tags and model.inside_words
    [(_, targets)] = kbl.dataset(model, table=INSIDE, shuffle=False)
    assert targets.numpy()[0, 1:5].tolist() == [0, 1, 2, 0]


def test_a_new_tagger_gives_valid_tags_after_training_on_tokens():
    model = kbl.Tagger(encoder(), TAGS)
    assert fitted(model, model.tokenizer(["tea"]), np.array([[-100, 0, -100]])).valid_tags


def test_options_that_were_given_or_set_stay():
    model = kbl.Tagger(encoder(), TAGS, valid_tags=False)
    model.inside_words = False
    fitted(model, INSIDE)
    assert not (model.valid_tags or model.inside_words)


def test_a_stored_tagger_keeps_its_way_of_decoding_and_widens_to_the_data(tmp_path):
    model = loaded(kbl.Tagger(encoder(), TAGS), tmp_path)
    train = kbl.dataset(model, INSIDE)
    assert not model.inside_words
    fitted(model, train)
    assert model.inside_words and not model.valid_tags


def test_a_question_answerer_may_give_answers_as_long_as_those_that_it_learned():
    model = fitted(kbl.QuestionAnswerer(encoder()), QUESTIONS)
    assert (model.max_answer_length, model.allow_no_answer) == (40, True)


def test_scoring_changes_no_option(tmp_path):
    model = loaded(kbl.QuestionAnswerer(encoder()), tmp_path)
    before = model.options()
    model.compile()
    report = kbl.evaluate(model, QUESTIONS)
    model.evaluate(QUESTIONS, verbose=0)
    model.evaluate(kbl.dataset(model, QUESTIONS), verbose=0)
    assert model.options() == before
    assert report["exact_match"] == 0  # as it serves, it gives some answer to every question


def test_the_training_rows_decide_and_not_the_first_dataset():
    model = kbl.Tagger(encoder(), TAGS)
    dev = kbl.dataset(model, INSIDE)
    train = kbl.dataset(model, text=["in oslo"], entities=[[(3, 7, "LOC")]])
    assert not fitted(model, train, validation_data=dev).inside_words


def test_a_transformed_dataset_that_needs_another_option_stops_a_trained_model(tmp_path):
    model = loaded(kbl.QuestionAnswerer(encoder()), tmp_path)
    model.max_answer_length = 40
    with pytest.raises(kbl.InputError, match=r"set `model.allow_no_answer = True`"):
        fitted(model, kbl.dataset(model, QUESTIONS).take(1))


def test_validation_rows_settle_nothing_beside_a_transformed_dataset():
    model = kbl.Classifier(encoder(), 2, max_length=8)
    train = kbl.dataset(model, text=["tea", "film"], labels=[0, 1]).prefetch(1)
    dev = kbl.dataset(model, text=["good " * 20], labels=[0])
    assert fitted(model, train, validation_data=dev).long_texts == "start"


def test_a_refused_fit_settles_nothing():
    model = kbl.Classifier(encoder(), ["a", "b"])
    with pytest.raises(kbl.InputError, match="not one of the model's"):
        fitted(model, [("tea", "film")], ["c"])
    assert not model.pairs


def test_a_dataset_of_another_model_is_made_again_for_this_one():
    rows = {"text": ["good tea", "bad tea", "the film"], "label": ["a", "a", "b"]}
    theirs = kbl.dataset(kbl.Classifier(encoder(), ["a", "b"]), rows)
    model = kbl.Classifier(encoder(), ["b", "a"])
    model.head["classifier"].bias.assign([0.0, 9.0])
    model.compile()
    assert model.evaluate(theirs, verbose=0, return_dict=True)["accuracy"] == pytest.approx(2 / 3)
    with pytest.raises(kbl.InputError, match="is for the task classify"):
        fitted(kbl.Tagger(encoder(), TAGS), theirs)


@pytest.mark.parametrize(("long_rows", "way"), [(1, "start"), (2, "windows")])
def test_a_new_classifier_reads_windows_if_over_a_tenth_of_its_rows_are_long(long_rows, way):
    texts = ["good " * 30 + "tea"] * long_rows + ["bad tea"] * (10 - long_rows)
    model = kbl.Classifier(encoder(), 2, max_length=16)
    weights = [id(weight) for weight in model.weights]
    fitted(model, texts, [0, 1] * 5, validation_data=(texts, [0, 1] * 5))
    assert model.long_texts == way
    assert [id(weight) for weight in model.weights] == weights
    endings = ["good " * 30 + word for word in ("tea", "film")]
    first, second = model.predict(endings, verbose=0)
    assert np.allclose(first, second) == (way == "start")
    served = [list(row["scores"].values()) for row in kbl.predict(model, endings)]
    np.testing.assert_allclose(keras.ops.softmax(np.stack([first, second])), served, atol=1e-5)


def test_a_subclass_keeps_its_own_layers_when_it_comes_to_read_windows():
    class Scaled(kbl.Classifier):
        def __init__(self, *args, **kwargs):
            super().__init__(*args, **kwargs)
            self.mix = keras.layers.Dense(2, use_bias=False)
            self.mix.build((None, 2))

        def call(self, inputs, training=None):
            return self.mix(super().call(inputs, training=training))

    model = Scaled(encoder(), 2, max_length=8)
    before = {id(weight) for weight in model.trainable_weights}
    fitted(model, ["good " * 20, "bad " * 20], [0, 1])
    assert model.long_texts == "windows"
    assert {id(weight) for weight in model.trainable_weights} == before


def test_the_heads_of_a_multitask_are_settled_too():
    body = encoder()
    heads = {"kind": kbl.Classifier(body, 2, max_length=64)}
    heads["places"] = kbl.Tagger(body, ["LOC"], head="spans", max_length=64)
    table = {"text": ["oslo " * 40, "tea " * 80], "kind": [0, 1], "places": [[(0, 199, "LOC")], []]}
    model = fitted(kbl.MultiTask(heads), table)
    assert (heads["places"].max_entity_length, heads["kind"].long_texts) == (40, "start")
    assert model(model.tokenizer(["tea"]))["places"].shape == (1, 3, 40, 1)


@pytest.fixture
def cased_without_capitals(tmp_path):
    body = encoder()
    kbl.save(
        kbl.Encoder(body.config, kbl.Tokenizer(VOCABULARY, lowercase=False)), tmp_path / "base"
    )
    return tmp_path / "base"


def test_a_new_model_lower_cases_if_its_vocabulary_has_no_capitals(cased_without_capitals):
    def ids(model, text):
        return model.tokenizer([text])["token_ids"].numpy().tolist()

    body = kbl.load(cased_without_capitals)
    assert body.tokenizer.special.unk in ids(body, "我们 iPhone")[0]
    model = kbl.Classifier(body, 2)
    assert ids(model, "我们 iPhone") == ids(model, "我们 iphone")
    told = kbl.Classifier(kbl.load(cased_without_capitals, lowercase=False), 2)
    stored = loaded(told, cased_without_capitals.parent)
    assert not kbl.Tagger(stored.encoder, TAGS).tokenizer.lowercase


@pytest.mark.parametrize("metric", [keras.metrics.F1Score(average="micro"), "Precision"])
def test_a_metric_that_would_count_outside_tags_is_refused(metric):
    with pytest.raises(kbl.InputError, match=r"kbl\.Scores logs the precision, recall and F1"):
        kbl.Tagger(encoder(), TAGS).compile(metrics=[metric])
