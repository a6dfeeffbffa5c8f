"""The keys of tasks, recipes and experiments. docs/guides/experiments.md describes each."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from ivope.data.logs.sums import MAX_HORIZON

MAX_SEEDS = 10_000


def _listed(value: Any) -> Any:
    return value if isinstance(value, list) else [value]


def _counted(value: Any) -> Any:
    if isinstance(value, list):
        return value
    if type(value) is not int or not 1 <= value <= MAX_SEEDS:
        raise ValueError(f"Give a count from 1 to {MAX_SEEDS:,}, or a list of seeds")
    return list(range(value))


def _dotted(value: Any) -> Any:
    """TOML reads `dfiv.steps = 1` as a table within a table."""
    if not isinstance(value, dict):
        return value
    inner = {key: item for key, item in value.items() if isinstance(item, dict)}
    flat = {f"{key}.{name}": each for key, item in inner.items() for name, each in item.items()}
    return {key: item for key, item in value.items() if key not in inner} | flat


_SOME = Field(min_length=1)
Count = Annotated[int, Field(ge=1, le=50_000_000)]
Seed = Annotated[int, Field(ge=0, lt=2**31)]
Noise = Annotated[float, Field(ge=0)]
Discount = Annotated[float, Field(ge=0, le=1)]
Horizon = Annotated[int, Field(ge=1, le=MAX_HORIZON)]
Names = Annotated[list[str], BeforeValidator(_listed), _SOME]
Values = Annotated[list[Any], BeforeValidator(_listed), _SOME]


class Keys(BaseModel):
    """A TOML table, in which an unknown key or a value of another type is a mistake."""

    model_config = ConfigDict(extra="forbid", strict=True, frozen=True, allow_inf_nan=False)


class Task(Keys):
    """A file in envs/."""

    simulator: str
    discount: Discount | None = None
    horizon: Horizon | None = None
    noise: Noise = 0.0
    time_limit: Count | None = None
    options: dict[str, Any] = Field(default={})
    value_range: Annotated[list[float], Field(min_length=2, max_length=2)] | None = None
    files: Names = Field(default=[])

    @model_validator(mode="after")
    def _names_a_sum(self) -> "Task":
        if self.discount is None and self.horizon is None:
            raise ValueError("`discount` is missing. Add it, or a `horizon`")
        return self


class Recipe(Keys):
    """A file in datasets/."""

    task: str
    policy: str
    episodes: Count
    noise: Noise | None = None
    seed: Seed = 0
    files: Names = Field(default=[])


class Shared(Keys):
    """What any block may set, and the top of an experiment may set for every block."""

    methods: Names = Field(default=["auto"])
    seeds: Annotated[list[Seed], BeforeValidator(_counted), _SOME] = Field(default=[0])
    settings: Annotated[dict[str, Any], BeforeValidator(_dotted)] = Field(default={})
    grid: Annotated[dict[str, Values], BeforeValidator(_dotted)] = Field(default={})
    choose: Annotated[dict[str, Values], BeforeValidator(_dotted)] = Field(default={})
    files: Names = Field(default=[])


class SharedByEvaluations(Shared):
    """The same, for what only evaluations on logs take."""

    noise: Annotated[list[Noise], BeforeValidator(_listed), _SOME] | None = None
    episodes: Count | None = None
    truth_episodes: Annotated[Count, Field(ge=2)] = 1000
    checks: bool | list[str] = True
    effort: Literal["quick", "normal", "thorough"] = "normal"


class EvaluateBlock(SharedByEvaluations):
    """An [[evaluate]] block: policies on a recipe's logs, or on the user's."""

    policies: Names
    name: str | None = None
    dataset: str | None = None
    logs: str | None = None
    read: dict[str, Any] = Field(default={})
    starts: str | None = None
    task: str | None = None
    discount: Discount | None = None
    horizon: Horizon | None = None
    truths: Annotated[list[float], BeforeValidator(_listed)] | None = None


class OnTable(Shared):
    """A generated table, or the user's with the role of each column."""

    name: str | None = None
    generator: str | None = None
    rows: Annotated[list[Count], BeforeValidator(_listed), _SOME] = Field(default=[5000])
    table: str | None = None
    read: dict[str, Any] = Field(default={})
    outcome: str | None = None
    treatment: Names | None = None
    covariates: Names | None = None
    treatment_proxies: Names | None = None
    outcome_proxies: Names | None = None
    cluster: str | None = None
    categorical: Names | None = None


class EffectBlock(OnTable):
    """An [[effect]] block."""

    instruments: Names | None = None
    mediators: Names | None = None
    weights: str | None = None
    absorb: Names | None = None
    at: str | None = None
    truth_column: str | None = None
    points: Annotated[list[Annotated[int, Field(ge=0)]], _SOME] | None = None
    published: dict[str, float] = Field(default={})


class BanditBlock(OnTable):
    """A [[bandit]] block."""

    policies: Names | None = None
    context: Names | None = None
    propensity_column: str | None = None
    action_type: Literal["discrete", "continuous"] | None = None
    truths: Annotated[list[float], BeforeValidator(_listed)] | None = None


class Experiment(SharedByEvaluations):
    """A file in launch/."""

    title: str | None = None
    baseline: str = "fqe"
    evaluate: list[EvaluateBlock] = Field(default=[])
    effect: list[EffectBlock] = Field(default=[])
    bandit: list[BanditBlock] = Field(default=[])


class Slurm(Keys):
    """The file of --slurm. Most are keywords of dask-jobqueue's SLURMCluster."""

    memory: str
    cores: Count = 1
    jobs: Count = 1
    interface: str | None = None
    host: str | None = None
    queue: str | None = None
    account: str | None = None
    walltime: str | None = None
    python: str | None = None
    log_directory: str | None = None
    local_directory: str | None = None
    shared_temp_directory: str | None = None
    security: bool = True
    job_extra_directives: Names | None = None
    job_directives_skip: Names | None = None
    job_script_prologue: Names | None = None
    worker_extra_args: Names | None = None
