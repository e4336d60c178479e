"""What columns are commonly called, and what their cells commonly hold."""

import re
import unicodedata
from functools import lru_cache
from typing import Any

Row = dict[str, Any]  # a row by role, an answer, or a report of scores

PAIRS = [
    ("text", "textpair"),
    ("texta", "textb"),
    ("text1", "text2"),
    ("sentence1", "sentence2"),
    ("sentencea", "sentenceb"),
    ("1string", "2string"),
    ("premise", "hypothesis"),
    ("question1", "question2"),
    ("question", "sentence"),
    ("question", "passage"),
    ("query", "passage"),
    ("query", "document"),
    ("query", "positive"),
    ("anchor", "positive"),
    ("句子1", "句子2"),
    ("文本1", "文本2"),
]
# Each role has tiers of names: a column of an earlier tier wins over those of later ones.
TEXT = (
    {"text", "sentence", "texta", "文本", "句子"},
    {"review", "reviewtext", "comment", "commenttext", "content", "tweet", "message", "body"}
    | {"utterance", "question", "query", "document", "内容", "评论", "正文"},
)
LABEL = (
    {"label", "labels", "goldlabel", "标签"},
    {"target", "class", "category", "sentiment", "polarity", "emotion", "intent", "topic", "tags"}
    | {"score", "rating", "stars", "similarity", "quality", "isduplicate", "relatednessscore"}
    | {"entailmentjudgment", "cats", "scores", "类别", "分类", "情感", "评分"},
)
LABELS = set[str]().union(*LABEL)
QUESTION = ({"question", "问题"}, {"query"})
CONTEXT = ({"context", "上下文"}, {"passage", "paragraph", "document", "text", "段落", "文章"})
USUAL = {"text": TEXT, "question": QUESTION, "context": CONTEXT}
ANSWERS = ({"answers"}, {"answer"})
# For the rows of an embedder or a reranker.
QUERIES = {"query", "anchor", "question"}
POSITIVES = {"positive", "pos"}
NEGATIVES = {"negative", "neg", "hardnegative", "hardneg", "负例"}
MATCHING = {"text": ({"anchor"},), "text_pair": (POSITIVES, {"context"})}
DOCUMENTS = {"text", "contents", "content", "passage", "body", "document", *POSITIVES}
# For a corpus to search and its queries, in order of preference.
DOCUMENT_IDS = ("docid", "documentid", "corpusid", "pid", "docno", "passageid")
ID_NAMES = ("id", *DOCUMENT_IDS, "queryid", "qid")
TEXT_NAMES = ("text", "contents", "content", "passage", "body", "document", "query", "question")
QUERY_IDS = ("queryid", "qid", "query", "topic", "topicid")
GRADES = ("score", "relevance", "rel", "grade", "label")
SEARCHED = {*ID_NAMES, *TEXT_NAMES, *QUERY_IDS, *GRADES, "title"}
# For a tagger, in order of preference.
WORDS = ("tokens", "words", "token", "word", "chars", "text", "sentence", "texta")
TAGS = ("nertags", "tags", "labels", "ner", "tag", "label", "postags", "upos", "pos", "wordlabels")
SPANS = ("entities", "ents", "spans", "annotations", "label", "labels", "entitylist")
SENTENCES = ("sentenceid", "sentid", "sentenceidx", "sentenceno", "sentencenumber", "sentence")
TAGGED = {*WORDS, *TAGS, *SPANS, *SENTENCES}
ENTITY_TAG = re.compile(r"O|[BIMESLU]([-_].+)?|.+[-_][BIMESLU]")

YES, NO = {"1", "1.0", "1,0", "true", "yes"}, {"0", "0.0", "0,0", "false", "no"}
MARKS = dict.fromkeys(YES, "1") | dict.fromkeys(NO, "0")
IDENTIFIERS = {"id", "idx", "index", "uid", "guid", "unnamed0", "indexlevel0", "编号", "序号"}
ABOUT_QUESTIONS = {"title", "isimpossible", "answerstart"}  # SQuAD's further columns
VERDICTS, REJECTED = {"accept", "reject", "ignore"}, ("reject", "ignore")  # Prodigy's `answer`
TOTALS = {"total", "totals", "subtotal", "grandtotal", "sum", "合计", "总计"}
INPUTS = set[str]().union(*PAIRS, *TEXT, *QUESTION, *CONTEXT, WORDS[:2])
KNOWN = IDENTIFIERS.union(*PAIRS, *TEXT, *LABEL, *QUESTION, *CONTEXT)

NUMBER = re.compile(r"[+-]?(\d+([.,]\d*)?|[.,]\d+)([eE][+-]?\d{1,3})?", re.ASCII)


@lru_cache(maxsize=4096)
def name_key(name: str) -> str:
    """A column's name without case, spaces or punctuation: "#1 String" gives "1string"."""
    key = re.sub(r"[\W_]+", "", unicodedata.normalize("NFKC", name[:200]).casefold())
    return "title" if key == "标题" else key


def is_negative(key: str) -> bool:
    """Whether a column's name is that of negatives, perhaps with a number."""
    return key.rstrip("0123456789") in NEGATIVES


def is_number(cell: str) -> bool:
    """Whether a cell is a number, with a decimal point or comma."""
    return bool(NUMBER.fullmatch(cell.strip()))
