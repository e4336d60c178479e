"""The `kbl mine` command, and the flags that `kbl evaluate` has for a search."""

from argparse import Namespace

from keras_bert_layers.jobs import checks, flags
from keras_bert_layers.jobs.parser import Section


def add_commands(commands: flags.Commands) -> None:
    _add_mine(commands)
    evaluate = commands.parser("evaluate")
    second = "Rerank an embedder's best 100 documents with this cross-encoder. Default: none."
    evaluate.add("--rerank", second, Section.TASK, check=checks.other_model, metavar="MODEL")
    run = "Write each query's best 100 documents to this file, as a TREC run. Default: none."
    evaluate.add("--run", run, Section.OTHER, metavar="FILE")


def _add_mine(commands: flags.Commands) -> None:
    summary = "Mine hard negatives with an embedder, and write rows of query, pos and neg."
    example = "kbl mine sentence-transformers/all-MiniLM-L6-v2 --train pairs.csv --out mined.jsonl"
    parser = commands.add("mine", summary, _run_mine, [example])
    add = parser.add
    flags.model_or_export(parser, "The embedder")
    train = "Pairs of a query and its passage, or a folder with a corpus, queries and qrels."
    add("--train", train, check=checks.data, required=True, metavar="FILE")
    out = f"The file to write, {flags.FORMS}."
    add("--out", out, check=checks.table_name, required=True, metavar="FILE")
    each = "How many hard negatives to find for each query. Default: 3."
    twin = "To name a column of negatives, give --negative."
    add("--negatives", each, twin=twin, type=flags.count, default=3, metavar="N")
    margin = (
        "Skip a likely false negative: a passage that scores above a positive, or within this "
        "share of its score. Default: 0.05."
    )
    add("--margin", margin, type=flags.fraction, default=0.05, metavar="F")
    flags.columns(parser, "text", "text_pair", "negative", "label")
    parser.twins["--negative"] = "--negative names a column. For how many, give --negatives."
    flags.split(parser)
    flags.max_length(parser)
    flags.overwrite(parser)
    flags.add_prompt(parser)
    flags.precision(parser)
    flags.revision(parser)
    flags.encoding(parser)


def _run_mine(args: Namespace) -> flags.Result:
    from keras_bert_layers.jobs.from_flags import MODEL_FLAGS, model_from_flags
    from keras_bert_layers.workflows.search.mining import mine

    return mine(model_from_flags(args), **flags.keywords(args, without=MODEL_FLAGS))
