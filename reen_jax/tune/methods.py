"""The tuning methods by name."""

import functools
from collections.abc import Callable

from reen_jax.errors import InputError, unknown
from reen_jax.models.architecture import Architecture
from reen_jax.tune import auto, rivals, whole_frames
from reen_jax.tune.objectives import Objective
from reen_jax.tune.rivals import Search
from reen_jax.tune.session import Session

METHODS: dict[str, Callable[[Session], Search]] = {
    "auto": auto.search,
    "measured": functools.partial(auto.search, learned=False),
    "proxy": functools.partial(rivals.proxy_once, architecture=Architecture()),
    "proxy_one_stage": functools.partial(rivals.proxy_once, architecture=Architecture((20, 32, 48), (), pyramid=())),
    "proxy_two_stage": functools.partial(rivals.proxy_once, architecture=Architecture(), with_pairs=True),
    "gauss_newton": rivals.gauss_newton,
    "cma": functools.partial(rivals.cma_es, one_scene=True),
    "cma_all": functools.partial(rivals.cma_es, one_scene=False),
    "tpe": functools.partial(rivals.tpe, one_scene=True),
    "tpe_all": functools.partial(rivals.tpe, one_scene=False),
    "random": rivals.random_search,
    "sweep": rivals.sweep,
}


_FOR_WHOLE_FRAMES = {"auto": whole_frames.search} | {
    name: METHODS[name] for name in ("cma", "cma_all", "tpe", "tpe_all", "random", "sweep")
}


def get(name: str, objective: Objective) -> Callable[[Session], Search]:
    if name not in METHODS:
        raise InputError(unknown("method", name, METHODS))
    if objective.frame_terms and name not in _FOR_WHOLE_FRAMES:
        raise InputError(
            f"method {name} cannot use an objective of whole frames; use one of: {', '.join(_FOR_WHOLE_FRAMES)}."
        )
    return _FOR_WHOLE_FRAMES[name] if objective.frame_terms else METHODS[name]
