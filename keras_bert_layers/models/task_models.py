"""The five models that users build. Each hands its arguments to its task."""

from __future__ import annotations

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any, Self

import numpy as np

from keras_bert_layers.backend import keras, ops, register, tf
from keras_bert_layers.errors import InputError
from keras_bert_layers.layers.tags import OUTSIDE, tag_types
from keras_bert_layers.models.encoder import Encoder
from keras_bert_layers.models.rebuilding_heads import unannounced, with_task
from keras_bert_layers.models.task_model import TaskModel
from keras_bert_layers.models.wrapping.wrapped import Wrapped, is_wrapped
from keras_bert_layers.tasks.abilities import BuildsOnModel
from keras_bert_layers.tasks.classify.options import MULTI_CLASS, REGRESSION
from keras_bert_layers.tasks.classify.task import Classify
from keras_bert_layers.tasks.embed.task import Embed
from keras_bert_layers.tasks.pretrain.task import Pretrain
from keras_bert_layers.tasks.qa.task import AnswerQuestions
from keras_bert_layers.tasks.tag.options import LONGEST_ENTITY
from keras_bert_layers.tasks.tag.task import Tag
from keras_bert_layers.text.tokenizer import Tokenizer

log = logging.getLogger(__name__)

COUNTED_BATCHES = 500


@register
class Classifier(TaskModel):
    """Logits (batch, labels) from the pooled [CLS] state, or from an Embedder's vector.

    On an Embedder the head is cosine. It starts from the labels' names, so it answers without any
    training, and the first `fit` starts it from the examples too.

    Args:
        encoder: the body, whose weights are shared and not copied; or an Embedder.
        labels: their names, or how many there are. Regression needs none. On an Embedder, a dict
            gives each name a description, which is embedded in its place.
        kind: "multi-class", "multi-label" or "regression". By default multi-class, or
            regression when there are fewer than two labels.
        pairs: whether every row must have a `text_pair`; by default, if its training rows have.
        dropout: before the last layer; by default the encoder's.
        max_length: the tokens that a row is cut to; by default the tokenizer's.
        sigmoid: for regression, whether `score` is the sigmoid of the output, as in some rerankers.
        logit: for regression, whether the output is a logit that `score` gives raw, as in other
            rerankers. With this or `sigmoid`, it trains by cross-entropy on labels from 0 to 1.
        long_texts: what is read of a longer text: its "start", its two "ends", or all of it, in
            "windows" whose logits are pooled. By default a new model reads windows if over a tenth
            of its training rows are too long, and else their start.
        temperature: what answers divide the logits by, before they become scores.
        thresholds: for multi-label, the score from which each label is given; by default 0.5.
        abstain_below: for multi-class, the `score` under which an answer says `abstained`. A
            cosine head compares its `confidence`, which is also low for a text far from all labels.
        **kwargs: as for `keras.Model`, such as `name`.

    Example:
        >>> model = kbl.Classifier(encoder, ["negative", "neutral", "positive"])
        >>> model(model.tokenizer(["Good tea.", "Bad tea."])).shape
        TensorShape([2, 3])
    """

    TASK = Classify
    task: Classify

    def __init__(
        self,
        encoder: Encoder | Embedder,
        labels: Sequence[object] | Mapping[str, str] | int | None = None,
        *,
        kind: str | None = None,
        pairs: bool | None = None,
        dropout: float | None = None,
        max_length: int | None = None,
        sigmoid: bool = False,
        logit: bool = False,
        long_texts: str | None = None,
        temperature: float = 1.0,
        thresholds: Sequence[float] | None = None,
        abstain_below: float | None = None,
        **kwargs: object,
    ) -> None:
        names = label_names(["score"] if labels is None else labels)
        if thresholds is not None:
            thresholds = [float(value) for value in thresholds]
        options = dict(
            labels=names,
            kind=kind or (MULTI_CLASS if len(names) > 1 else REGRESSION),
            pairs=pairs,
            dropout=dropout,
            max_length=max_length,
            sigmoid=sigmoid,
            logit=logit,
            long_texts=long_texts,
            temperature=float(temperature),
            thresholds=thresholds,
            abstain_below=None if abstain_below is None else float(abstain_below),
            **kwargs,
        )
        descriptions = _descriptions_in(labels)
        options_on_base = None
        task_class: type = self.TASK
        if issubclass(task_class, BuildsOnModel):
            options_on_base = task_class.options_on(encoder, descriptions)
        if options_on_base is None:
            if any(descriptions.values()):
                raise InputError("This head reads no descriptions. Give a list of names.")
            super().__init__(encoder, **options)
            return

        base = encoder
        options |= options_on_base
        options["max_length"] = max_length or base.max_length
        with unannounced(base.encoder):
            super().__init__(base.encoder, **options)
        assert isinstance(self.task, BuildsOnModel)
        self.task.start_from_base(self, base, descriptions)

    @classmethod
    def wrap(
        cls,
        model: keras.Model,
        labels: Sequence[object] | int | None = None,
        tokenizer: Tokenizer | None = None,
        **options: Any,
    ) -> Self:
        """Make a Classifier of a functional model of your own. The two share their weights.

        The result takes `text`, and each further input by its name. It trains, predicts and is
        exported as any Classifier does, and as fast.

        Args:
            model: takes token ids, or strings for a `kbl.Preprocessor`, and perhaps further inputs.
                It gives logits (batch, labels), with no softmax or sigmoid.
            labels: their names, or how many there are. Regression needs none.
            tokenizer: for a model that has neither a Preprocessor nor a loaded encoder.
            **options: those of `Classifier`, such as `kind` and `max_length`.

        Returns:
            A Classifier whose inputs are a tokenizer's.

        Example:
            >>> import keras
            >>> text = keras.Input((), dtype="string", name="text")
            >>> price = keras.Input((1,), name="price")
            >>> pooled = encoder(kbl.Preprocessor(encoder.tokenizer)(text))["pooled_output"]
            >>> logits = keras.layers.Dense(2)(keras.layers.Concatenate()([pooled, price]))
            >>> model = kbl.Classifier.wrap(keras.Model([text, price], logits), ["bad", "good"])
            >>> list(kbl.predict(model, text="Fine tea.", price=2.5)[0]["scores"])
            ['bad', 'good']
        """
        return cls._around(Wrapped(model, tokenizer, cls.TASK.name), labels, **options)


