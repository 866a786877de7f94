"""Draw the targets' chart from what `run.py --json` saved, and print their tables as Markdown."""

import argparse
from collections.abc import Sequence
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from results import Result, load, shown

CONTENDERS = ("Fusile", "ONNX Runtime", "torch.compile", "PyTorch", "XLA")
ENOUGH_BANDWIDTH = 0.85  # Work that memory limits meets its target with this share, whatever its ratio.
MET, MISSED, INK, FAINT = "#2f6fb0", "#d9822b", "#222222", "#999999"
LONGEST_BAR = 3  # A cold compile's ratio would otherwise flatten the rest, so longer bars get an axis of their own.


def is_met(result: Result) -> bool:
    return result.ratio >= (result.target or 0) or (result.bandwidth or 0) >= ENOUGH_BANDWIDTH


def table(results: Sequence[Result]) -> str:
    has_targets = any(result.target for result in results)
    rows = [["Work", *CONTENDERS, "Ratio", *["Target"] * has_targets, "Notes"]]
    rows.append(["---"] * len(rows[0]))
    for result in results:
        target = [f"{result.target:g}{'' if is_met(result) else ', missed'}"] if has_targets else []
        share = f"{result.bandwidth:.0%} of the bandwidth; " if result.bandwidth else ""
        figures = [_best_figure(result, contender) for contender in CONTENDERS]
        rows.append([result.work, *figures, f"{result.ratio:.2f}", *target, share + result.note])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def _best_figure(result: Result, contender: str) -> str:
    ways = [figure for name, figure in result.figures.items() if name.partition(" (")[0] == contender]
    return shown(min(ways), result.unit) if ways else ""


def chart(results: Sequence[Result], setting: str) -> Figure:
    groups = [[x for x in results if (x.target >= LONGEST_BAR) == is_long] for is_long in (False, True)]
    groups = [group for group in groups if group]
    figure = Figure(figsize=(8.5, 1.5 + 0.3 * len(results)), layout="constrained")
    panels = figure.subplots(len(groups), squeeze=False, height_ratios=[*map(len, groups)])[:, 0]
    for axes, group in zip(panels, groups, strict=True):
        places, ratios = range(len(group)), [result.ratio for result in group]
        end = max(max(result.ratio, result.target) for result in group) * 1.08
        axes.barh(places, ratios, 0.62, color=[MET if is_met(result) else MISSED for result in group])
        axes.axvline(1, color=FAINT, linewidth=0.8, zorder=0)
        axes.vlines([x.target for x in group], [y - 0.42 for y in places], [y + 0.42 for y in places], INK, linewidth=2)
        for place, result in enumerate(group):
            axes.text(max(result.ratio, result.target) + end / 100, place, f"{result.ratio:.2f}", va="center")
        axes.set(xlim=(0, end), ylim=(len(group) - 0.5, -0.5), yticks=places, yticklabels=[x.work for x in group])
        axes.tick_params(axis="y", length=0)
        axes.spines[["top", "right", "left"]].set_visible(False)
    panels[-1].set_xlabel("The best peer's time or memory over Fusile's. Above 1, Fusile is ahead.")
    keys = [Line2D([], [], color=INK, marker="|", markersize=11, markeredgewidth=2, linestyle="", label="target")]
    keys += [Patch(color=MET, label="met"), *[Patch(color=MISSED, label="missed")] * (not all(map(is_met, results)))]
    figure.legend(handles=keys, loc="outside upper right", ncols=len(keys), frameon=False)
    figure.text(0.01, 0.98, f"float32, {setting.partition(';')[0]}", va="top", weight="bold")
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, nargs="?", default=Path("build/bench.json"))
    parser.add_argument("--out", type=Path, default=Path(__file__).parents[1] / "docs/performance.svg")
    arguments = parser.parse_args()
    setting, results = load(arguments.results)
    if not (targets := [result for result in results if result.target]):
        parser.error(f"{arguments.results} has no result with a target; make it with `run.py --only targets --json`")
    # Text stays text, which keeps the file small. With a fixed salt and no date, equal results give equal files.
    style = {"svg.fonttype": "none", "svg.hashsalt": "fusile", "font.size": 9.5}
    with matplotlib.rc_context(style | {"font.sans-serif": ["DejaVu Sans", "Verdana", "Arial"]}):
        chart(targets, setting).savefig(arguments.out, metadata={"Date": None})
    print(setting, table(targets), sep="\n\n")
    for family in dict.fromkeys(result.part_of for result in results if result.part_of):
        print("", table([result for result in results if result.part_of == family]), sep="\n")


if __name__ == "__main__":
    main()
