"""The one Acme learner, which drives every method."""

import functools
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Generic, NamedTuple

import acme
import jax
import jax.numpy as jnp
import numpy as np
from acme.utils import counting, loggers
from jaxtyping import Array

from ivope.core.compiling import compiled
from ivope.core.ensembles import stacked
from ivope.core.rows import Rows, count, take
from ivope.core.traces import windows
from ivope.errors import FitError, InputError
from ivope.methods.parts.base import Algorithm, Metrics, Plan, Result, Snapshots, Stage, State

SNAPSHOTS = 20  # A budget of memory. Stored checkpoints hold so many.
_LONGEST_SCAN = 2000  # A budget of memory, for the indices of the batches.
_PADDED_INDICES = 1 << 17  # Another: those of one call are padded to a multiple of this.
# Higher levels compile for a third longer, and their code is no quicker.
_LOOP_OPTIONS = {"xla_cpu_prefer_vector_width": 512, "xla_backend_optimization_level": 1}


class Resident(NamedTuple):
    """Rows that stay on the device, and those of them that batches are drawn from.

    With several pools, a network is trained on each, in one compiled call. Parameters then have an
    axis for the pools in front, and `unstacked` takes them apart.
    """

    rows: Rows
    pool: np.ndarray | tuple[np.ndarray, ...]


class Stream(NamedTuple):
    """Batches that arrive one by one, and the function that joins several into rows."""

    batches: Iterator[Any]
    encode: Callable[[Sequence[Any], np.random.Generator], Rows]


class Checkpoint(NamedTuple):
    """All that a learner needs to go on exactly as if it had not stopped.

    Attributes:
        stage: The stage under way, or the number of stages once all are done.
        state: That stage's state, or None before its first step.
        snapshots: The snapshots so far, by stage.
        counts: The counter's counts.
    """

    stage: int
    state: State | None
    snapshots: tuple[Snapshots, ...]
    counts: dict[str, float]


@functools.partial(compiled, static_argnums=0, cpu_options={"xla_backend_optimization_level": 0})
def _init(algorithm: Algorithm, key: Array) -> State:
    return algorithm.init(key)


@functools.partial(compiled, static_argnums=0, cpu_options=_LOOP_OPTIONS)
def _scan(
    algorithm: Algorithm, state: State, data: Any, index: Array, steps: Array
) -> tuple[State, Metrics]:
    """Makes an update for each of the first `steps` rows of `index`, and averages the metrics."""

    if index.ndim == 3:
        # On a CPU one network after another is quicker than `vmap`, and stays in the cache.
        each = jax.lax.map(
            lambda own: _loop(algorithm, own[0], data, own[1], steps), (state, index)
        )
        return each[0], jax.tree.map(jnp.mean, each[1])
    return _loop(algorithm, state, data, index, steps)


def _loop(
    algorithm: Algorithm, state: State, data: Any, index: Array, steps: Array
) -> tuple[State, Metrics]:
    # The shapes of the metrics are needed first, and `jit` keeps that trace for the loop.
    advance = jax.jit(algorithm.update, inline=True)

    def batch(step: Array | int) -> Any:
        return jax.tree.map(lambda x: x.at[index[step]].get(mode="promise_in_bounds"), data)

    def update(step: Array, carry: tuple[State, Metrics]) -> tuple[State, Metrics]:
        state, metrics = advance(carry[0], batch(step))
        return state, jax.tree.map(lambda total, x: total + x / steps, carry[1], metrics)

    shapes = advance.eval_shape(state, batch(0))[1]
    return jax.lax.fori_loop(0, steps, update, (state, jax.tree.map(jnp.zeros_like, shapes)))


def _made(state: State) -> int:
    return int(np.asarray(state.step).max())


def _padded(values: np.ndarray) -> Array:
    """Puts rows on the device, padded so that samples of similar size share a compilation."""
    step = max(1 << 16, 1 << (len(values) - 1).bit_length()) if values[0].size < 256 else 256
    return jax.device_put(np.pad(values, [(0, -len(values) % step)] + [(0, 0)] * (values.ndim - 1)))


