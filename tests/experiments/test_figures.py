import pandas as pd
import pytest

from ivope.experiments.figures import error_against_noise


@pytest.mark.parametrize(
    ("normalised", "unit", "drawn"),
    [([0.01, 0.02], "range", [1, 2]), ([None, None], "truth", [3, 400])],
)
def test_error_against_noise_is_in_the_range_of_values_if_there_is_one(normalised, unit, drawn):
    runs = {"kind": "evaluate", "task": "t", "method": "fqe", "settings": "", "policy": "p"}
    errors = {"relative_error": [0.03, 4.0], "normalised_error": normalised}
    frame = pd.DataFrame({**runs, **errors, "noise": [0.0, 0.5], "rows": None})
    (axes,) = error_against_noise(frame).axes
    assert axes.get_ylabel().endswith(unit)
    assert list(axes.lines[-1].get_ydata()) == pytest.approx(drawn)
