"""A card's `base_model` is what the Hub can link to."""

from huggingface_hub import ModelCard

import keras_bert_layers as kbl
from keras_bert_layers.jobs.cards import card_for
from tests.helpers import small_encoder


def test_a_base_in_a_subfolder_is_named_by_its_repository():
    base = {"name": "owner/models/small", "revision": "0a1b2c"}
    facts = {"job": "finetune classify", "base": base}
    facts |= {key: {} for key in ("data", "scores", "settings", "versions")}
    card = ModelCard(card_for(kbl.Classifier(small_encoder(), 2), facts))
    assert card.data.base_model == "owner/models"
    assert "`owner/models/small`" in card.text
