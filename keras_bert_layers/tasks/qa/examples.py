import logging
from collections.abc import Mapping, Sequence, Sized
from dataclasses import replace
from typing import Any

import numpy as np

from keras_bert_layers.backend import tf
from keras_bert_layers.data.squad import Question, read_squad
from keras_bert_layers.errors import InputError, argument, quote
from keras_bert_layers.fitting.batching import Examples, collect
from keras_bert_layers.fitting.losses import IGNORED
from keras_bert_layers.io.places import PathLike
from keras_bert_layers.layers.base import set_untracked
from keras_bert_layers.layers.shapes import count_rows
from keras_bert_layers.models.encoder import Encoder
from keras_bert_layers.tasks.qa.answers import make_windows
from keras_bert_layers.tasks.qa.model import OUTPUTS, QuestionAnswerer
from keras_bert_layers.tasks.spec import Options

log = logging.getLogger(__name__)

UNLABELLED: Any = object()  # as an answer: nobody has said whether there is one
CHUNK_CHARACTERS = 1_000_000  # of contexts, tokenized at a time


def examples(
    model: QuestionAnswerer,
    *,
    question: Sequence[str],
    context: Sequence[str],
    answers: Sequence[tuple[str, Any] | None],
) -> Examples:
    """One example for each window. A window without the whole answer points at [CLS]."""
    rows = count_rows(question=question, context=context, answers=answers)
    spans = np.zeros((rows, 2), int)
    for index, (passage, answer) in enumerate(zip(context, answers, strict=True)):
        if isinstance(answer, Mapping):  # as Hugging Face's data sets have it
            answer = next(zip(answer["text"], answer["answer_start"], strict=True), None)
        if answer is None:
            meet(model, unanswerable=True)
        elif answer is not UNLABELLED:
            if isinstance(answer, str) or not isinstance(answer, Sized) or len(answer) != 2:
                raise InputError(
                    f"Row {index}: an answer is (text, start) or None, not {answer!r}."
                )
            text, start = answer
            if start < 0 or not passage.startswith(text, start):
                raise InputError(f"Row {index}: the context does not have {text!r} at {start}.")
            spans[index] = start, start + len(text)

    at_once = max(CHUNK_CHARACTERS // max([1000, *map(len, context)]), 1)

    def encode(chunk: slice) -> tuple[Any, Any]:
        cut = make_windows(model.tokenizer, question[chunk], context[chunk], model.max_length)
        splits = cut.tokens.ids.row_splits.numpy()
        starts, ends = cut.tokens.starts.values.numpy(), cut.tokens.ends.values.numpy()
        tokens = [
            (a + ends[a:b].searchsorted(start, "right"), a + starts[a:b].searchsorted(end) - 1)
            for a, b, (start, end) in zip(splits, splits[1:], spans[chunk], strict=False)
        ]
        first, last = np.array(tokens)[cut.row.numpy()].T - cut.context.start.numpy()
        inside = (first >= 0) & (first <= last) & (last < cut.context.length.numpy())
        held = np.bincount(cut.row.numpy(), inside) > 0
        elsewhere = np.where(held | (spans[chunk, 1] == 0), 0, IGNORED)[cut.row.numpy()]
        slots = (np.int32(np.where(inside, x + cut.slot.numpy(), elsewhere)) for x in (first, last))
        targets = dict(zip(OUTPUTS, map(tf.constant, slots), strict=True))
        return cut.inputs, (targets, cut.truncated, held, cut.row + chunk.start)

    token_ids, segment_ids, (targets, cut, held, origins) = collect(rows, encode, at_once)
    if long := int(np.sum(cut)):
        log.warning("%d of %d questions were truncated.", long, rows)
    if lost := np.flatnonzero((spans[:, 1] > 0) & ~held.numpy()).tolist():
        log.warning(
            "%d of %d answers fit whole in no window of %d tokens, so they are left out; "
            "a higher %s helps. The first is to: %s",
            *(len(lost), rows, model.max_length, argument("max_length"), question[lost[0]]),
        )
    return Examples(token_ids, segment_ids, targets, origins=origins.numpy())


def meet(model: QuestionAnswerer | None, unanswerable: bool) -> None:
    """A model that does not say whether it abstains does so once its data shows that it must."""
    if unanswerable and isinstance(model, QuestionAnswerer) and model.allow_no_answer is None:
        log.warning(
            "Some questions have no answer, so the model may now give none. To predict or export "
            "from its checkpoint in the same way, give %s.",
            argument("allow_no_answer", True),
        )
        set_untracked(model, allow_no_answer=True)


def read(path: PathLike, model: QuestionAnswerer | None, options: Options) -> list[Question]:
    questions = read_squad(path, encoding=options.get("encoding"))
    meet(model, unanswerable=not all(row.answers for row in questions))
    return questions


def new_model(
    encoder: Encoder, data: list[Question], max_length: int | None, options: Options
) -> QuestionAnswerer:
    texts = [row.answers[0].text for row in data if row.answers]
    assert encoder.tokenizer is not None
    sizes = encoder.tokenizer.split(texts or [""], special_tokens=False).ids.row_lengths()
    log.info("%d questions, of which %d have no answer.", len(data), len(data) - len(texts))
    for row in data[:3]:
        answer = quote(row.answers[0].text) if row.answers else "none"
        log.info("  %s + %s -> %s", quote(row.question), quote(row.context), answer)
    return QuestionAnswerer(
        encoder,
        allow_no_answer=len(texts) < len(data),
        max_answer_length=max(30, int(np.percentile(sizes, 98))),
        max_length=max_length,
    )


def from_file(model: QuestionAnswerer, data: list[Question], options: Options) -> Examples:
    usable = []
    for row in data:
        located = tuple(answer for answer in row.answers if answer.start is not None)
        if row.answers and not located:
            log.warning("%s: left out of training, as its answer is not in its context.", row.where)
        else:
            usable.append(replace(row, answers=located))
    return examples(
        model,
        question=[row.question for row in usable],
        context=[row.context for row in usable],
        answers=[(r.answers[0].text, r.answers[0].start) if r.answers else None for r in usable],
    )
