"""The model that a command's flags describe."""

from argparse import Namespace

from keras_bert_layers.checkpoints import GivenHead, load_as_stored
from keras_bert_layers.models.task_model import OurModel, set_options

# The arguments that `model_from_flags` uses up.
MODEL_FLAGS = ("model", "revision", "add_prompt", "allow_no_answer")


def model_from_flags(args: Namespace) -> OurModel | str:
    """Return the model's name, or the loaded model if a flag changes it."""
    given = vars(args)
    prompts = dict(given.get("add_prompt") or ())
    allow_no_answer = given.get("allow_no_answer", False)
    if not (allow_no_answer or args.revision or prompts):
        return args.model
    head = GivenHead(given.get("labels"), given.get("kind"))
    model = load_as_stored(args.model, head, revision=args.revision)
    if allow_no_answer:
        set_options(model, "allow_no_answer", allow_no_answer=True)
    if prompts:
        set_options(model, "add_prompt", prompts=getattr(model, "prompts", {}) | prompts)
    return model
