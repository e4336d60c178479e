"""What every task's options have in common. `kbl --help` imports this, so it needs no Keras."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields, replace
from enum import Enum, auto
from typing import Any, ClassVar, NamedTuple

from keras_bert_layers.options import Option, declared_options, option

Options = Mapping[str, Any]  # by name, as a model's constructor takes them and a file stores them


class Trait(Enum):
    """What an option's declaration may say about it, as in `option(..., traits=[FITTED])`."""

    STORED_IF_SET = auto()  # it is left out of saved files while it has its default
    SHAPES_MODEL = auto()  # `build` reads it, so the model is built again when it changes
    SHAPES_EXAMPLES = auto()  # `examples` reads it, so a dataset is made again when it changes
    FITTED = auto()  # it suits only the present weights, so training resets it
    NOT_COMPARED = auto()  # fingerprints leave it out, as stored ones do


STORED_IF_SET = Trait.STORED_IF_SET
SHAPES_MODEL = Trait.SHAPES_MODEL
SHAPES_EXAMPLES = Trait.SHAPES_EXAMPLES
FITTED = Trait.FITTED
NOT_COMPARED = Trait.NOT_COMPARED


class Need(NamedTuple):
    """A value that training calls for in an option, and a clause that says why."""

    option: str
    value: object
    reason: str


@dataclass(frozen=True, kw_only=True)
class TaskOptions:
    """A model's options, as fields. They are all that an export knows of its model.

    A field that is declared with `option` is checked against its range or choices. If it has a
    help, it is also a flag of `kbl finetune NAME`, and a keyword of `kbl.finetune`.
    """

    name: ClassVar[str]  # of the task, as checkpoints, exports and the command spell it
    further_flags: ClassVar[Mapping[str, Option]] = {}  # which `suited_to` takes, and are no fields

    max_length: int | None = None
    # Of a user's own model: the type and shape of each input that no tokenizer gives.
    further_inputs: dict[str, Any] = option({}, traits=[STORED_IF_SET, NOT_COMPARED])

    def __post_init__(self) -> None:
        for name, declaration in declared_options(type(self)).items():
            value = getattr(self, name)
            if value is not declaration.default:
                declaration.check(name, value)

    @classmethod
    def option_names(cls) -> list[str]:
        return [field.name for field in fields(cls)]

    @classmethod
    def defaults_of(cls, trait: Trait) -> dict[str, Any]:
        """Return the default of each option that has this trait."""
        declared = declared_options(cls).items()
        return {name: x.default for name, x in declared if trait in x.traits}

    @classmethod
    def flags(cls) -> dict[str, Option]:
        """Return the flags that only this task has. Each is None unless it is given."""
        flags = {}
        for name, declaration in declared_options(cls).items():
            if declaration.help is not None:
                flags[name] = replace(declaration, default=None)
        return flags | dict(cls.further_flags)

    @property
    def input_roles(self) -> tuple[str, ...]:
        """The roles of all the columns that a model of texts or pairs may be asked with."""
        return "text", "text_pair", *self.further_inputs

    def values_of(self, trait: Trait) -> dict[str, Any]:
        """Return the value of each option that has this trait."""
        return {name: getattr(self, name) for name in self.defaults_of(trait)}

    def options(self) -> dict[str, Any]:
        """Return the options as they are stored."""
        values = asdict(self)
        for name, default in self.defaults_of(STORED_IF_SET).items():
            if values[name] == default:
                del values[name]
        return values

    def needs_when_new(self) -> list[Need]:
        """Return what training a new head asks of these options, whatever the data."""
        return []
