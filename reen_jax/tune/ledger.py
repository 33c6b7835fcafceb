"""The count of a run's ISP calls."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from reen_jax.data.renderer import Job, Renderer
from reen_jax.data.store import Failure


class Ledger:
    """Counts ISP calls against the budget. A call that is asked for again is free.

    A resumed run replays its decisions, and finds its earlier renders in the store. They count once
    more as they are replayed, so it takes the same path as an unbroken run.
    """

    def __init__(self, renderer: Renderer, budget: int, progress: Callable[[], Any]) -> None:
        self.renderer, self.budget = renderer, budget
        self.calls: dict[str, Job] = {}
        self._earlier = renderer.store.keys()
        self.has_failed = False
        self.lost: set[str] = set()
        self._progress = progress

    @property
    def spent(self) -> int:
        return len(self.calls) + len(self.lost)

    def end_replay(self) -> list[dict[str, Any]]:
        """Counts every earlier call that has not been replayed, and returns the records of those that succeeded."""
        self.lost = self._earlier.difference(self.calls)
        records = (self.renderer.store.record(key) for key in sorted(self.lost))
        return [record for record in records if "error" not in record]

    def _admit(self, jobs: Sequence[Job], reserve: int) -> list[str | None]:
        keys = [self.renderer.key(job) for job in jobs]
        fresh = {key: job for key, job in zip(keys, jobs, strict=True) if key not in self.calls}

        def affordable() -> dict[str, Job]:
            unpaid = ((key, job) for key, job in fresh.items() if key not in self.lost)
            paid = {key: job for key, job in fresh.items() if key in self.lost}
            return paid | dict(itertools.islice(unpaid, max(0, self.budget - reserve - self.spent)))

        if affordable().keys() - self._earlier:
            # The replay is over. Should it have strayed, the earlier calls that it left out were made all the same.
            self.lost = self._earlier.difference(self.calls)
        admitted = affordable()
        self.calls |= admitted
        self.lost -= admitted.keys()
        for _ in admitted.keys() & self._earlier:
            self._progress()
        self.renderer.render(admitted, self._progress)
        return [key if key in self.calls else None for key in keys]

    def render(self, jobs: Sequence[Job], reserve: int = 0, retries: int = 0) -> list[np.ndarray | Failure | None]:
        """The outcome of each job; None where no budget beyond `reserve` was left for it.

        A crash is tried again up to `retries` times. A hang is not: it costs the whole timeout.
        """
        outcomes: list[np.ndarray | Failure | None] = [None] * len(jobs)
        pending = list(range(len(jobs)))
        for attempt in itertools.count():
            if attempt > retries:
                # A retry that was made earlier is free, and its outcome stands.
                pending = [i for i in pending if self.renderer.key(jobs[i]._replace(attempt=attempt)) in self.calls]
            if not pending:
                break
            keys = self._admit([jobs[index]._replace(attempt=attempt) for index in pending], reserve)
            for index, key in zip(pending, keys, strict=True):
                outcomes[index] = self.renderer.store.get(key) if key else outcomes[index]
                self.has_failed |= isinstance(outcomes[index], Failure)
            pending = [i for i in pending if isinstance(last := outcomes[i], Failure) and not last.timed_out]
        return outcomes

    def failures(self) -> list[tuple[Job, Failure]]:
        store = self.renderer.store
        outcomes = ((job, store.get(key)) for key, job in self.calls.items())
        return [(job, outcome) for job, outcome in outcomes if isinstance(outcome, Failure)]
