import csv
import gzip
import io
import json
import re
import sys
import tracemalloc

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from keras_bert_layers.data.formats import json_records
from keras_bert_layers.data.source import HEAD, MAX_RECORD
from keras_bert_layers.errors import InputError
from keras_bert_layers.tasks.classify.labels import infer_targets
from keras_bert_layers.tasks.classify.task import Classify
from tests.reading import read_labelled, rows_for, stream

TEXTS = ["It’s a café, naïve", 'He said "no"; twice', "NA", "null", "007", "two\nlines"]
LABELS = ["good", "bad"] * 3
ROWS = [["text", "label"], *map(list, zip(TEXTS, LABELS, strict=True))]
RECORDS = [dict(zip(ROWS[0], row, strict=True)) for row in ROWS[1:]]
seeded = settings(
    derandomize=True, deadline=None, max_examples=80, suppress_health_check=list(HealthCheck)
)


def as_csv(rows=ROWS, **dialect):
    out = io.StringIO()
    csv.writer(out, **{"lineterminator": "\n", **dialect}).writerows(rows)
    return out.getvalue()


def texts_of(path, **options):
    return [row["text"] for row in stream(path, **options)]


SAVED = {
    "bom.csv": as_csv().encode("utf-8-sig"),
    "utf16.txt": as_csv(delimiter="\t").encode("utf-16"),
    "utf16-no-mark.csv": as_csv().encode("utf-16-be"),
    "utf32.csv": as_csv().encode("utf-32"),
    "windows.csv": as_csv().replace("\n", "\r\n").encode("cp1252"),
    "mac.csv": as_csv().replace("\n", "\r"),
    "semicolons.csv": as_csv(delimiter=";"),
    "excel-hint.csv": "sep=;\n" + as_csv(delimiter=";"),
    "quoted.tsv": as_csv(delimiter="\t", quoting=csv.QUOTE_ALL),
    "title.csv": as_csv([["Reviews", ""], [], *ROWS]),
    "empty-rows.csv": as_csv([*ROWS[:3], [], ["", ""], *ROWS[3:], [" "]]),
    "header-case.csv": as_csv([[" TEXT", "Label "], *ROWS[1:]]),
    "own-names.csv": as_csv([["Bewertung", "Urteil"], *ROWS[1:]]),
    "no-header.csv": as_csv(ROWS[1:]),
    "pandas.csv": as_csv([["" if i < 0 else i, *row] for i, row in enumerate(ROWS, -1)]),
    "trailing-separator.csv": as_csv([[*row, ""] for row in ROWS]),
    "joined.csv": as_csv(ROWS[:3]) + as_csv([ROWS[0], *ROWS[3:]]),
    "zipped.csv.gz": gzip.compress(as_csv().encode(), mtime=0),
    "array.json": json.dumps(RECORDS, indent=2),
    "wrapped.json": json.dumps({"version": 1, "data": RECORDS, "more": [1]}),
    "lines.json": "\n".join(map(json.dumps, RECORDS)),
    "lists.json": json.dumps(ROWS),
}


@pytest.mark.parametrize("name", SAVED)
def test_a_table_reads_the_same_however_it_was_saved(write, name):
    # Two accents are too few to tell one Windows code page from another.
    encoding = "cp1252" if name == "windows.csv" else None
    data = read_labelled(write(name, SAVED[name]), encoding=encoding)
    assert (data["text"], data.get("text_pair"), data["label"]) == (TEXTS, None, LABELS)


@pytest.mark.parametrize("name", ["bom.csv", "utf16.txt", "zipped.csv.gz", "array.json"])
def test_standard_input_reads_like_a_file(write, monkeypatch, name):
    with write(name, SAVED[name]).open() as file:
        monkeypatch.setattr(sys, "stdin", file)
        assert texts_of("-") == TEXTS


def test_long_standard_input_loses_nothing_after_the_preview(monkeypatch):
    lines = [f"line {i}, 第{i}行" for i in range(HEAD // 4)]
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO("\n".join(lines).encode())))
    assert texts_of("-") == lines


def test_a_workbook_is_read_from_the_sheet_with_the_table(tmp_path, log):
    book = pytest.importorskip("openpyxl").Workbook()
    book.active.append(["Exported on Monday"])
    sheet = book.create_sheet("Data")
    for row in [["Reviews"], [], ROWS[0], *([text, i % 2] for i, text in enumerate(TEXTS))]:
        sheet.append(row)
    book.save(tmp_path / "a.xlsx")
    data = read_labelled(tmp_path / "a.xlsx")
    assert (data["text"], data["label"], data.lines) == (TEXTS, list("010101"), [4, 5, 6, 7, 8, 9])
    assert "read the sheet 'Data', not 'Sheet'" in log.text


