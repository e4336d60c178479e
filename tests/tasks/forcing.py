"""Models whose logits are a known function of the tokens, to test all that surrounds them."""

import tensorflow as tf

from tests.helpers import VOCABULARY


def force(model, logits_of):
    """Replace a model's computation with `logits_of(token_ids)`."""
    model.call = lambda inputs, **_: logits_of(inputs["token_ids"])
    return model


def by_token(values, default=0):
    """A function from ids to the value given for each token."""
    table = tf.constant([values.get(token, default) for token in VOCABULARY])
    return lambda ids: tf.gather(table, ids)
