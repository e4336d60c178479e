"""What a command's flags describe: its model, its predictor, and how its data is read."""

from argparse import Namespace

from keras_bert_layers.checkpoints import GivenHead, load_as_stored
from keras_bert_layers.data.table import Reading
from keras_bert_layers.inference.manifest import find_export
from keras_bert_layers.inference.predictor import Predictor
from keras_bert_layers.jobs.flags import input_flags
from keras_bert_layers.models.given_labels import with_labels
from keras_bert_layers.models.rebuilding_heads import with_dimensions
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


def predictor_from_flags(args: Namespace) -> Predictor:
    """Return what answers `kbl predict`. Any file of `labels` must have been read already."""
    model = model_from_flags(args)
    if isinstance(model, str) and not find_export(model):
        model = load_as_stored(model, GivenHead(args.labels, args.kind))
    model = with_dimensions(model, args.dimensions)
    model = with_labels(model, args.labels, args.kind)
    predictor = Predictor.of(model, max_length=args.max_length, precision=args.precision)
    return predictor.with_prompt(args.prompt)


def reading_from_flags(args: Namespace) -> Reading:
    """Return how `kbl predict` is to read its tables."""
    return Reading.of(**input_flags(args), encoding=args.encoding, keep=args.keep)
