"""What a run finds. Each result is printed as it comes, and all of them can be saved for `chart.py`."""

import json
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path


@dataclass(frozen=True)
class Result:
    work: str
    ratio: float  # The best peer's figure over ours. Above 1, ours is better.
    figures: dict[str, float] = field(default_factory=dict)  # By contender, with ours first. A summary has none.
    unit: str = "s"
    note: str = ""
    target: float | None = None  # The lowest ratio that is good enough.
    bandwidth: float | None = None  # Our share of the memory bandwidth, for work that it limits.
    part_of: str = ""  # The family of many results that summaries stand for.


RESULTS: list[Result] = []


def shown(figure: float, unit: str) -> str:
    if unit != "s":
        return f"{figure:.0f} {unit}"
    scale, prefix = next((x for x in ((1, ""), (1e3, "m")) if figure * x[0] >= 0.9995), (1e6, "µ"))
    return f"{figure * scale:.3g} {prefix}s"


def report(work: str, figures: Mapping[str, float], note: str = "", **more: object) -> Result:
    """Record a comparison, in which less is better and ours comes first. `more` has other fields of `Result`."""
    ours, *peers = figures.values()
    return _record(Result(work, min(peers) / ours, dict(figures), note=note, **more))


def report_mean(family: str, results: Sequence[Result], target: float) -> None:
    mean = statistics.geometric_mean(result.ratio for result in results)
    _record(Result(f"{family}, geometric mean", mean, target=target))


def report_lowest(family: str, results: Sequence[Result], target: float) -> None:
    lowest = min(results, key=lambda result: result.ratio)
    _record(Result(f"{family}, lowest", lowest.ratio, note=lowest.work, target=target))


def _record(result: Result) -> Result:
    RESULTS.append(result)
    parts = [", ".join(f"{name} {shown(figure, result.unit)}" for name, figure in result.figures.items()), result.note]
    if result.bandwidth is not None:
        parts.append(f"{result.bandwidth:.0%} of the bandwidth")
    if result.target is not None:
        parts.append(f"target {result.target:g}x")
    print(f"{result.work:<44}{result.ratio:5.2f}x   {'; '.join(filter(None, parts))}", flush=True)
    return result


def save(path: Path, setting: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps({"setting": setting, "results": [*map(asdict, RESULTS)]}, indent=1) + "\n")


def load(path: Path) -> tuple[str, list[Result]]:
    saved = json.loads(path.read_text())
    return saved["setting"], [Result(**result) for result in saved["results"]]