def test_parquet_lists_become_tuples(tmp_path):
    table = pytest.importorskip("pyarrow").table({"text": ["NA", "b"], "labels": [[1, 2], []]})
    pytest.importorskip("pyarrow.parquet").write_table(table, tmp_path / "a.parquet")
    data = read_labelled(tmp_path / "a.parquet")
    assert (data["text"], data["label"]) == (["NA", "b"], [("1", "2"), ()])


@pytest.mark.parametrize(
    ("encoding", "text"),
    [
        ("gb18030", "很好"),
        ("gb18030", "这家酒店的房间很干净，服务也不错。"),
        ("cp1252", "informação"),
        ("cp1252", "don’t"),
    ],
)
def test_a_legacy_encoding_that_only_a_few_late_bytes_show_is_asked_for(write, encoding, text):
    path = write("a.txt", "plain words\n" * (HEAD // 10) + text, encoding)
    with pytest.raises(InputError, match=r"encoding is unclear.*--encoding"):
        texts_of(path)
    assert texts_of(path, encoding=encoding)[-1] == text


def test_the_given_encoding_is_obeyed(write):
    assert texts_of(write("a.txt", "да", "koi8-r"), encoding="koi8-r") == ["да"]
    with pytest.raises(InputError, match="--encoding klingon is unknown"):
        texts_of(write("a.txt", "a"), encoding="klingon")


def test_stray_quotes_in_a_tsv_do_not_swallow_rows(write):
    texts = ['"it opens', "in between", 'it closes"', '"whole"']
    path = write("a.tsv", "text\tlabel\n" + "".join(f"{text}\t1\n" for text in texts))
    assert read_labelled(path)["text"] == texts


@pytest.mark.parametrize(
    ("content", "first"),
    [
        ("how to install\tquestion\nit broke\tbug\nwhy so slow\tquestion\n", "how to install"),
        ("怎么开证明？\tn/a\n今天下雨\t1\n明天晴朗\t0\n", "怎么开证明？"),
        ("gj04\t1\t\tThe cat sat.\ngj04\t0\t*\tSat cat the.\n", "The cat sat."),
    ],
)
def test_the_first_row_of_a_file_without_a_header_is_data(write, content, first):
    assert read_labelled(write("a.tsv", content))["text"][0] == first


def test_flags_choose_columns_by_name_or_number(write, log):
    path = write("a.csv", "Left side,Right side,Verdict,Year\na b,c d,x,1\ne f,g h,y,2\n")
    data = read_labelled(path, text=" right SIDE", text_pair="1", label="verdict")
    assert (data["text"], data.get("text_pair"), data["label"]) == (
        ["c d", "g h"],
        ["a b", "e f"],
        ["x", "y"],
    )
    assert "text from 'Right side'; text pair from 'Left side'; label from 'Verdict'" in log.text


def test_several_label_columns_give_the_names_of_those_set(write):
    path = write("a.csv", "text,toxic,rude\na,1,1\nb,0,0\nc,0,1.0\n")
    assert read_labelled(path, label="toxic,rude")["label"] == [("toxic", "rude"), (), ("rude",)]


@pytest.mark.parametrize(
    ("name", "content", "options", "message"),
    [
        ("a.csv", "text,label\na,1\nb, c,0\nd,1\n", {}, "line 3: expected 2 cells, found 3"),
        ("a.csv", 'text,label\n"a\nb",1\nc\nd,1\n', {}, "line 4: expected 2 cells, found 1"),
        ("a.csv", 'text,label\na,1\n"b,0\nc,1\n', {}, "line 3: a cell opens with a quotation"),
        ("a.csv", "id,text,score\n1,a,1.5\nTotal,,1.5\n", {}, "line 3: this looks like a row of"),
        ("a.csv", b"text,label\na,1\n\xff,1", {"encoding": "utf-8"}, "line 3: these bytes are"),
        ("a.csv", "text,label\n", {}, "has no rows"),
        ("a.csv", "text,a,b\nx,1,2\n", {"label": "a,b"}, "line 2: 'b' must be 0 or 1"),
        ("a.csv", "text,label\na,1\n", {"text": "body"}, "columns are: 1 'text', 2 'label'"),
        ("a.csv", "text,score,class\na,1,x\n", {}, "could be any of 'score', 'class'"),
        ("a.csv", "text,label,label\na,1,0\n", {}, "could be any of 'label', 'label'"),
        ("a.json", '{"text":"a","label":1}\n{"label":0}', {}, "line 2: 'text' is missing"),
        ("a.json", '{"text":"a","label":1}\n{"text":"b",}', {}, "line 2: not valid JSON"),
        ("a.json", '[{"text":"a","label":1}', {}, "line 1: not valid JSON"),
        ("a.json", '[{"text":"a","label":1},\n{"label":0}]', {}, "record 2: 'text' is missing"),
        ("a.json", '{"text":"a","label":1,"label":0}', {}, "the key 'label' twice"),
        ("a.json", "[" * 200 + "]" * 200, {}, "limit of 100 levels"),
        ("a.json", "[" * 100_000, {}, "limit of 100 levels"),
        ("a.xlsx", b"PK\x03\x04 cut short", {}, "as an xlsx workbook"),
        ("a.gz", gzip.compress(as_csv().encode())[:-9], {}, "damaged or cut short"),
    ],
    ids=lambda value: ascii(value)[:30] if isinstance(value, str) else "",
)
def test_a_bad_table_is_refused_with_its_place_and_cause(write, name, content, options, message):
    with pytest.raises(InputError, match=f"{name}.*{re.escape(message)}"):
        read_labelled(write(name, content), **options)


@pytest.mark.parametrize(
    ("name", "start"), [("a.txt", "a\n"), ("a.json", '"a"\n"'), ("b.json", '["a", "')]
)
def test_an_oversized_record_is_refused(write, name, start):
    with pytest.raises(InputError, match=r"(line|record) 2: this record is over the limit"):
        texts_of(write(name, start + "x" * (MAX_RECORD + 2 * HEAD)))


def test_half_a_surrogate_pair_is_replaced_and_reported(write, log):
    assert texts_of(write("a.json", r'{"text": "cut \ud83d"}')) == ["cut \ufffd"]
    assert "line 1: half of a surrogate pair" in log.text


def test_a_model_of_pairs_needs_two_texts_and_one_of_single_texts_refuses_them(write):
    with pytest.raises(InputError, match=r"a\.csv.*with --text-pair"):
        rows_for(Classify(pairs=True), write("a.csv", "text,label\na,1\n"))
    with pytest.raises(InputError, match=r"a\.csv.*takes single texts"):
        texts_of(write("a.csv", "text_a,text_b,label\na,b,1\n"))


def test_plain_lines_keep_their_blanks_commas_and_quotes(write):
    lines = ["[NAME], hello", "", '"Well, no', "text"]
    assert texts_of(write("a.txt", "\n".join(lines) + "\n")) == lines


def test_a_model_that_may_not_take_pairs_gets_them_only_when_they_are_named(write):
    path = write("a.csv", "label,hypothesis,premise\n1,b,a\n")
    with pytest.raises(InputError, match=r"holds pairs.*--text and --text-pair"):
        list(stream(path, optional=("text_pair",)))
    columns = {"text": "premise", "text_pair": "hypothesis"}
    rows = stream(path, optional=("text_pair",), **columns)
    assert list(rows) == [{"text": "a", "text_pair": "b"}]


def test_questions_stream_from_squad_and_from_tables(write):
    nested = {"data": [{"paragraphs": [{"context": "c", "qas": [{"question": "q", "id": 1}]}]}]}
    for path, columns in [
        (write("a.json", json.dumps(nested)), {}),
        (write("a.csv", "Story,Question\nc,q\n"), {"context": "story", "question": None}),
    ]:
        rows = stream(path, ("question", "context"), **columns)
        assert list(rows) == [{"question": "q", "context": "c"}]


@pytest.mark.parametrize(
    ("name", "start", "row", "end"),
    [("a.json", "[", '{"text": "%s"},', '{"text": "z"}]'), ("a.tsv", "id\ttext\n", "1\t%s\n", "")],
)
def test_streaming_takes_no_more_memory_for_more_rows(write, name, start, row, end, monkeypatch):
    monkeypatch.setattr(json_records, "MAX_RECORD", 2 * HEAD)
    monkeypatch.setattr("keras_bert_layers.data.source.DETECTED", HEAD)

    def peak(count):
        path = write(name, start + row % ("word " * 100) * count + end)
        tracemalloc.start()
        try:
            assert sum(1 for _ in stream(path)) >= count
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(10_000) < 1.3 * peak(2000)


@pytest.mark.parametrize(
    ("start", "between", "end"),
    [("[", ",", "]"), ('{"version": 1, "data": [', ",\n", '], "more": [1]}'), ("", "\n", "")],
)
def test_json_too_large_to_hold_reads_the_same(write, monkeypatch, start, between, end):
    def read(*more):
        records = [json.dumps(record, indent=1) for record in RECORDS * 20]
        return read_labelled(write("a.json", start + between.join([*records, *more]) + end))

    held = read('{"text": "é", "label": 1.50}')
    monkeypatch.setattr(json_records, "MAX_RECORD", 2 * HEAD)
    large = [json.dumps({"text": "x" * 1000, "label": "a"})] * 200
    streamed = read('{"text": "é", "label": 1.50}', *large)
    assert (streamed["text"][:121], streamed["label"][:121]) == (held["text"], held["label"])
    for bad, cause in [("[" * 200, "100 levels"), ('{"a": 1, "a": 2}', "twice"), ("{,", "valid")]:
        with pytest.raises(InputError, match=f"record 321: .*{cause}"):
            read(*large, bad)


cells = st.text(st.sampled_from('ab 0,;|"\n中é'), min_size=1, max_size=12).filter(str.strip)


@seeded
@given(st.lists(st.tuples(cells, cells), min_size=1, max_size=6), st.sampled_from(",;\t|"))
def test_whatever_the_csv_module_writes_is_read_back(write, rows, delimiter):
    data = read_labelled(write("a.csv", as_csv([ROWS[0], *rows], delimiter=delimiter)), text="text")
    assert list(zip(data["text"], data["label"], strict=True)) == rows


FORMS = {
    "a.csv": as_csv,
    "b.csv": lambda rows: as_csv(rows, delimiter=";", lineterminator="\r\n"),
    "a.tsv": lambda rows: as_csv(rows, delimiter="\t", quoting=csv.QUOTE_ALL),
    "a.json": lambda rows: json.dumps(records_of(rows), indent=1, ensure_ascii=False),
    "b.json": lambda rows: json.dumps({"rows": records_of(rows)}),
    "c.json": json.dumps,
    "a.jsonl": lambda rows: "\n".join(map(json.dumps, records_of(rows))),
}


def records_of(rows):
    return [dict(zip(rows[0], row, strict=True)) for row in rows[1:]]


@settings(seeded, max_examples=200)
@given(
    st.lists(st.tuples(cells, cells), min_size=1, max_size=6),
    st.sampled_from(sorted(FORMS)),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-32"]),
    st.permutations(range(3)),
    st.sampled_from([bytes, gzip.compress]),
)
def test_a_table_in_any_form_gives_back_its_rows(write, rows, name, encoding, order, pack):
    whole = [("id", "Text", "label"), *((str(n), *row) for n, row in enumerate(rows))]
    content = FORMS[name]([[row[column] for column in order] for row in whole])
    data = read_labelled(write(name, pack(content.encode(encoding))), text="text")
    assert list(zip(data["text"], data["label"], strict=True)) == rows


@seeded
@given(st.lists(st.text(max_size=20), min_size=1, max_size=5), st.integers(0, 120), st.booleans())
def test_json_is_read_back_wherever_a_block_ends(write, texts, shift, escaped):
    texts = ["x" * (HEAD - shift), *texts]
    records = [{"text": text, "n": -1.5e-7, "b": False} for text in texts]
    assert texts_of(write("a.json", json.dumps(records, ensure_ascii=escaped))) == texts


@settings(seeded, max_examples=200)
@given(st.sampled_from(sorted(SAVED)), st.integers(0, 200), st.binary(max_size=3), st.booleans())
def test_a_damaged_file_is_read_or_refused_by_name(write, name, position, junk, cut):
    content = write(name, SAVED[name]).read_bytes()
    path = write(name, content[:position] + junk + (b"" if cut else content[position + 1 :]))
    try:
        data = read_labelled(path)
        infer_targets(data)
    except InputError as error:
        assert name in str(error)
    else:
        assert len(data["text"]) == len(data["label"]) == len(data.lines) > 0
