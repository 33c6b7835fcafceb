"""The tuning methods by name."""

import functools
from collections.abc import Callable

from reen_jax.errors import InputError, unknown
from reen_jax.tune import auto, rivals
from reen_jax.tune.rivals import Search
from reen_jax.tune.session import Session

METHODS: dict[str, Callable[[Session], Search]] = {
    "auto": auto.search,
    "measured": functools.partial(auto.search, learned=False),
    "proxy": rivals.proxy_once,
    "gauss_newton": rivals.gauss_newton,
    "cma": functools.partial(rivals.cma_es, one_scene=True),
    "cma_all": functools.partial(rivals.cma_es, one_scene=False),
    "tpe": functools.partial(rivals.tpe, one_scene=True),
    "tpe_all": functools.partial(rivals.tpe, one_scene=False),
    "random": rivals.random_search,
    "sweep": rivals.sweep,
}


def get(name: str) -> Callable[[Session], Search]:
    if name not in METHODS:
        raise InputError(unknown("method", name, METHODS))
    return METHODS[name]
