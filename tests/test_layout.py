"""Imports point downwards, and each private API, flag and task name stays where it belongs."""

import ast
import graphlib
import re

import pytest

from keras_bert_layers.models.kinds import MODELS
from tests.data import ROOT

PACKAGE = ROOT / "keras_bert_layers"
ORDER = [
    *("__init__", "cli", "workflows", "jobs", "serving", "inference", "checkpoints", "models"),
    *("tasks", "fitting", "metrics", "data", "text", "devices", "layers", "io", "backend"),
    *("activations", "options", "errors"),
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
        s for s in SOURCES if re.fullmatch(r"cli/.*|workflows/\w+/commands|jobs/(flags|recipes)", s)
    }
    assert spelling - commands == others


def test_tasks_are_named_only_by_themselves_and_their_flags():
    above = (s for s in SOURCES if ORDER.index(level(s)) < ORDER.index("tasks"))
    naming = {s for s in above if level(s) != "workflows" and MODELS.keys() & set(strings(s))}
    assert naming == {
        "__init__",
        "cli/arguments",
        "cli/commands",
        "jobs/pretrain",
    }  # kbl.pretrain has a task's name


@pytest.mark.parametrize(
    ("private", "home"),
    [
        ("get_enclosing_xla_context", "backend"),
        ("make_decorator", "backend"),
        ("._flatten_layers", "backend"),
        ("keras.src", "backend"),
        ("_inbound_nodes", "backend"),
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
