"""Imports point downwards, and each private API, flag and task name stays where it belongs."""

import ast
import graphlib
import re

import pytest

from keras_bert_layers.models.kinds import MODELS
from keras_bert_layers.tasks import abilities
from keras_bert_layers.tasks.task import Task
from tests.data import ROOT

PACKAGE = ROOT / "keras_bert_layers"
ORDER = [
    *("__init__", "cli", "workflows", "jobs", "serving", "inference", "checkpoints", "models"),
    *("tasks", "fitting", "metrics", "data", "text", "devices", "layers", "tf_io", "io"),
    *("backend", "activations", "options", "errors"),
]
SOURCES = {
    path.relative_to(PACKAGE).with_suffix("").as_posix(): path.read_text("utf-8")
    for path in PACKAGE.rglob("*.py")
}
# Parsed at once: in Python 3.11, a finalizer that runs during a parse can break it.
TREES = {source: ast.parse(code) for source, code in SOURCES.items()}


def imports(source):
    """Every dotted name that a module imports, inside functions too."""
    for node in ast.walk(TREES[source]):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            home = ["keras_bert_layers", *source.split("/")][: -node.level] if node.level else []
            module = ".".join([*home, *filter(None, [node.module])])
            yield from (f"{module}.{alias.name}" for alias in node.names)


def our_imports(source):
    for top, *rest in (name.split(".") for name in imports(source)):
        if top == "keras_bert_layers":
            choices = (rest, [*rest, "__init__"], rest[:-1], [*rest[:-1], "__init__"])
            yield next(name for name in map("/".join, choices) if name in SOURCES)


def level(source):
    return source.partition("/")[0]


def strings(source):
    """A module's string constants, other than its docstrings."""
    nodes = list(ast.walk(TREES[source]))
    docstrings = {id(node.value) for node in nodes if isinstance(node, ast.Expr)}
    constants = (n.value for n in nodes if isinstance(n, ast.Constant) and id(n) not in docstrings)
    return [value for value in constants if isinstance(value, str)]


def test_imports_point_downwards_and_form_no_circle():
    graph = {source: set(our_imports(source)) for source in SOURCES}
    pairs = [(level(source), level(used)) for source in graph for used in graph[source]]
    assert [pair for pair in pairs if ORDER.index(pair[1]) < ORDER.index(pair[0])] == []
    assert not {("serving", "fitting"), ("inference", "fitting"), ("data", "backend")} & {*pairs}
    graphlib.TopologicalSorter(graph).prepare()


def test_data_and_io_need_neither_tensorflow_nor_keras():
    names = (
        name for source in SOURCES if level(source) in ("data", "io") for name in imports(source)
    )
    assert not {"tensorflow", "keras"} & {name.partition(".")[0] for name in names}


def test_no_annotation_imports_tensorflow():
    """`backend.tf` imports it on first use, which Python's reading of an annotation would be."""
    eager = []
    for source, tree in TREES.items():
        imported = set(imports(source))
        if "keras_bert_layers.backend.tf" not in imported or "__future__.annotations" in imported:
            continue
        for node in ast.walk(tree):
            annotation = getattr(node, "annotation", None) or getattr(node, "returns", None)
            if annotation and re.search(r"(?<!['\w])tf\.", ast.unparse(annotation)):
                eager.append(source)
    assert sorted(set(eager)) == []


def test_nothing_is_imported_by_a_computed_name():
    assert [
        name for name, code in SOURCES.items() if re.search("import_module|__import__", code)
    ] == []


def test_there_are_at_most_four_context_variables():
    """What a function needs is handed to it, wherever Keras leaves a way to do that."""
    made = []
    for source, tree in TREES.items():
        calls = (ast.unparse(node.func) for node in ast.walk(tree) if isinstance(node, ast.Call))
        made += [source for call in calls if re.search(r"ContextVar|threading\.local", call)]
    assert "layers/kernels" in made and len(made) <= 4, made


def test_only_the_command_spells_its_flags():
    others = {"serving/instructions", "devices/hardware"}  # which spell Docker's and the server's
    spelling = {s for s in SOURCES if any(re.search(r"--[a-z]", text) for text in strings(s))}
    commands = {
        s
        for s in SOURCES
        if re.fullmatch(r"cli/.*|workflows/\w+/commands|jobs/(flags|parser|recipes)", s)
    }
    assert spelling - commands == others