@register
class Tagger(TaskModel):
    """Logits (batch, length, labels) from every token's state.

    Args:
        encoder: the body, whose weights are shared and not copied.
        labels: the tags, such as `["O", "B-PER", "I-PER"]` or `["NOUN", "VERB"]`. The span head
            keeps only their types, and may be given just those.
        head: "tokens" tags each word on its own. "crf" also learns which tag follows which.
            "spans" scores every span, so entities may nest or overlap; its logits are
            (batch, first token, length - 1, types).
        inside_words: whether every token takes a tag, so that an entity may be part of a word. By
            default, if the training entities need it.
        valid_tags: for the head "tokens", whether to answer with the likeliest valid sequence of
            tags, in which `I-LOC` cannot follow `O`. By default it does once it is trained.
        max_entity_length: for the span head, in tokens; by default 32, or up to 128 if the
            training entities need it.
        dropout: before the last layer; by default the encoder's.
        max_length: the tokens in a window; by default the tokenizer's.
        **kwargs: as for `keras.Model`, such as `name`.

    Example:
        >>> model = kbl.Tagger(encoder, ["O", "B-LOC", "I-LOC"])
        >>> model(model.tokenizer(["Snow in Oslo"])).shape
        TensorShape([1, 5, 3])
    """

    TASK = Tag

    def __init__(
        self,
        encoder: Encoder,
        labels: Sequence[str],
        *,
        head: str = "tokens",
        inside_words: bool | None = None,
        valid_tags: bool | None = None,
        max_entity_length: int | None = None,
        dropout: float | None = None,
        max_length: int | None = None,
        **kwargs: object,
    ) -> None:
        names = label_names(labels)
        longest = max_entity_length
        if head == "spans":
            if OUTSIDE in names:
                names = tag_types(names)
            if longest is None:
                longest = LONGEST_ENTITY
        super().__init__(
            encoder,
            labels=names,
            head=head,
            inside_words=inside_words,
            valid_tags=valid_tags,
            max_entity_length=longest,
            dropout=dropout,
            max_length=max_length,
            **kwargs,
        )
        if max_entity_length is None:  # the default is no choice of the user's
            given = self.openness.given - {"max_entity_length"}
            self.openness = replace(self.openness, given=given)

    @classmethod
    def wrap(
        cls,
        model: keras.Model,
        labels: Sequence[str],
        tokenizer: Tokenizer | None = None,
        **options: Any,
    ) -> Self:
        """Make a Tagger of a functional model of your own, as `Classifier.wrap` does.

        Args:
            model: gives logits (batch, length, labels). A further input has one value for a text.
            labels: the tags.
            tokenizer: for a model that has neither a Preprocessor nor a loaded encoder.
            **options: those of `Tagger`. `head="crf"` adds a CRF after the model's logits.

        Returns:
            A Tagger whose inputs are a tokenizer's.

        Example:
            >>> import keras
            >>> logits = keras.layers.Dense(3)(encoder.output["sequence_output"])
            >>> own = keras.Model(encoder.input, logits)
            >>> kbl.Tagger.wrap(own, ["O", "B-LOC", "I-LOC"], encoder.tokenizer).labels
            ['O', 'B-LOC', 'I-LOC']
        """
        return cls._around(Wrapped(model, tokenizer, cls.TASK.name), labels, **options)


