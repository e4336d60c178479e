from __future__ import annotations

import re

from keras_bert_layers.backend import tf
from keras_bert_layers.data.names import Row
from keras_bert_layers.layers.shapes import pad_to
from keras_bert_layers.tasks.pretrain.model import Pretrainer
from keras_bert_layers.tasks.spec import Options, Run, Tensors
from keras_bert_layers.text.sentences import CHINESE

CANDIDATES = 5


def answer(run: Run[Pretrainer], text: tf.Tensor, text_pair: tf.Tensor | None = None) -> Tensors:
    tokenizer = run.tokenizer
    if (mask := tokenizer.special_tokens[-1]) != "[MASK]":  # which means a mask to every model
        text = tf.strings.regex_replace(text, r"\[MASK\]", mask)
        text_pair = (
            None if text_pair is None else tf.strings.regex_replace(text_pair, r"\[MASK\]", mask)
        )
    inputs, truncated = tokenizer.encode(text, text_pair, run.max_length, special_tokens=True)
    is_mask = tf.cast(inputs["token_ids"] == tokenizer.special.mask, tf.int32)
    found = tf.reduce_sum(is_mask, axis=1)
    width = run.results_width(found)
    count = tf.minimum(found, width)
    # top_k keeps equal values in order, so this lists the masks from left to right.
    real, positions = tf.math.top_k(is_mask, tf.maximum(tf.reduce_max(count), 1))

    def best(outputs: Tensors) -> Tensors:
        scores = tf.nn.softmax(outputs["mlm_logits"])[:, :, : len(tokenizer.vocabulary)]
        scores, ids = tf.math.top_k(scores, CANDIDATES)
        if text_pair is None or not run.model.nsp:
            return {"scores": scores, "ids": ids}
        return {"scores": scores, "ids": ids, "is_next": tf.nn.softmax(outputs["nsp_logits"])[:, 0]}

    result = run(inputs | {"mask_positions": positions * real}, best)
    ids, vocabulary = result.pop("ids"), tokenizer.vocabulary_tensor
    shape, shown = (None, width), tf.sequence_mask(count, width)[:, :, None]
    return result | {
        "tokens": tf.where(shown, tf.gather(vocabulary, pad_to(ids, shape)), ""),
        "scores": tf.where(shown, pad_to(result["scores"], shape), 0.0),
        "count": count,
        "truncated": truncated | (found > count),
    }


def decode(row: Row, options: Options) -> Row:
    masks = [
        [{"token": token, "score": score} for token, score in zip(tokens, scores, strict=True)]
        for tokens, scores in zip(row["tokens"][: row["count"]], row["scores"], strict=False)
    ]
    return {"masks": masks} | ({"is_next": row["is_next"]} if "is_next" in row else {})


def best_tokens(row: Row) -> list[str]:
    return [candidates[0]["token"] for candidates in row["masks"]]


def with_a_mask(text: str) -> str:
    """Hide a word or a Chinese character early in a text, unless one is hidden already."""
    words = list(re.finditer(rf"[{CHINESE}]|[^\W{CHINESE}]+", text[:200]))
    if "[MASK]" in text or "<mask>" in text or not words:
        return text
    start, end = words[len(words) // 2].span()
    return f"{text[:start]}[MASK]{text[end:]}"
