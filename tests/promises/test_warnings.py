"""Released warning codes that the tests of no subject bring about."""

import numpy as np
import pytest

import ivope
from tests.worlds import Cart

LOGS = Cart().logs(6, 10)
ROWS = np.arange(60)


def without(*keys):
    return {key: values for key, values in LOGS.items() if key not in keys}


@pytest.mark.parametrize(
    ("code", "logs"),
    [
        ("actions_joined", LOGS | {"actions": {"left": LOGS["actions"], "right": LOGS["actions"]}}),
        ("no_time_limits", without("timeouts", "next_observations")),
        ("steps_after_termination", LOGS | {"episode": ROWS // 10, "terminals": ROWS == 4}),
    ],
)
def test_logs_are_warned_of(code, logs):
    assert code in {notice.code for notice in ivope.load_logs(logs).notices}
    assert code not in {notice.code for notice in ivope.load_logs(LOGS).notices}
