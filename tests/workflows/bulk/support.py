import json


def contents(folder, pattern="**/[!.]*"):
    return {x.relative_to(folder): x.read_bytes() for x in folder.glob(pattern) if x.is_file()}


def times(folder, pattern):
    return {file.name: file.stat().st_mtime_ns for file in folder.glob(pattern)}


def answers_in(folder):
    parts = sorted(folder.glob("part-*.jsonl"))
    return [json.loads(line) for part in parts for line in part.read_text("utf-8").splitlines()]
