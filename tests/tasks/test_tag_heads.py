import itertools
import random

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose
from scipy.special import logsumexp

import keras_bert_layers as kbl
from keras_bert_layers.backend import keras
from keras_bert_layers.fitting.objectives import Batch
from keras_bert_layers.layers import crf, pointer
from keras_bert_layers.layers.tags import allowed
from keras_bert_layers.tasks.tag import schemes
from keras_bert_layers.tasks.tag.losses import Ranking
from tests.helpers import TINY, published, randomised, small_encoder, weights_of
from tests.serving.support import difference
from tests.tasks.forcing import by_token, force

LABELS = ["O", "B-A", "I-A", "B-B", "I-B"]
BIOES = ["O", "B-A", "I-A", "E-A", "S-A"]
TEXTS = ["snow in oslo", "the tea is very good in oslo", "who left", "oslo"]
ENTITIES = [[(0, 12, "A")], [(4, 7, "B"), (24, 28, "A")], [], [(0, 4, "A")]]


def valid(labels, path):
    """Whether tags are the very ones that spell their own entities."""
    tags = [labels[n] for n in path]
    return schemes.spell(schemes.entities(tags), len(tags), labels) == tags


def every_path(labels, logits, learned):
    """The score of each valid sequence, by its definition."""
    scores = {}
    for path in itertools.product(range(len(labels)), repeat=len(logits)):
        if valid(labels, path):
            states = [0, *(n + 1 for n in path), 0]
            moves = sum(learned[a, b] for a, b in itertools.pairwise(states))
            scores[path] = moves + logits[range(len(path)), list(path)].sum()
    return scores


