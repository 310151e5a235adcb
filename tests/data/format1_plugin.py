def fit(data, rng, shift):
    if rng.random() < 0.2:
        raise ValueError("unlucky")
    return {"coef": [data.z.mean(), shift + rng.normal()], "se": [1, 1]}
