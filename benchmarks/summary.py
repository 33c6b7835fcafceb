"""The cached curves as tables, seed-by-seed verdicts and a picture."""

import io
import math
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from benchmarks import runs, tasks
from reen_jax import files
from reen_jax.report import tables
from reen_jax.tune.methods import METHODS

OURS = ("auto", "measured")
_DIRECT = ("cma", "cma_all", "tpe", "tpe_all", "random", "sweep")
_SHOWN_BUDGETS = (30, 100, 300, 1000, 3000)
_COLOURS = ("black", "C0", "C1", "tan", "gold", "C2", "C3", "C6", "C4", "C9", "C7", "C5")

# By method, then by seed.
Curves = dict[str, dict[int, runs.Curve]]


def _load(folder: Path, task: str) -> Curves:
    found = {m: {int(p.stem): runs.load(p) for p in files.entries(folder / task / m)} for m in METHODS}
    return {method: curves for method, curves in found.items() if curves}


def _at(curves: Curves, method: str, budget: int) -> dict[int, float]:
    return {seed: curve[budget].score for seed, curve in curves.get(method, {}).items() if budget in curve}


def _table(curves: Curves) -> str:
    lines = [["Method", *map(str, _SHOWN_BUDGETS), "Seconds to 300"]]
    most = max(map(len, curves.values()))
    for method, by_seed in curves.items():
        scores = [list(_at(curves, method, budget).values()) for budget in _SHOWN_BUDGETS]
        cells = [tables.cell(some, 1) + f" [{len(some)}]" * (0 < len(some) < most) for some in scores]
        seconds = [curve[300].seconds for curve in by_seed.values() if 300 in curve]
        lines.append([f"`{method}`", *cells, f"{np.median(seconds):.0f}" if seconds else ""])
    start = tables.cell([curve[0].score for curve in max(curves.values(), key=len).values()], 1)
    return f"The start scores {start}. Seeds: {most}, or as in brackets.\n\n{tables.grid(lines)}"


def _lead(curves: Curves, budget: int, rival: str, its_budget: int) -> tuple[float, int]:
    """The median of `auto`'s seed-by-seed lead, and the number of seeds that both have."""
    ours, theirs = _at(curves, "auto", budget), _at(curves, rival, its_budget)
    leads = [score - theirs[seed] for seed, score in ours.items() if seed in theirs]
    return float(np.median(leads)) if leads else math.nan, len(leads)


def _renders_to_match(curves: Curves) -> float:
    """The median over seeds of the least budget at which `auto` has Gauss-Newton's 300-render score."""
    needed = [
        min((budget for budget, point in curve.items() if budget and point.score >= wanted), default=math.inf)
        for seed, wanted in _at(curves, "gauss_newton", 300).items()
        if (curve := curves.get("auto", {}).get(seed))
    ]
    return float(np.median(needed)) if needed else math.nan


def _verdicts(by_task: dict[str, Curves]) -> str:
    def signed(lead: float) -> str:
        return "" if math.isnan(lead) else f"{lead:+.1f}"

    def least_lead(curves: Curves, budget: int) -> str:
        leads = [(*lead, rival) for rival in _DIRECT if (lead := _lead(curves, 300, rival, budget))[1]]
        return "{0:+.1f} (`{2}`, {1})".format(*min(leads)) if leads else ""

    lines = [["Task", "Direct search at 300", "at 1,000", "at 3,000", "Gauss-Newton, both at 100", "both at 300"]]
    lines[0] += ["Renders to match its 300", "`measured`, both at 100", "both at 300", "`proxy` at 300"]
    for task, curves in by_task.items():
        newton, measured = (
            [signed(_lead(curves, b, rival, b)[0]) for b in (100, 300)] for rival in ("gauss_newton", "measured")
        )
        needed = _renders_to_match(curves)
        matched = "" if math.isnan(needed) else "over 300" if math.isinf(needed) else f"{needed:.0f}"
        direct = [least_lead(curves, budget) for budget in (300, 1000, 3000)]
        lines.append([task, *direct, *newton, matched, *measured, signed(_lead(curves, 300, "proxy", 300)[0])])
    return tables.grid(lines)


def _picture(by_task: dict[str, Curves]) -> bytes:
    columns = min(3, len(by_task))
    rows = -(-len(by_task) // columns)
    figure, handles = Figure(figsize=(4 * columns, 3 * rows + 0.6), layout="constrained"), {}
    for index, (task, curves) in enumerate(by_task.items(), 1):
        axes = figure.add_subplot(rows, columns, index, title=task, xscale="log", xlabel="renders")
        axes.set_ylabel("mAP@0.5" if task == "detection" else "held-out PSNR (dB)")
        seeds, ours = len(max(curves.values(), key=len)), list(_at(curves, "auto", 300).values())
        for method, by_seed in curves.items():
            colour, width = _COLOURS[list(METHODS).index(method) % len(_COLOURS)], 2.5 if method == "auto" else 1.5
            budgets = sorted(set().union(*by_seed.values()) - {0})
            whole = [budget for budget in budgets if len(_at(curves, method, budget)) == seeds]
            points = {budget: np.median(list(_at(curves, method, budget).values())) for budget in whole}
            (handles[method],) = axes.plot(whole, list(points.values()), ".-", color=colour, linewidth=width)
            # Medians over different seeds are not comparable, so fewer seeds are placed by their distance from `auto`.
            if ours and (rest := [budget for budget in budgets if budget not in whole]):
                points |= {budget: np.median(ours) - _lead(curves, 300, method, budget)[0] for budget in rest}
                shown = sorted([*whole[-1:], *rest])
                axes.plot(shown, [points[budget] for budget in shown], ".:", color=colour, markersize=4)
        axes.grid(alpha=0.3)
    figure.legend(handles.values(), handles, loc="outside lower center", ncols=6)
    stream = io.BytesIO()
    figure.savefig(stream, format="png", dpi=90)
    return stream.getvalue()


def write(curves: Path, out: Path) -> str:
    """Writes `tables.md` and `curves.png`, and returns the verdicts."""
    by_task = {task: found for task in tasks.TASKS if (found := _load(curves, task))}
    if not by_task:
        return f"{curves} holds no curves."
    verdicts = _verdicts(by_task)
    sections = "".join(f"\n### {task}\n\n{_table(found)}" for task, found in by_task.items())
    files.write_bytes(out / "tables.md", (verdicts + sections).encode())
    files.write_bytes(out / "curves.png", _picture(by_task))
    return verdicts
