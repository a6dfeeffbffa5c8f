"""`ivope collect`."""

import json
from pathlib import Path

import click


@click.command("collect")
@click.argument("recipe")
@click.option(
    "--out", type=click.Path(path_type=Path), required=True, metavar="LOGS",
    help="Where to write the logs. Its ending chooses the format.",
)  # fmt: skip
@click.option("--episodes", type=click.IntRange(min=1), help="In place of the recipe's.")
@click.option("--noise", type=click.FloatRange(min=0), help="In place of the task's.")
@click.option("--seed", type=click.IntRange(min=0), help="In place of the recipe's.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
def command(
    recipe: str,
    out: Path,
    episodes: int | None,
    noise: float | None,
    seed: int | None,
    as_json: bool,
) -> None:
    """Make logs from a RECIPE, a TOML file. The same recipe gives the same logs."""
    from ivope.data.logs.saving import save_logs, writer
    from ivope.experiments.recipes import collect

    writer(out)  # Refuses a name of no format before the work is done.
    logs = collect(recipe, episodes=episodes, noise=noise, seed=seed)
    save_logs(logs, out)
    said = f"Wrote {logs.num_episodes:,} episodes, {len(logs):,} transitions, to {out}."
    click.echo(json.dumps({"data": logs.counts(), "out": str(out)}) if as_json else said)
