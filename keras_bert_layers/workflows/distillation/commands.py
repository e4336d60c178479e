"""The `kbl distill` command."""

from argparse import Namespace

from keras_bert_layers.jobs import flags


def add_commands(commands: flags.Commands) -> None:
    summary = "teach a small model to answer as a large one does; the same command again resumes"
    parser = commands.add("distill", summary, _run_distill)
    add = parser.add_argument
    student = parser.add_mutually_exclusive_group(required=True)
    add("--teacher", required=True, metavar="MODEL", help=flags.MODEL)
    student.add_argument("--model", help="the student's encoder")
    student.add_argument(
        "--layers", type=flags.count, metavar="N", help="or N of the teacher's blocks"
    )
    add(
        "--train",
        required=True,
        nargs="+",
        metavar="FILE",
        help=f"{flags.CORPUS}; they need no labels",
    )
    add("--dev", metavar="FILE", help="to choose the best epoch; by default a part of --train")
    add("--labels", metavar="FILE", help=flags.LABELS)
    flags.columns(parser, "text", "text-pair", "negative", "label", "question", "context")
    flags.split(parser, "in --train (train)")
    flags.offsets(parser)
    flags.no_answer(parser)
    flags.encoding(parser)
    flags.training(parser)


def _run_distill(args: Namespace) -> flags.Result:
    from keras_bert_layers.workflows.distillation.job import distill

    return distill(**flags.keywords(args))
