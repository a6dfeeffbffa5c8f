"""One pass over all the logs, for fits that were set up on a sample.

Each file's sums are made apart from the others', here or on Dask workers, and then added up.
"""

import functools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from ivope.data.logs.logs import Logs
from ivope.data.logs.pieces import pieces
from ivope.problems.bellman import Bellman
from ivope.problems.horizon import on_logs
from ivope.process import share_gpu
from ivope.training.runner import Progress

Step = Callable[[Logs], Logs | None]  # Prepares a piece as the sample was, or leaves nothing of it.
Sums = tuple[Any, ...]  # Lists are joined, and all else is added up.


@dataclass(frozen=True, eq=False)
class Sweep:
    """Carries fits over from a sample to all the logs.

    Attributes:
        sources: The files, or the one source in memory.
        options: How to read them.
        transitions: How many they hold.
        client: A Dask client, or anything with its `submit`. Its workers must see the files.
        steps: What is done to each piece, in order.
    """

    sources: tuple[Any, ...]
    options: Mapping[str, Any]
    transitions: int
    seed: int
    progress: Progress | None
    client: Any = None
    steps: tuple[Step, ...] = ()

    def then(self, step: Step) -> "Sweep":
        """The sweep with one more step."""
        return replace(self, steps=(*self.steps, step))

    def problems(self, problem: Bellman) -> Iterator[Bellman]:
        """A problem on each piece in turn."""
        for k, source in enumerate(self.sources):
            yield from self._of_file(problem, source, k)

    def total(self, problem: Bellman, sums: Callable[[Bellman], Sums]) -> Sums:
        """Adds up what a function gives of each piece."""
        remote = self.client is not None and isinstance(self.sources[0], Path)
        if remote:  # Workers need the encoding, and no data.
            if hasattr(self.client, "run"):  # Opening a task may start JAX, so this comes first.
                self.client.run(share_gpu)
            light = replace(self, sources=(), client=None, progress=None)
            task = functools.partial(light._sum_file, _template(problem), sums)
            futures = [self.client.submit(task, s.resolve(), k) for k, s in enumerate(self.sources)]
        found: Sums = ()
        for k, source in enumerate(self.sources):
            if self.progress:
                self.progress("summing over all the logs", k / len(self.sources))
            part = futures[k].result() if remote else self._sum_file(problem, sums, source, k)
            found = _added(found, part)
        return found

    def _of_file(self, problem: Bellman, source: Any, number: int) -> Iterator[Bellman]:
        rng = np.random.default_rng([self.seed, number])
        for piece in pieces(source, self.options):
            logs: Logs | None = piece
            for step in self.steps:
                logs = logs and step(logs)
            if logs:
                yield on_logs(problem, logs, rng)

    def _sum_file(
        self, problem: Bellman, sums: Callable[[Bellman], Sums], source: Any, number: int
    ) -> Sums:
        return functools.reduce(_added, map(sums, self._of_file(problem, source, number)), ())


def _template(problem: Bellman) -> Bellman:
    """The problem on one of its episodes."""
    logs = replace(problem.as_logged, tables=(), start_cells=None)
    kept = np.arange(logs.num_episodes) == problem.start_groups.max(initial=0)
    return on_logs(problem, logs.only(kept), np.random.default_rng(0))


def _added(first: Sums, second: Sums) -> Sums:
    return tuple(a + b for a, b in zip(first, second, strict=False)) or first or second