class Learner(acme.Learner, Generic[Result]):
    """Runs a method's stages. One call of `step` makes many updates in one compiled loop."""

    def __init__(
        self,
        plan: Plan[Result],
        source: Resident | Stream,
        seed: int = 0,
        counter: counting.Counter | None = None,
        logger: loggers.Logger | None = None,
    ) -> None:
        """Use `ivope.make_learner` to build one."""
        self._plan, self._source, self._seed = plan, source, seed
        self._counter = counter or counting.Counter()
        self._logger = logger or loggers.NoOpLogger()
        self._stage = 0
        self._state: State | None = None
        self._snapshots: tuple[Snapshots, ...] = ((),) * len(plan.stages)
        self._prepared: Any = None

    @property
    def done(self) -> bool:
        """Whether all planned updates were made."""
        return self._stage == len(self._plan.stages)

    @property
    def progress(self) -> float:
        """The share of the planned updates that were made."""
        steps = [stage.steps for stage in self._plan.stages]
        made = sum(steps[: self._stage]) + (0 if self._state is None else _made(self._state))
        return made / sum(steps) if steps else 1.0

    def step(self) -> None:
        """Makes the next run of updates, if any are left.

        Raises:
            FitError: If the fit diverges.
            StopIteration: If the iterator of batches has run out.
        """
        if self.done:
            return
        stage = self._plan.stages[self._stage]
        state = self._state or self._begin(stage)
        made = _made(state)
        period = math.ceil(stage.steps / SNAPSHOTS)
        span = min(period, _LONGEST_SCAN)
        wanted = min(span, period - made % period, stage.steps - made)
        # Draws depend on the position alone, which is what makes a restored run exact.
        rng = np.random.default_rng([self._seed, self._stage, made])
        data, index, steps = self._batches(stage, span, wanted, rng)
        state, metrics = _scan(stage.algorithm, state, data, index, steps)
        params, metrics = jax.device_get((state.params, metrics))
        if not all(np.isfinite(x).all() for x in jax.tree.leaves((params, metrics))):
            raise FitError(
                f"Training diverged in its {stage.name} stage, within {made + steps:,} steps. "
                "Lower `learning_rate`."
            )
        self._state, made = state, made + steps
        if made % period == 0 or made == stage.steps:
            self._snapshots = self._with(params)
        if made == stage.steps:
            self._stage, self._state, self._prepared = self._stage + 1, None, None
        counts = self._counter.increment(steps=steps)
        self._logger.write({"stage": stage.name, **jax.tree.map(float, metrics), **counts})

    def run(self, num_steps: int | None = None) -> None:
        """Calls `step` until the plan or the batches run out, or at most `num_steps` times."""
        for _ in itertools.islice(itertools.count(), num_steps):
            if self.done:
                return
            try:
                self.step()
            except StopIteration:
                return

    def fit(self) -> Result:
        """Closes the fit with the parameters so far."""
        snapshots = self._latest()
        if not all(snapshots):
            raise FitError("The last stage of the fit has not begun. Run the learner further.")
        return self._plan.finalize(snapshots)

    def get_variables(self, names: Iterable[str]) -> list[Any]:
        """The latest parameters of each named stage."""
        latest = zip(self._plan.stages, self._latest(), strict=True)
        begun = {stage.name: snapshots[-1] for stage, snapshots in latest if snapshots}
        if unknown := set(names) - set(begun):
            raise InputError(f"No stage {sorted(unknown)} has begun. Name one of {list(begun)}.")
        return [begun[name] for name in names]

    def save(self) -> Checkpoint:
        """Gives the state. The position in an iterator is its owner's to keep."""
        counts = dict(self._counter.get_counts())
        return Checkpoint(self._stage, jax.device_get(self._state), self._snapshots, counts)

    def restore(self, state: Checkpoint) -> None:
        """Goes back to a state that a learner of the same plan gave."""
        self._stage, self._state, self._snapshots = state[:3]
        self._prepared = None
        self._counter.restore({"counts": dict(state.counts), "cache": {}})

    def blank(self) -> list[State]:
        """The shapes of each stage's state, for rebuilding a checkpoint from bare arrays."""

        def shapes(stage: Stage, key: Any) -> State:
            if stage.on_host:
                return stage.algorithm.init(key)
            found = jax.eval_shape(stage.algorithm.init, key)
            return jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), found)

        return [self._for_each(functools.partial(shapes, stage)) for stage in self._plan.stages]

    def _begin(self, stage: Stage) -> State:
        algorithm = stage.algorithm
        first = algorithm.init if stage.on_host else functools.partial(_init, algorithm)
        state = self._for_each(first)
        if stage.start is None:
            return state
        return state._replace(params=stage.start(state.params, self._snapshots[: self._stage]))

    def _for_each(self, first: Callable[[Any], State]) -> State:
        """The first state, from a key for each pool."""
        seeds, source = np.random.SeedSequence([self._seed, self._stage]), self._source
        if not (isinstance(source, Resident) and isinstance(source.pool, tuple)):
            return first(seeds.generate_state(2))
        return stacked([first(each.generate_state(2)) for each in seeds.spawn(len(source.pool))])

    def _with(self, params: Any) -> tuple[Snapshots, ...]:
        stages = enumerate(self._snapshots)
        return tuple((*kept, params) if k == self._stage else kept for k, kept in stages)

    def _latest(self) -> tuple[Snapshots, ...]:
        if self._state is None:
            return self._snapshots
        return self._with(jax.device_get(self._state.params))

    def _batches(
        self, stage: Stage, span: int, steps: int, rng: np.random.Generator
    ) -> tuple[Any, np.ndarray, int]:
        """Gives data, the rows of it in each of `span` batches, and how many of those to use."""
        earlier = self._snapshots[: self._stage]
        if isinstance(self._source, Resident):
            rows, pool = self._source
            if self._prepared is None:
                fixed = np.random.default_rng([self._seed, self._stage])
                self._prepared = jax.tree.map(_padded, stage.prepare(rows, earlier, fixed))

            def drawn(pool: np.ndarray) -> np.ndarray:
                if rows.traces is None or stage.window == 1:
                    return pool[rng.integers(len(pool), size=(span, stage.batch_size))]
                runs = math.ceil(stage.batch_size / stage.window)
                return windows(rows.traces, pool, stage.window, span * runs, rng).reshape(span, -1)

            index = np.stack([*map(drawn, pool)]) if isinstance(pool, tuple) else drawn(pool)
            # Batches that are never used let fits of similar length share a compilation.
            spare = -span % math.ceil(_PADDED_INDICES / index.shape[-1])
            widths = [(0, 0)] * (index.ndim - 2) + [(0, spare), (0, 0)]
            return self._prepared, np.pad(index.astype(np.int32), widths), steps
        batches = list(itertools.islice(self._source.batches, steps))
        if not batches:
            raise StopIteration
        data = stage.prepare(self._source.encode(batches, rng), earlier, rng)
        # Rows repeat to fill a fixed shape, so that a short last run doesn't compile anew.
        size = math.ceil(count(data) / len(batches))
        index = np.arange(span * size, dtype=np.int32)
        return take(data, index % count(data)), index.reshape(span, size), len(batches)
