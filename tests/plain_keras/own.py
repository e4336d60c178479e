"""Models as users build them from the four layers, each with a tokenizer's inputs."""

import numpy as np

import keras_bert_layers as kbl
from keras_bert_layers.backend import keras
from tests.helpers import VOCABULARY, small_encoder

TOKENIZER = kbl.Tokenizer(VOCABULARY)
TEXTS = ["good tea", "the film was very bad and who left", "snow in oslo", "我们喜欢图书馆", "a"]
LABELS = ["good", "bad", "good", "good", "bad"]
PRICES = [1.0, 4.0, 2.0, 0.5, 3.0]


def ids(name=None, length=None, dtype="int32"):
    return keras.Input((length,), dtype=dtype, name=name)


def body(token_ids, segment_ids=None, mask=None, dropout=0.0):
    """Return the embedding, and the states after two blocks."""
    embedding = kbl.PositionSegmentEmbedding(len(VOCABULARY), 16, dropout=dropout)
    x = embedding(token_ids, segment_ids)
    for _ in range(2):
        block = kbl.EncoderBlock(2, 24, dropout=dropout, attention_dropout=dropout)
        x = block(x, padding_mask=mask)
    return embedding, x


def shaken(model):
    """Give all weights random values, so that no output is near zero."""
    rng = np.random.default_rng(0)
    for weight in model.trainable_weights:
        centre = 1.0 if "scale" in weight.name else 0.0
        weight.assign(rng.normal(centre, 0.3, weight.shape).astype("float32"))
    return model


def first_state():
    inputs = [ids(), ids(), ids()]
    _, x = body(*inputs)
    return keras.Model(inputs, keras.layers.Dense(2)(keras.layers.Dropout(0.0)(x[:, 0])))


def mean_state(length=None, dtype="int32"):
    token_ids = ids(length=length, dtype=dtype)
    _, x = body(token_ids)
    return keras.Model(token_ids, keras.layers.Dense(2)(keras.layers.GlobalAveragePooling1D()(x)))


def flattened():
    token_ids = ids(length=16)
    _, x = body(token_ids)
    return keras.Model(token_ids, keras.layers.Dense(2)(keras.layers.Flatten()(x)))


def sequential():
    embedding = kbl.PositionSegmentEmbedding(len(VOCABULARY), 16)
    pool = keras.layers.GlobalAveragePooling1D()
    return keras.Sequential(
        [ids(), embedding, kbl.EncoderBlock(2, 24), pool, keras.layers.Dense(2)]
    )


def in_sub_models(with_embedding=False):
    token_ids = ids()
    layers = [kbl.PositionSegmentEmbedding(len(VOCABULARY), 16)]
    layers += [kbl.EncoderBlock(2, 24), kbl.EncoderBlock(2, 24)]
    if with_embedding:
        x = keras.Sequential(layers)(token_ids)
    else:
        x = keras.Sequential(layers[1:])(layers[0](token_ids))
    return keras.Model(token_ids, keras.layers.Dense(2)(x[:, 0]))


def two_depths():
    """Its head also reads a lower block."""
    token_ids = ids()
    _, low = body(token_ids)
    high = kbl.EncoderBlock(2, 24)(low)
    both = keras.layers.Concatenate()([low[:, 0], high[:, 0]])
    return keras.Model(token_ids, keras.layers.Dense(2)(both))


def on_encoder(encoder=None):
    encoder = encoder or small_encoder()
    inputs = {name: ids(name) for name in ("token_ids", "segment_ids", "padding_mask")}
    return keras.Model(inputs, keras.layers.Dense(2)(encoder(inputs)["pooled_output"]))


def with_price(max_length=None):
    encoder = small_encoder()
    text = keras.Input((), dtype="string", name="text")
    price = keras.Input((1,), name="price")
    vectors = kbl.Embedder(encoder)(kbl.Preprocessor(encoder.tokenizer, max_length)(text))
    features = keras.layers.Concatenate()([vectors, price])
    return keras.Model([text, price], keras.layers.Dense(2)(features))


def two_towers():
    encoder = small_encoder()
    inputs = [keras.Input((), dtype="string", name=name) for name in ("text", "title")]
    preprocessor = kbl.Preprocessor(encoder.tokenizer, 8)
    vectors = [encoder(preprocessor(x))["pooled_output"] for x in inputs]
    return keras.Model(inputs, keras.layers.Dense(2)(keras.layers.Concatenate()(vectors)))


def tagger(length=None):
    token_ids = ids(length=length)
    _, x = body(token_ids)
    return keras.Model(token_ids, keras.layers.Dense(3)(x))


def masked_lm(nsp=True):
    token_ids, segment_ids, positions = ids(), ids(), ids()
    embedding, x = body(token_ids, segment_ids)
    outputs = [kbl.MaskedLMHead(embedding)(x, positions)]
    if nsp:
        outputs.append(kbl.NSPHead()(keras.layers.Dense(16, "tanh")(x[:, 0])))
    return keras.Model([token_ids, segment_ids, positions], outputs)


def outputs_of(model, texts=TEXTS):
    """Call a user's model as plain Keras does, one row at a time."""
    rows = []
    for text in texts:
        tokens = TOKENIZER([text])
        if isinstance(getattr(model, "input", None), dict):
            rows.append(model(tokens)[0])
            continue
        spare = (model.inputs[0].shape[1] or 0) - tokens["token_ids"].shape[1]
        padding = (0, 0), (0, max(spare, 0))
        inputs = [
            np.pad(tokens[name], padding) for name in ("token_ids", "segment_ids", "padding_mask")
        ]
        inputs = inputs[: len(model.inputs)]
        rows.append(model(inputs if len(inputs) > 1 else inputs[0])[0])
    return rows
