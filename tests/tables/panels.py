"""A panel made without random draws, so that other programs' results on it can be stored.

Its columns are not independent, so it serves only to compare programs.
"""

import numpy as np
import pandas as pd


def panel():
    row = np.arange(4200)
    unit, year = np.divmod(row, 6)
    z1, z2, x, hidden, noise, w, job = (np.sin(k * row.astype(float) ** 1.5) for k in range(1, 8))
    own = np.cos(unit**2)
    a = z1 + z2 / 2 + x + own + hidden + year / 5
    y = 2 * a - x + 3 * own + (2 * hidden + noise) * (1.5 + z1) + np.sin(year)
    columns = {"y": y, "a": a, "x": x, "z1": z1 + own, "z2": z2, "w": 1.2 + w, "year": year}
    firm = (unit + np.round(20 * job).astype(int)) % 600
    return pd.DataFrame(columns | {"unit": unit, "town": unit // 10, "firm": firm})
