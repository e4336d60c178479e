"""What a workflow gives the core.

A workflow's `__init__` calls `add_workflow`. `kbl --help` imports that module, so it imports Keras,
TensorFlow and the rest of the workflow only inside its functions.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cache

from keras_bert_layers.jobs.flags import Commands


@dataclass(frozen=True)
class Workflow:
    """A workflow's ways into the package. Each is optional.

    Attributes:
        public_names: for each name that `kbl` gains, a function that imports and returns it.
        add_commands: adds commands to `kbl`, or flags to the core's commands.
        register: adds to the core's tables. It runs once in each process, after Keras is imported,
            and must not import TensorFlow, which is absent under JAX.
    """

    public_names: Mapping[str, Callable[[], object]] = field(default_factory=dict)
    add_commands: Callable[[Commands], None] | None = None
    register: Callable[[], None] | None = None


WORKFLOWS: list[Workflow] = []


def add_workflow(workflow: Workflow) -> None:
    WORKFLOWS.append(workflow)


def public_names() -> dict[str, Callable[[], object]]:
    """Return every workflow's public names, each with the function that imports it."""
    names: dict[str, Callable[[], object]] = {}
    for workflow in WORKFLOWS:
        names.update(workflow.public_names)
    return names


def add_workflow_commands(commands: Commands) -> None:
    for workflow in WORKFLOWS:
        if workflow.add_commands:
            workflow.add_commands(commands)


@cache
def register_workflows() -> None:
    """Fill the core's tables. The package's `__init__` calls this, and so does the command."""
    for workflow in WORKFLOWS:
        if workflow.register:
            workflow.register()
