"""A run's model card, in the Hugging Face Hub's format, from the facts that the run recorded."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from keras_bert_layers.data.names import Row
from keras_bert_layers.models.task_model import TaskModel
from keras_bert_layers.models.task_models import (
    Classifier,
    Embedder,
    Pretrainer,
    QuestionAnswerer,
    Tagger,
)
from keras_bert_layers.tasks.abilities import prefixes_of
from keras_bert_layers.tasks.task import DEFAULT

PIPELINES = {
    Classifier: "text-classification",
    Tagger: "token-classification",
    QuestionAnswerer: "question-answering",
    Embedder: "sentence-similarity",
    Pretrainer: "fill-mask",
}
MOST_LABELS = 200


def plain_scores(report: Mapping[str, Any], within: str = "") -> Row:
    """A report's numbers and intervals, side by side. Those of single classes are left out."""
    found: Row = {}
    for name, value in report.items():
        if isinstance(value, Mapping) and name != "classes":
            found |= plain_scores(value, f"{within}{name}.")
        elif isinstance(value, int | float | str) or name.endswith("_interval"):
            found[within + name] = value
    return found


def card_for(model: TaskModel, facts: Row) -> str:
    from huggingface_hub import ModelCard, ModelCardData

    pipeline = next((tag for kind, tag in PIPELINES.items() if isinstance(model, kind)), None)
    front = ModelCardData(
        library_name="keras-bert-layers",
        base_model=_hub_repository(facts["base"]),
        pipeline_tag=pipeline,
        tags=[model.encoder.config.family],
    )
    body = "\n\n".join(_sections(model, facts))
    return str(ModelCard(f"---\n{front.to_yaml()}\n---\n\n{body}\n"))


def _sections(model: TaskModel, facts: Row) -> Iterator[str]:
    config = model.encoder.config
    yield f"# {type(model).__name__}"
    yield (
        f"`kbl {facts['job']}` made this model. Its depth is {config.num_layers} and its width "
        f"{config.hidden_size}, and it reads {model.max_length} tokens at a time."
    )
    yield "## Use"
    yield "With keras-bert-layers installed, in this folder:"
    yield f"```python\nimport keras_bert_layers as kbl\n\n{_example(model)}\n```"
    if labels := getattr(model, "labels", None):
        more = f"The first {MOST_LABELS} of its" if len(labels) > MOST_LABELS else "Its"
        yield f"{more} labels are {', '.join(map(_code, labels[:MOST_LABELS]))}."

    yield "## Origin"
    bases = [("Teacher", facts["teacher"])] if facts.get("teacher") else []
    bases += [("Its base" if n else "Base", x) for n, x in enumerate(_ancestors(facts["base"]))]
    rows = [[role, x["name"], x["revision"], x.get("fingerprint")] for role, x in bases]
    new = "It was trained from random weights."
    yield _table(["Model", "Name", "Revision on the Hub", "Fingerprint"], rows) if rows else new
    data = ([role, x["name"], x["rows"], x["fingerprint"]] for role, x in facts["data"].items())
    yield _table(["Data", "Name", "Rows", "Fingerprint"], data)
    if isinstance(model, Pretrainer):
        yield "A corpus is counted in rows of the training length."

    yield "## Scores"
    if "dev" in facts["data"]:
        yield " ".join(_about_dev_scores(facts["scores"]))
    else:
        yield "No data was held out, so these are only the last metrics of training."
    yield _table(["Score", "Value"], facts["scores"].items())
    yield "## Settings"
    yield _table(["Setting", "Value"], facts["settings"].items())
    yield "## Versions"
    yield _table(["Software", "Version"], facts["versions"].items())


def _about_dev_scores(scores: Row) -> Iterator[str]:
    """The sentences that say which rows, and which weights, were scored."""
    shared = scores.get("dev_rows_in_train", 0)
    if scores.get("scored_on_training_rows"):
        yield "Every dev row is also a training row."
        yield "So these are scores of training rows, not of held-out data."
    else:
        yield "These are on the dev rows."
        if shared == 1:
            yield "1 dev row was also a training row, and was left out of the scores."
        elif shared:
            yield f"{shared:,} dev rows were also training rows, and were left out of the scores."
    yield "The same rows chose the best weights, so other rows may score a little lower."
    if scores.get("step") == 0:
        yield "Training did not beat the starting model, so these are the starting weights."
    yield "An interval is a 95% confidence interval."


def _hub_repository(base: Row | None) -> str | None:
    """The repository of the nearest ancestor that is on the Hub, without any subfolder."""
    for ancestor in _ancestors(base):
        if ancestor["revision"]:
            return "/".join(ancestor["name"].split("/")[:2])
    return None


def _ancestors(base: Row | None) -> Iterator[Row]:
    while base:
        yield base
        base = base.get("base")


def _example(model: TaskModel) -> str:
    texts = {"question": "Where was she born?", "text_pair": "She was a mathematician."}
    given = {name: texts.get(name, model.task.sample) for name in model.task.signatures()[DEFAULT]}
    if "query" in prefixes_of(model.task):
        given["prompt"] = "query"
    elif isinstance(model, Embedder) and model.prompts:
        given["prompt"] = model.default_prompt or "none"
    arguments = ", ".join(f"{name}={json.dumps(text)}" for name, text in given.items())
    return (
        f'model = kbl.load(".")\nprint(kbl.predict(model, {arguments}))\n'
        'kbl.export(model, "saved_model")  # for TF Serving'
    )


def _table(head: list[str], rows: Iterable[Iterable[Any]]) -> str:
    """The first cell of a row is a word of ours. Any other may be a user's."""
    cells = ([first, *(_code(x).replace("|", r"\|") for x in rest)] for first, *rest in rows)
    return "\n".join(f"| {' | '.join(row)} |" for row in (head, ["---"] * len(head), *cells))


def _code(value: Any) -> str:
    """A value on one line, as a code span, inside which Markdown and HTML mean nothing."""
    if value is None:
        return ""
    plain = isinstance(value, str) and value.isprintable() and value == value.strip() != ""
    text = value if plain else json.dumps(_rounded(value), ensure_ascii=False)
    fence = "`" * (max(map(len, re.findall("`+", text)), default=0) + 1)
    return f"{fence} {text} {fence}" if "`" in text else f"`{text}`"


def _rounded(value: Any) -> Any:
    if isinstance(value, list):
        return [*map(_rounded, value)]
    return float(f"{value:.4g}") if isinstance(value, float) else value
