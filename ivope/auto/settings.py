"""The settings of `auto` on episodes."""

from typing import Literal

from ivope.core.networks import Trunk
from ivope.methods.parts.settings import Config, Count, Flag, Penalty, Positive, Widths

Effort = Literal["quick", "normal", "thorough"]


class AutoSettings(Config):
    """Each has a default that needs no tuning.

    Attributes:
        effort: Scales the training, the rollouts and the number of seeds.
        widths: The hidden layers of the network for Q.
        network: A Haiku function to use in place of those layers.
        steps: The number of updates of each such network.
        batch_size: The rows in each.
        learning_rate: Its peak learning rate.
        ridge: Shrinks the solve towards the network's own last layer.
        model: Whether to use models of the transitions.
        model_widths: The hidden layers of the small ones.
        model_steps: The number of updates of each, small or large.
    """

    name: str = "auto"
    effort: Effort = "normal"
    widths: Widths = (64, 64)
    network: Trunk | None = None
    steps: Count | None = None
    batch_size: Count = 256
    learning_rate: Positive = 3e-3
    ridge: Penalty = 1.0
    model: Flag = True
    model_widths: Widths = (64, 64, 64, 64)
    model_steps: Count | None = None

    @property
    def work(self) -> float:
        """The effort, as a multiple of the usual."""
        return {"quick": 0.35, "normal": 1.0, "thorough": 3.0}[self.effort]
