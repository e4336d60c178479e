"""The speed benchmark's results, as Markdown and as a chart."""

from matplotlib.figure import Figure

from benchmarks.sides import SIDES


def advantage(row):
    """The time of the fastest float32 peer over ours."""
    peers = [time for side, time in row.items() if side != "Ours" and "int8" not in side]
    return min(peers) / row["Ours"]


def tables(times, facts):
    rows = [
        ["Milliseconds for a batch", *SIDES, "Best float32 peer / ours"],
        ["---"] * (len(SIDES) + 2),
    ]
    for work, row in times.items():
        cells = (f"{row[side]:,.0f}" if side in row else "" for side in SIDES)
        rows.append([work, *cells, f"{advantage(row):.2f}x"])
    rows += [[], ["Measure", "Result"], ["---"] * 2, *facts.items()]
    return "\n".join(f"| {' | '.join(row)} |" if row else "" for row in rows)


def chart(times, path):
    figure = Figure(figsize=(8, 0.9 + 0.35 * len(times)), layout="constrained")
    axes = figure.subplots()
    ratios = [advantage(row) for row in times.values()]
    bars = axes.barh(
        list(times), ratios, color=["#2a7ab0" if r >= 1 else "#999999" for r in ratios]
    )
    axes.bar_label(bars, fmt="%.2fx", padding=3)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.invert_yaxis()
    axes.margins(x=0.1)
    axes.set_xlabel("Our speed over that of the fastest float32 peer")
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=110)
