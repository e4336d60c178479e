"""The `kbl mine` command, and the flags that `kbl evaluate` has for a search."""

from argparse import Namespace

from keras_bert_layers.jobs import flags


def add_commands(commands: flags.Commands) -> None:
    _add_mine(commands)
    evaluate = commands.parser("evaluate")
    second = "a cross-encoder that rescores an embedder's best 100 documents"
    evaluate.add_argument("--rerank", metavar="MODEL", help=second)
    evaluate.add_argument("--run", metavar="FILE", help="for each query's best 100, as a TREC run")


def _add_mine(commands: flags.Commands) -> None:
    summary = "find hard negatives with an embedder, and write rows of query, pos and neg"
    parser = commands.add("mine", summary, _run_mine)
    add = parser.add_argument
    add("model", metavar="MODEL", help=f"{flags.MODEL}; or an export")
    add("--train", required=True, metavar="FILE", help="pairs, or a folder of judgements")
    add("--out", required=True, metavar="FILE", help=flags.FORMS)
    add("--negatives", type=flags.count, default=3, metavar="N", help="for each query (3)")
    below = "leave out what scores within this share of a positive's score, or above it (0.05)"
    add("--margin", type=flags.fraction, default=0.05, metavar="F", help=below)
    add("--max-length", type=flags.count, metavar="N", help="tokens in a text")
    flags.split(parser, "(train)")
    flags.overwrite(parser, "a file")
    flags.columns(parser, "text", "text-pair", "negative", "label")
    flags.add_prompt(parser)
    flags.precision(parser)
    flags.revision(parser)
    flags.encoding(parser)


def _run_mine(args: Namespace) -> flags.Result:
    from keras_bert_layers.jobs.from_flags import MODEL_FLAGS, model_from_flags
    from keras_bert_layers.workflows.search.mining import mine

    return mine(model_from_flags(args), **flags.keywords(args, without=MODEL_FLAGS))
