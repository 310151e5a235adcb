import numpy as np


def draw(n, rng, median):
    """Lognormal times, rounded to whole days."""
    x = rng.integers(0, 2, n).astype(float)
    time = np.maximum(1, np.round(median * np.exp(0.1 * x + 0.5 * rng.normal(size=n))))
    censoring_time = rng.integers(1, 6 * median + 1, n)
    return {
        "x": {"x": x},
        "z": np.log(np.minimum(time, censoring_time)),
        "event": time <= censoring_time,
    }