@register
class QuestionAnswerer(TaskModel):
    """`start_logits` and `end_logits`, each (batch, length), for the answer's first and last token.

    Args:
        encoder: the body, whose weights are shared and not copied.
        allow_no_answer: whether the answer may be empty, as in SQuAD 2.0. By default it may once
            the model has been trained on a question that has no answer.
        max_answer_length: in tokens; by default 30, or more if the training answers need it.
        max_length: the tokens in a window, question included; by default 384.
        **kwargs: as for `keras.Model`, such as `name`.

    Example:
        >>> model = kbl.QuestionAnswerer(encoder)
        >>> model(model.tokenizer("Who left?", "Ada left."))["start_logits"].shape
        TensorShape([1, 9])
    """

    TASK = AnswerQuestions

    def __init__(
        self,
        encoder: Encoder,
        *,
        allow_no_answer: bool | None = None,
        max_answer_length: int | None = None,
        max_length: int | None = None,
        **kwargs: object,
    ) -> None:
        super().__init__(
            encoder,
            allow_no_answer=allow_no_answer,
            max_answer_length=max_answer_length,
            max_length=max_length,
            **kwargs,
        )


@register
class Embedder(TaskModel):
    """One float32 vector for each text: (batch, hidden).

    Args:
        encoder: the body, whose weights are shared and not copied.
        pooling: "cls" for the state of [CLS]; "mean" or "max" over the real tokens.
        normalize: whether vectors have length 1, so that a dot product is a cosine.
        max_length: the tokens that a text is cut to; by default the tokenizer's.
        dense: linear layers after the pooling, each `(units, activation)`. That is "tanh",
            "identity", "sigmoid", "relu" or "gelu".
        truncate_dim: keep only this many of a vector's first values, after any normalising.
        prompts: by name, prefixes that `kbl.predict` and the export can put before a text.
        default_prompt: the name of the one that they use unless told otherwise.
        similarity: how training and scoring compare two vectors: "cosine", "dot", or minus the
            "euclidean" or "manhattan" distance.
        dimensions: for Matryoshka vectors, the shorter lengths at which pairs train them too.
        **kwargs: as for `keras.Model`, such as `name`.

    Example:
        >>> model = kbl.Embedder(encoder, "mean", normalize=True)
        >>> len(kbl.predict(model, "Good tea.")[0]["embedding"])
        128
    """

    TASK = Embed
    task: Embed

    def __init__(
        self,
        encoder: Encoder,
        pooling: str = "mean",
        *,
        normalize: bool = False,
        max_length: int | None = None,
        dense: Sequence[tuple[int, str]] = (),
        truncate_dim: int | None = None,
        prompts: Mapping[str, str] | None = None,
        default_prompt: str | None = None,
        similarity: str = "cosine",
        dimensions: Sequence[int] = (),
        **kwargs: object,
    ) -> None:
        super().__init__(
            encoder,
            pooling=pooling,
            normalize=normalize,
            max_length=max_length,
            dense=[list(layer) for layer in dense],
            truncate_dim=truncate_dim,
            prompts=dict(prompts or {}),
            default_prompt=default_prompt,
            similarity=similarity,
            dimensions=np.ravel(dimensions).tolist(),
            **kwargs,
        )

    @classmethod
    def wrap(cls, model: keras.Model, tokenizer: Tokenizer | None = None, **options: Any) -> Self:
        """Make an Embedder of a functional model of your own, as `Classifier.wrap` does.

        Args:
            model: takes one text, and gives its vector: (batch, size).
            tokenizer: for a model that has neither a Preprocessor nor a loaded encoder.
            **options: those of `Embedder`, such as `normalize` and `prompts`.

        Returns:
            An Embedder whose inputs are a tokenizer's.

        Example:
            >>> import keras
            >>> vectors = keras.layers.Dense(8)(encoder.output["pooled_output"])
            >>> own = keras.Model(encoder.input, vectors)
            >>> len(kbl.predict(kbl.Embedder.wrap(own, encoder.tokenizer), "Tea.")[0]["embedding"])
            8
        """
        return cls._around(Wrapped(model, tokenizer, cls.TASK.name), **options)


