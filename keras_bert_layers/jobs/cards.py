"""A run's model card, in the Hugging Face Hub's format, from the facts that the run recorded."""

import json
import re
from collections.abc import Iterable, Iterator

from keras_bert_layers.data.types import Report
from keras_bert_layers.jobs.recipes import Settings
from keras_bert_layers.models.task_model import TaskModel
from keras_bert_layers.tasks.abilities import DrawsExamples, Prompts
from keras_bert_layers.tasks.task import DEFAULT

MOST_LABELS = 200


def card_for(model: TaskModel, facts: Settings) -> str:
    """Return a card's text. `facts` are those of `keras_bert_layers_provenance.json`."""
    from huggingface_hub import ModelCard, ModelCardData

    front = ModelCardData(
        library_name="keras-bert-layers",
        base_model=_hub_repository(facts["base"]),
        pipeline_tag=model.task.pipeline_tag,
        tags=[model.encoder.config.family],
    )
    body = "\n\n".join(_paragraphs(model, facts))
    return str(ModelCard(f"---\n{front.to_yaml()}\n---\n\n{body}\n"))


def _paragraphs(model: TaskModel, facts: Settings) -> Iterator[str]:
    config = model.encoder.config
    yield f"# {type(model).__name__}"
    yield (
        f"`kbl {facts['job']}` made this model. Its depth is {config.num_layers} and its width "
        f"{config.hidden_size}, and it reads {model.max_length} tokens at a time."
    )
    yield "## Use"
    yield from _use(model)
    yield "## Origin"
    yield from _origin(model, facts)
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


def _use(model: TaskModel) -> Iterator[str]:
    yield "With keras-bert-layers installed, in this folder:"
    yield f"```python\nimport keras_bert_layers as kbl\n\n{_example(model)}\n```"
    labels = getattr(model, "labels", None)
    if not labels:
        return
    listed = ", ".join(map(_code, labels[:MOST_LABELS]))
    if len(labels) > MOST_LABELS:
        yield f"The first {MOST_LABELS} of its labels are {listed}."
    else:
        yield f"Its labels are {listed}."


def _origin(model: TaskModel, facts: Settings) -> Iterator[str]:
    models = []
    for role, known in _source_models(facts):
        models.append([role, known["name"], known["revision"], known.get("fingerprint")])
    if models:
        yield _table(["Model", "Name", "Revision on the Hub", "Fingerprint"], models)
    else:
        yield "It was trained from random weights."
    data = []
    for role, known in facts["data"].items():
        data.append([role, known["name"], known["rows"], known["fingerprint"]])
    yield _table(["Data", "Name", "Rows", "Fingerprint"], data)
    settings = facts["settings"]
    if "dev_share" in settings:
        yield (
            f"The dev rows are a share of {settings['dev_share']:g} of the training data. They "
            f"were chosen with the seed {settings['seed']}, and held out of training."
        )
    if isinstance(model.task, DrawsExamples):
        yield "A corpus is counted in rows of the training length."


def _source_models(facts: Settings) -> Iterator[tuple[str, Settings]]:
    """Yield each model that the run began with, and its role. The base and its bases come last."""
    for role, fact in facts.items():
        if role != "base" and isinstance(fact, dict) and "fingerprint" in fact:
            yield role.capitalize(), fact
    for number, ancestor in enumerate(_ancestors(facts["base"])):
        yield "Its base" if number else "Base", ancestor


def _about_dev_scores(scores: Report) -> Iterator[str]:
    """Yield the sentences that say which rows, and which weights, were scored."""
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


def _hub_repository(base: Settings | None) -> str | None:
    """Return the repository of the nearest ancestor on the Hub, without any subfolder."""
    for ancestor in _ancestors(base):
        if ancestor["revision"]:
            return "/".join(ancestor["name"].split("/")[:2])
    return None


def _ancestors(base: Settings | None) -> Iterator[Settings]:
    while base:
        yield base
        base = base.get("base")


def _example(model: TaskModel) -> str:
    texts = {"question": "Where was she born?", "text_pair": "She was a mathematician."}
    given = {name: texts.get(name, model.task.sample) for name in model.task.signatures()[DEFAULT]}
    prompt = model.task.example_prompt() if isinstance(model.task, Prompts) else None
    if prompt:
        given["prompt"] = prompt
    arguments = ", ".join(f"{name}={json.dumps(text)}" for name, text in given.items())
    return (
        f'model = kbl.load(".")\nprint(kbl.predict(model, {arguments}))\n'
        'kbl.export(model, "saved_model")  # for TF Serving'
    )


def _table(head: list[str], rows: Iterable[Iterable[object]]) -> str:
    """Write a Markdown table. A row's first cell is a word of ours; any other may be a user's."""
    lines = [head, ["---"] * len(head)]
    for first, *rest in rows:
        lines.append([str(first), *(_code(cell).replace("|", r"\|") for cell in rest)])
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def _code(value: object) -> str:
    """Write a value on one line, as a code span, inside which Markdown and HTML mean nothing."""
    if value is None:
        return ""
    if isinstance(value, str) and value and value.isprintable() and value == value.strip():
        text = value
    else:
        text = json.dumps(_rounded(value), ensure_ascii=False)
    if "`" not in text:
        return f"`{text}`"
    longest_run = max(len(run) for run in re.findall("`+", text))
    fence = "`" * (longest_run + 1)
    return f"{fence} {text} {fence}"


def _rounded(value: object) -> object:
    if isinstance(value, list):
        return [_rounded(item) for item in value]
    if isinstance(value, float):
        return float(f"{value:.4g}")
    return value