def workflow_of(source):
    found = re.match(r"workflows/(\w+)/", source)
    return found and found[1]


def test_only_the_list_imports_a_workflow():
    """So the core knows of none, and no workflow knows of another."""
    for source in SOURCES.keys() - {"workflows/__init__"}:
        used = {workflow_of(name) for name in our_imports(source)}
        assert used <= {None, workflow_of(source)}, source
    listed = [workflow_of(name) for name in our_imports("workflows/__init__")]
    assert sorted(listed) == sorted({workflow_of(source) for source in SOURCES} - {None})


def test_no_code_outside_a_workflow_names_it():
    """Docstrings may, as they describe the whole product."""
    words = {
        "bulk": r"\bbeam\b|beam_",
        "distillation": r"distill|teacher",
        "few_labels": r"few_labels|zero_shot_head|wants_cosine|is_cosine",
        "multitask": r"multi_?task",
        "search": r"qrels|\bmine\b",
    }
    for source, tree in TREES.items():
        code = " ".join([*strings(source), *identifiers(tree)]).lower()
        named = {name for name, pattern in words.items() if re.search(pattern, code)}
        assert named <= {workflow_of(source)}, source


def identifiers(tree):
    for node in ast.walk(tree):
        for field in ("id", "attr", "name", "arg"):
            if isinstance(getattr(node, field, None), str):
                yield getattr(node, field)


ABOVE_TASKS = [
    source
    for source in SOURCES
    if ORDER.index(level(source)) < ORDER.index("tasks") and level(source) != "workflows"
]
MODEL_LISTS = {"__init__", "models/task_models", "models/kinds"}


def test_nothing_above_the_tasks_spells_a_tasks_name():
    """But for "pretrain", which is also the name of a job and of its command."""
    spelled = {source: MODELS.keys() & set(strings(source)) for source in ABOVE_TASKS}
    jobs = "__init__", "cli/arguments", "cli/commands", "jobs/pretrain"
    assert {k: names for k, names in spelled.items() if names} == {x: {"pretrain"} for x in jobs}


def test_nothing_above_the_tasks_imports_one_tasks_class():
    """Code there asks a task for its abilities."""
    classes = {x.__name__ for model in MODELS.values() for x in (*model.TASK.__mro__, model)}
    classes -= {x.__name__ for x in (*Task.__mro__, *abilities_of_tasks())}
    importing = set()
    for source in ABOVE_TASKS:
        if classes & {name.rpartition(".")[2] for name in imports(source)}:
            importing.add(source)
    for_one_task = {"jobs/pretrain", "checkpoints/formats/sentence_transformers"}
    assert importing == MODEL_LISTS | for_one_task


def abilities_of_tasks():
    return [value for value in vars(abilities).values() if isinstance(value, type)]


@pytest.mark.parametrize(
    ("private", "home"),
    [
        ("get_enclosing_xla_context", "backend"),
        ("make_decorator", "backend"),
        ("._flatten_layers", "backend"),
        ("_obj_type", "models/task_model"),
        ("_nodes_by_depth", "models/wrapping/calls"),
        ("keras.src", "backend"),
        ("_inbound_nodes=", "backend"),
        ("._set_dtype_policy", "backend"),
        ("GLOBAL_STATE_TRACKER", "backend"),
        ("outer_graph", "backend"),
        ("custom_call", "devices/cudnn"),
        ("._train_counter", "backend"),
        ("_direction", "fitting/losses"),
        ("._loss_scale", "fitting/optimizers"),
        ("._build_learning_rate", "fitting/optimizers"),
        ("_Mkl", "inference/onednn"),
        ("_QuantizedMatMul", "inference/onednn"),
        ("_noinline", "inference/runner"),
        ("_XlaMustCompile", "serving/inspection"),
        ("DisableXlaCompilation", "serving/session"),
        ("pybinds", "text/wordpiece"),
        ("gen_sentencepiece", "text/sentencepiece"),
        ("tensorflow_text.tools", "text/learning"),
    ],
)
def test_a_private_api_has_one_home(private, home):
    assert [source for source, code in SOURCES.items() if private in code] == [home]
