"""How a task says what checkpoint formats call its head, and which of its options they hold."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field

from keras_bert_layers.tasks.options import Options

# For "huggingface", "google" and "kerashub": what the format calls each of our layers or weights.
Names = Mapping[str, Mapping[str, str]]

LINEAR = ("classifier/kernel", "classifier/bias")
GOOGLE_OUTPUT = {"classifier": "output_"}
DENSE = {f"dense_{number}": f"dense_{number}.linear" for number in range(8)}  # of an embedder


@dataclass(frozen=True)
class StoredHead:
    """How a head is stored in a checkpoint.

    Attributes:
        names: of each entry in the model's `head`, or of its parts. A format may be left out.
        identifying_weights: paths of weights, any of which shows that a file has this head.
        own_names: whether a Hugging Face folder holds the weights under our paths, below `heads.`.
            That suits a head that no other library has.
        optional: layers that a file may lack. The option of the same name says if it has one.
        classes: transformers' classes, without the family's name, and the options that each means.
        in_config: the options that transformers' config has a place for. With `labels`, the
            identifying weights are the kernel and the bias of the layer with an output for each.
        shown_by_config: options that other libraries' additions to that config can imply.
        own_weights: for an option that none of those classes has, a weight that shows it.
        own_values: values of options that none of those classes has.
        lost_in_google: given the options, what Google's format cannot say, in words.
        peft_type: PEFT's `task_type` for the head.
        kerashub_classes: KerasHub's class for the head, and then any names that it had before.
        sentence_modules: whether sentence-transformers' modules are written beside the weights.
    """

    names: Names = field(default_factory=dict)
    identifying_weights: tuple[str, ...] = ()
    own_names: bool = False
    optional: tuple[str, ...] = ()
    classes: Mapping[str, Options] = field(default_factory=dict)
    in_config: tuple[str, ...] = ()
    shown_by_config: tuple[str, ...] = ()
    own_weights: Mapping[str, str] = field(default_factory=dict)
    own_values: Options = field(default_factory=dict)
    lost_in_google: Callable[[Options], Iterable[str]] = lambda options: ()
    peft_type: str | None = None
    kerashub_classes: tuple[str, ...] = ()
    sentence_modules: bool = False
