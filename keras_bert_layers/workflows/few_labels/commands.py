"""The flag that `kbl finetune classify` gains."""

from keras_bert_layers.jobs.flags import Commands, add_option
from keras_bert_layers.options import Option

HEAD = Option(
    help="cosine starts from the labels' names; it is the default for an embedder and few rows",
    choices=("linear", "cosine"),
)


def add_commands(commands: Commands) -> None:
    add_option(commands.subcommands("finetune").parser("classify"), "head", HEAD)
