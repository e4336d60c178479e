"""The `kbl distill` command."""

from argparse import Namespace

from keras_bert_layers.jobs import checks, flags


def add_commands(commands: flags.Commands) -> None:
    summary = f"Distil a large model into a small one that answers alike. {flags.RESUMES}"
    example = "kbl distill --teacher runs/reviews --layers 4 --train texts.txt --out runs/small"
    parser = commands.add("distill", summary, _run_distill, [example])
    add = parser.add
    teacher = f"The trained model to imitate: {flags.MODEL}."
    add("--teacher", teacher, check=checks.model, required=True, metavar="MODEL")
    student = parser.one_of(required=True)
    model = "A smaller model, whose encoder the student takes. Give this or --layers."
    add("--model", model, student, check=checks.other_model)
    layers = "Make the student of N of the teacher's layers. Give this or --model."
    add("--layers", layers, student, type=flags.count, metavar="N")
    train = f"The texts, with or without labels: {flags.CORPUS}."
    add("--train", train, check=checks.data, required=True, nargs="+", metavar="FILE")
    dev = f"The validation data, {flags.HELD_OUT}. Default: a twentieth of --train."
    add("--dev", dev, check=checks.data_or_share, metavar="FILE|SHARE")
    flags.columns(parser, *flags.COLUMNS)
    flags.labels(parser)
    flags.split(parser)
    flags.offsets(parser)
    flags.no_answer(parser)
    flags.encoding(parser)
    flags.training(parser)


def _run_distill(args: Namespace) -> flags.Result:
    from keras_bert_layers.workflows.distillation.job import distill

    return distill(**flags.keywords(args))
