"""The flag that `kbl finetune classify` gains."""

from keras_bert_layers.jobs.flags import Commands, add_option
from keras_bert_layers.options import Option

HEAD = Option(
    help="The head. A cosine head starts from the labels' names, for few-shot learning. Default: "
    "cosine for an embedder with few rows for each label, or else linear.",
    choices=("linear", "cosine"),
)


def add_commands(commands: Commands) -> None:
    add_option(commands.subcommands("finetune").parser("classify"), "head", HEAD)
