"""The speed benchmark's results, as Markdown and as a chart."""

import os
import re
import subprocess
from pathlib import Path

from matplotlib.figure import Figure

from benchmarks.sides import EXPORTS

OURS = ("Ours", *EXPORTS)
COLOURS = {"float32": "#2a7ab0", "bfloat16": "#8a5fb0", "int8": "#d9822b"}
CHARTED = {
    "SST-2, file order": "32 sentences",
    "SST-2, peers' rows sorted": "32 sentences, sorted\nby length for the peers",
    "8 x 128": "8 rows of 128 tokens",
    "1 x 16": "1 row of 16 tokens",
}
PRECISIONS = ("float32", "bfloat16", "int8")


def precision_of(side):
    return next((name for name in ("int8", "bfloat16") if name in side), "float32")


def contenders(sides):
    """Our side for each precision: the last of them, which needs the most of this CPU."""
    return {precision_of(side): side for side in EXPORTS if side in sides}


def stamp():
    """The commit and the CPU. Figures with different stamps never share a table."""
    git = ["git", "describe", "--always", "--dirty"]
    commit = subprocess.run(git, check=False, capture_output=True, text=True).stdout.strip()
    commit = commit or "unknown"
    facts = Path("/proc/cpuinfo").read_text()
    name, family, model = (
        re.search(rf"^{key}\s*: (.*)", facts, re.M)[1]
        for key in ("model name", "cpu family", "model")
    )
    cores = len(os.sched_getaffinity(0))
    return f"Commit {commit}, on {cores} cores of an {name} (family {family}, model {model})."


def advantage(row, ours):
    """The time of the fastest peer of the same precision, over ours."""
    alike = (t for s, t in row.items() if s not in OURS and precision_of(s) == precision_of(ours))
    return min(alike) / row[ours]


def markdown(head, rows):
    lines = [head, ["---"] * len(head), *rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def milliseconds(value):
    return f"{value:,.0f}" if value >= 30 else f"{value:.1f}"


def inference_table(name, result):
    """A row for each side: by precision."""
    times = result["times"]
    rows = []
    for side in sorted(result["memory"], key=lambda side: PRECISIONS.index(precision_of(side))):
        scores = sorted({f"{score:.3f}" for score in result.get("accuracy", {}).get(side, ())})
        cells = [milliseconds(row[side]) if side in row else "" for row in times.values()]
        added = result["memory"][side]
        label = f"**Ours, {side.lower()}**" if side in OURS else side
        rows.append([label, *cells, " to ".join(scores), f"{added:,.0f}" if added else ""])
    for precision, ours in contenders(result["memory"]).items():
        ratios = (f"{advantage(row, ours):.2f}x" for row in times.values())
        rows.append([f"Fastest {precision} peer over ours", *ratios, "", ""])
    return markdown([f"{name}, ms for a batch", *times, "Accuracy", "MB added"], rows)


def tables(results):
    parts, steps, facts = [], [], {}
    for name, result in results.items():
        facts |= result.get("facts", {})
        if "times" in result:
            parts.append(inference_table(name, result))
        if "text_over_ids" in result:
            mixed, text = result["long_among_short"], result["text_over_ids"]
            facts[f"{name}: one 512-token row among 31 short, over the two apart"] = f"{mixed:.2f}x"
            facts[f"{name}: text in, over ids in"] = "{:.2f}x; one request {:.2f}x".format(*text)
        for work, row in result.get("steps", {}).items():
            cells = (
                f"{milliseconds(t)} ({result['memory'][side]:,.0f})" for side, t in row.items()
            )
            steps.append([work, *cells, f"{advantage(row, 'Ours'):.2f}x"])
    head = ["ms for a step (MB added)", "Ours", "KerasHub", "PyTorch", "Fastest peer over ours"]
    parts += [markdown(head, steps)] if steps else []
    parts += [markdown(["Measure", "Result"], facts.items())] if facts else []
    return "\n\n".join(parts)


def chart(name, result, path):
    """Draw one model's speed over the fastest peer's: a bar for each workload and precision."""
    workloads = [work for work in result["times"] if work in CHARTED]
    figure = Figure(figsize=(8, 4.2), layout="constrained")
    axes = figure.subplots()
    for number, (precision, ours) in enumerate(contenders(result["memory"]).items()):
        ratios = [advantage(result["times"][work], ours) for work in workloads]
        places = [place + (number - 1) / 4 for place in range(len(workloads))]
        bars = axes.bar(places, ratios, 1 / 4, label=precision, color=COLOURS[precision])
        axes.bar_label(bars, fmt="%.1fx", padding=2)
    axes.axhline(1, color="black", linewidth=0.8, zorder=0)
    axes.set_xticks(range(len(workloads)), [CHARTED[work] for work in workloads])
    axes.set_ylabel("Our speed over the fastest peer's")
    axes.set_title(result["stamp"], fontsize=8)
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(title="Precision of both", frameon=False)
    figure.suptitle(f"{name} on a CPU, against PyTorch, KerasHub, ONNX Runtime and OpenVINO")
    figure.savefig(path, dpi=100)