@register
class Pretrainer(TaskModel):
    """An encoder with BERT's pretraining heads.

    Beside the encoder's inputs it takes `mask_positions` (batch, masks). It gives `mlm_logits`
    (batch, masks, vocabulary) and `nsp_logits` (batch, 2). To continue a published model with its
    trained heads, use the Pretrainer that `kbl.load` returns.

    Args:
        encoder: the body, whose weights are shared and not copied.
        nsp: False leaves out next sentence prediction, as BERT's relatives must.
        max_length: the tokens that a row is cut to in prediction; by default the tokenizer's.
        **kwargs: as for `keras.Model`, such as `name`.

    Example:
        >>> model = kbl.Pretrainer(encoder)
        >>> inputs = model.tokenizer("Snow is [MASK].") | {"mask_positions": tf.constant([[3]])}
        >>> model(inputs)["mlm_logits"].shape
        TensorShape([1, 1, 30522])
    """

    TASK = Pretrain
    task: Pretrain

    def __init__(
        self, encoder: Encoder, *, nsp: bool = True, max_length: int | None = None, **kwargs: object
    ) -> None:
        super().__init__(encoder, nsp=nsp, max_length=max_length, **kwargs)

    @classmethod
    def wrap(cls, model: keras.Model, tokenizer: Tokenizer | None = None, **options: Any) -> Self:
        """Make a Pretrainer of a functional model of your own, as `Classifier.wrap` does.

        Args:
            model: takes the positions of the masks too, and gives the logits of a `MaskedLMHead`.
                With those of an `NSPHead` as well, it also learns next sentence prediction.
            tokenizer: for a model that has no loaded encoder.
            **options: those of `Pretrainer`, such as `max_length`.

        Returns:
            A Pretrainer whose inputs are a tokenizer's.

        Example:
            >>> import keras
            >>> ids, positions = (keras.Input((None,), dtype="int32") for _ in range(2))
            >>> embedding = kbl.PositionSegmentEmbedding(vocab_size=30522, hidden_size=16)
            >>> x = kbl.EncoderBlock(num_heads=2, intermediate_size=64)(embedding(ids))
            >>> own = keras.Model([ids, positions], kbl.MaskedLMHead(embedding)(x, positions))
            >>> kbl.Pretrainer.wrap(own, encoder.tokenizer).nsp
            False
        """
        wrapped = Wrapped(model, tokenizer, cls.TASK.name)
        options.setdefault("nsp", len(model.outputs) > 1)
        return cls._around(wrapped, **options)

    def with_nsp(self, nsp: bool) -> Pretrainer:
        """Add or remove next sentence prediction.

        Args:
            nsp: whether the result has that head. It starts afresh, even if this model has one.

        Returns:
            A model with the same encoder and a copy of the masked-LM head.

        Example:
            >>> kbl.Pretrainer(encoder).with_nsp(False).nsp
            False
        """
        if nsp and self.encoder.source and not is_wrapped(self):
            log.warning("The next-sentence head on %s is new, and random.", self.encoder.source)
        return with_task(self, replace(self.task, nsp=nsp), keep=["mlm"])

    def start_from_frequencies(self, batches: tf.data.Dataset) -> None:
        """Set the masked LM's bias to the log of each token's frequency, before any training.

        A new model then guesses as well as counting does, and spends no steps on learning that.

        Args:
            batches: what `kbl.dataset` gives. The masked tokens of the first 500 are counted.

        Example:
            >>> model = kbl.Pretrainer(encoder, nsp=False)
            >>> model.start_from_frequencies(kbl.dataset(model, corpus=["Good tea is good."]))
        """
        head = self.last_layers().get("mlm")
        if head is None:
            raise InputError(
                "This model's logits are not a MaskedLMHead's, whose bias would be set."
            )
        bias = head.bias
        if ops.convert_to_numpy(bias).any():
            raise InputError(
                "This masked LM's bias is trained or set already, and would be lost. A start from "
                "frequencies is for a new model."
            )
        counts = np.ones(bias.shape[0])
        for _, targets in batches.take(COUNTED_BATCHES):
            ids = targets["mlm_logits"].numpy()
            counts += np.bincount(ids[ids >= 0], minlength=len(counts))
        bias.assign(np.log(counts / counts.sum()).astype(np.float32))


def _descriptions_in(labels: object) -> dict[str, str]:
    if not isinstance(labels, Mapping):
        return {}
    return {str(name): text for name, text in labels.items() if isinstance(text, str)}


def label_names(labels: Any) -> list[str]:
    """Return labels as distinct names. A number stands for so many, counted from 0."""
    listed = range(int(labels)) if isinstance(labels, Integral) else labels
    names = [str(label) for label in listed]
    if isinstance(labels, str) or len(set(names)) != len(names) or not names:
        raise InputError(f"labels must be a list of distinct names, or a number, not {labels!r}.")
    return names
