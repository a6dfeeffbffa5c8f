"""How often intervals hold an exactly known value, over fresh logs."""

import click
import numpy as np

import ivope
from tests.worlds import Cart, Finite, Sawtooth, Slider, Valley


@click.command(help=__doc__)
@click.option("--finite", default=200, help="Logs of the finite MDP.")
@click.option("--continuous", default=20, help="Logs of each world with continuous states.")
def main(finite: int, continuous: int) -> None:
    click.echo("| world | method | covered | median half-width | warned |\n" + "|---" * 5 + "|")
    learned = (Cart(), Sawtooth(), Slider(idle=40), Valley(20, power=0.5))
    for world, count in ((Finite(), finite), *((each, continuous) for each in learned)):
        truth, options = world.value(), {"discount": world.discount, "method": "auto"}
        results = [
            ivope.evaluate(world.logs(seed=seed), world.policy(), seed=seed, **options)
            for seed in range(count)
        ]
        for estimates in zip(*results, strict=True):
            low, high = np.array([e.interval for e in estimates]).T
            click.echo(
                f"| {type(world).__name__} | {estimates[0].method} "
                f"| {np.sum((low <= truth) & (truth <= high))} of {count} "
                f"| {np.median(high - low) / 2 / abs(truth):.1%} "
                f"| {sum(bool(e.warnings) for e in estimates)} |"
            )


if __name__ == "__main__":
    main()
