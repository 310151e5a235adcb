import numpy as np

# Volts, degrees Celsius, units and hours on test, for each cell of an accelerated life test.
CELLS = [
    (35, 85, 1000, 37000),
    (40.6, 85, 200, 27000),
    (46.5, 85, 50, 2800),
    (51.5, 85, 53, 10700),
    (46.5, 45, 502, 27300),
    (46.5, 5, 175, 12500),
    (62.5, 5, 174, 12500),
    (57, 45, 50, 8900),
]


def draw(n, rng):
    volts, celsius, _, hours = np.repeat(CELLS, [cell[2] for cell in CELLS], axis=0).T
    x = {"log_volts": np.log(volts), "arrhenius": 11605 / (celsius + 273.15)}
    y = (
        84.45
        - 20.09 * x["log_volts"]
        + 0.326 * x["arrhenius"]
        + 2.33 * np.log(rng.exponential(size=n))
    )
    return {"x": x, "z": np.minimum(y, np.log(hours)), "event": y <= np.log(hours)}
