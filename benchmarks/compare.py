"""The benchmark: every method on every task, as tables and curves of quality against renders.

python -m benchmarks.compare --data FOLDER [--form short|full|stored] [--tasks ...] [--methods ...] [--seeds ...]

Each curve is cached in --curves, so a run goes on where the last one stopped. `stored` runs nothing.
The curves behind the docs are in benchmarks/curves.
"""

import argparse
import functools
from pathlib import Path

from benchmarks import runs, summary, tasks
from reen_jax.tune.methods import METHODS

_OUR_BUDGETS = (30, 50, 75, 100, 125, 150, 200, 250, 300)
_RIG_BUDGETS = (30, 100, 300)
_FORMS = {
    "short": (["look", "denoise", "wide"], ["auto", "gauss_newton", "cma", "tpe"], 1, 300),
    "full": (list(tasks.TASKS), list(METHODS), 5, 3000),
    "stored": ([], [], 0, 0),
}


def _budgets(task: str, method: str, most: int) -> list[int]:
    if task == "detection":
        wanted = {"auto": (300,), "cma": (30, 100, 300, 1000), "tpe": (30, 100, 300, 1000)}.get(method, ())
    elif method in runs.ONE_SHOT:
        wanted = (300,)
    else:
        wanted = _RIG_BUDGETS if task == "one_batch" else _OUR_BUDGETS
        wanted += () if method in summary.OURS else (1000, 3000)
    return [budget for budget in wanted if budget <= most]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path)
    parser.add_argument("--form", choices=_FORMS, default="short")
    parser.add_argument("--tasks", nargs="+", choices=tasks.TASKS)
    parser.add_argument("--methods", nargs="+", choices=METHODS)
    parser.add_argument("--seeds", nargs="+", type=int)
    parser.add_argument("--most", type=int, help="the largest budget to run")
    parser.add_argument("--curves", type=Path, default=Path("runs/benchmark"))
    parser.add_argument("--out", type=Path, help="where the tables and the picture go; by default beside the curves")
    flags = parser.parse_args()
    if flags.form != "stored" and not flags.data:
        parser.error("give --data")
    names, methods, count, most = _FORMS[flags.form]
    for name in flags.tasks or names:
        first = tasks.FIRST_REPORTED_SEED
        for seed in flags.seeds or range(first, first + min(count, 3 if name == "detection" else count)):
            make = functools.cache(functools.partial(tasks.TASKS[name], flags.data, seed))
            for method in flags.methods or methods:
                path, budgets = (
                    runs.path_of(flags.curves, name, method, seed),
                    _budgets(name, method, flags.most or most),
                )
                if curve := runs.cached(path, make, method, seed, budgets):
                    print(f"{name}, seed {seed}, {method}: {curve[max(curve)].score} at {max(curve)}", flush=True)
    print(summary.write(flags.curves, flags.out or flags.curves))


if __name__ == "__main__":
    main()