@pytest.mark.parametrize("labels", [LABELS, BIOES])
def test_likelihood_and_decoding_equal_brute_force(labels):
    rng = np.random.default_rng(0)
    learned = rng.normal(0, 1, (6, 6)).astype("float32")
    scores = tf.constant(np.where(allowed(tuple(labels)), learned, crf.FORBIDDEN), tf.float32)
    rows = [rng.normal(0, 3, (length, 5)).astype("float32") for length in (2, 4, 0, 1, 4, 3)]
    ragged = tf.RaggedTensor.from_row_lengths(np.concatenate(rows), np.int32([*map(len, rows)]))
    tags, chances = (
        ragged.with_values(x).to_list() for x in tf.function(crf.decode)(ragged, scores)
    )
    for logits, found, chance in zip(rows, tags, chances, strict=True):
        paths = every_path(labels, logits, learned)
        total = logsumexp([*paths.values()])
        assert tuple(found) == max(paths, key=paths.get)
        for at, tag in enumerate(found):
            share = sum(np.exp(score - total) for path, score in paths.items() if path[at] == tag)
            assert chance[at] == pytest.approx(share, abs=1e-5)

        path = [*paths][len(paths) // 2]
        slots, targets = rng.normal(0, 3, (1, 9, 5)).astype("float32"), np.full((1, 9), -100)
        slots[0, 1 : 2 * len(path) : 2], targets[0, 1 : 2 * len(path) : 2] = logits, path
        loss = crf.negative_log_likelihood(slots, targets, scores)
        assert_allclose(loss, [total - paths[path]], atol=1e-4)


def misled(**options):
    """Word by word, it takes "in" for the inside of an entity and "snow" for no entity."""
    odds = {"snow": [0.5, 0.4, 0.1], "in": [0.05, 0.05, 0.9], "oslo": [0.1, 0.8, 0.1]}
    model = kbl.Tagger(small_encoder(), LABELS[:3], **options)
    chances = by_token(odds, [0.98, 0.01, 0.01])
    return force(model, lambda ids: tf.math.log(chances(ids)))


def test_valid_tags_gives_the_likeliest_valid_sequence_only_when_asked():
    texts = ["snow in", "", "the tea snow in " * 20]
    plain, *_ = kbl.predict(misled(), texts)
    assert [(e["text"], e["score"]) for e in plain["entities"]] == [("in", pytest.approx(0.9))]

    short, empty, long = kbl.predict(model := misled(valid_tags=True, max_length=16), texts)
    total = 0.5 * 0.1 + 0.4  # O then O or B-A; B-A then any tag
    score = pytest.approx((0.4 + 0.4 * 0.9) / total / 2)
    assert [(e["text"], e["score"]) for e in short["entities"]] == [("snow in", score)]
    assert empty["entities"] == []
    assert [e["text"] for e in long["entities"]] == ["snow in"] * 20
    [row] = kbl.predict(model, words=[["snow", "in", "oslo"]])
    assert row["tags"] == ["B-A", "I-A", "B-A"]


def test_valid_tags_is_stored_only_when_set(tmp_path):
    assert "valid_tags" not in kbl.Tagger(small_encoder(), LABELS).get_config()
    model = kbl.Tagger(small_encoder(), LABELS, valid_tags=True)
    kbl.save(model, tmp_path / "folder")
    model.save(tmp_path / "model.keras")
    assert kbl.load(tmp_path / "folder").valid_tags
    assert keras.saving.load_model(tmp_path / "model.keras").valid_tags


@pytest.mark.parametrize("head", ["crf", "spans"])
def test_valid_tags_is_refused_with_other_heads(head):
    with pytest.raises(kbl.InputError, match="valid_tags has no use"):
        kbl.Tagger(small_encoder(), LABELS, head=head, valid_tags=True)


def test_every_window_of_a_crf_is_a_valid_sequence():
    model = kbl.Tagger(small_encoder(), BIOES, head="crf", max_length=9)
    entities = [(8 * n, 8 * n + 5, "A") for n in range(10)]
    [(_, y)] = kbl.dataset(model, text=["a b c d " * 10], entities=[entities])
    paths = [row[row >= 0] for row in y.numpy()]
    assert all(valid(BIOES, path) for path in paths)
    assert sum(np.sum(path == 1) for path in paths) >= 10


def test_span_scores_and_their_loss_equal_the_papers():
    model = randomised(kbl.Tagger(small_encoder(), ["A", "B"], head="spans", max_entity_length=3))
    entities = [[(0, 12, "A"), (8, 12, "B"), (8, 12, "A")], []]
    [(x, y)] = kbl.dataset(model, text=["snow in oslo", "a"], entities=entities, shuffle=False)
    states, weights = model.encoder(x)["sequence_output"].numpy(), weights_of(model)
    pairs, starts, ends = (
        states @ weights[f"{name}/kernel"] + weights[f"{name}/bias"]
        for name in ("span_pairs", "classifier", "span_ends")
    )
    turns = np.exp(1j * np.arange(5)[:, None] * 10000 ** (-np.arange(32) / 32))
    queries, keys = (
        (pairs[..., n : n + 32] + 1j * pairs[..., n + 32 : n + 64]) * turns for n in (0, 64)
    )
    logits, loss = model(x).numpy(), 0
    for (row, tokens), kind in itertools.product(enumerate((3, 1)), range(2)):
        right = [[{(1, 3), (3, 3)}, {(3, 3)}], [set(), set()]][row][kind]
        sides = [0], [0]
        for i, j in itertools.combinations_with_replacement(range(1, tokens + 1), 2):
            score = (queries[row, i] @ keys[row, j].conj()).real / 8
            score += starts[row, i, kind] + ends[row, j, kind]
            assert logits[row, i, j - i, kind] == pytest.approx(score, abs=1e-4)
            sides[(i, j) in right].append(-score if (i, j) in right else score)
        loss += sum(map(logsumexp, sides))
    [(found, _)], _ = Ranking().sums(model, Batch(x, y, None), training=False)
    assert float(found) == pytest.approx(loss, rel=1e-5)


def test_nested_entities_and_parts_of_words_are_found_once_across_windows():
    first = by_token({"杭": 1, "a": 1, "##1": 2})
    last = by_token({"州": 1, "国": 1, "##2": 2})

    def logits(ids):
        both = first(ids)[:, :, None] * pointer.onwards(last(ids), 4)
        return tf.where(both[..., None] == [1, 4], 5.0, -5.0)

    model = kbl.Tagger(
        small_encoder(), ["A", "B"], head="spans", max_entity_length=4, max_length=21
    )
    rows = kbl.predict(force(model, logits), ["", "杭州中国 is no123. " * 40, "杭", "州"])
    expected = [("A", "杭州"), ("A", "杭州中国"), ("B", "12")] * 40
    assert [(e["type"], e["text"]) for e in rows[1]["entities"]] == expected
    assert [len(row["entities"]) for row in rows] == [0, 120, 0, 0]
    [row] = kbl.predict(model, words=[["杭", "州中国", "no123"]])
    assert row["tags"] == ["B-A", "I-A", "O"]


@pytest.mark.slow
@pytest.mark.parametrize("head", ["crf", "spans"])
def test_a_head_learns_and_opens_again(head, tmp_path):
    keras.utils.set_random_seed(0)
    model = kbl.Tagger(small_encoder(num_layers=1), LABELS, head=head)
    model.compile(kbl.optimizer(2e-2, steps=120))
    model.fit(TEXTS * 120, ENTITIES * 120, batch_size=4, verbose=0)
    answers = kbl.predict(model, TEXTS)
    assert [[(e["start"], e["end"], e["type"]) for e in a["entities"]] for a in answers] == ENTITIES
    kbl.save(model, tmp_path / "folder")
    model.save(tmp_path / "model.keras")
    for again in (kbl.load(tmp_path / "folder"), keras.saving.load_model(tmp_path / "model.keras")):
        assert again.options() == model.options()
        assert difference(kbl.predict(again, TEXTS), answers) < 1e-6
    with pytest.raises(kbl.InputError, match="has no place for"):
        kbl.save(model, tmp_path / "google", format="google")


SLOTS = {
    "airline": "with delta|air france|united|british airways|emirates",
    "artist": "by adele|miles davis|bob marley|the rolling stones|nina simone",
    "city": "in paris|new york|oslo|cape town|salt lake city",
    "colour": "in red|dark blue|green|pale yellow|black",
    "cuisine": "for thai|south indian|mexican|soul food|greek",
    "date": "on friday|march 3rd|christmas eve|sunday|july 14",
    "destination": "to paris|new york|oslo|cape town|salt lake city",
    "device": "on the phone|my laptop|the radio|television|my watch",
    "genre": "with jazz|hip hop|blues|heavy metal|opera",
    "origin": "from paris|new york|oslo|cape town|salt lake city",
    "party": "for two|six people|my family|ten|five adults",
    "price": "under 20 dollars|five pounds|100 euros|a dollar|50 cents",
    "rating": "with five stars|one star|4 points|top marks|three stars",
    "room": "in the kitchen|the hall|my bedroom|the garage|our office",
    "sport": "about tennis|ice hockey|golf|table tennis|rugby",
    "time": "at noon|7 pm|half past six|midnight|10 am",
    "weather": "in rain|heavy snow|fog|strong wind|sunshine",
}


def requests(count, seed):
    """Columns of requests with three slots each, such as "find it by adele at noon for two"."""
    rng, texts, entities = random.Random(seed), [], []
    for _ in range(count):
        text, found = rng.choice(["find it", "book something", "please play that"]), []
        for kind in rng.sample([*SLOTS], 3):
            word, values = SLOTS[kind].split(" ", 1)
            value = rng.choice(values.split("|"))
            text += f" {word} {value}"
            found.append((len(text) - len(value), len(text), kind))
        texts.append(text)
        entities.append(found)
    return {"text": texts, "entities": entities}


@pytest.mark.slow
def test_spans_learn_many_types_from_few_sentences_as_well_as_tokens():
    f1, labels = {}, schemes.labels_for(SLOTS)
    for head in ("tokens", "spans"):
        keras.utils.set_random_seed(0)
        model = kbl.Tagger(published(kbl.load, TINY).encoder, labels, head=head)
        train = kbl.dataset(model, **requests(128, seed=0), batch_size=32)
        model.compile(kbl.optimizer(5e-4, steps=30 * len(train)))
        model.fit(train, epochs=30, verbose=0)
        f1[head] = kbl.evaluate(model, requests(200, seed=1))["f1"]
    assert f1["spans"] >= f1["tokens"] > 0.3


@pytest.mark.parametrize("given", [{"loss": kbl.CrossEntropy()}, {"metrics": ["accuracy"]}])
def test_a_loss_that_would_ignore_the_transitions_is_refused(given):
    with pytest.raises(kbl.InputError, match="has a loss of its own"):
        kbl.Tagger(small_encoder(), LABELS, head="crf").compile(**given)
