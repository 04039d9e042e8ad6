def random_fields(source):
    spatial = [source.choice([1, 2, 3, 5, 8]) for _ in range(source.randint(0, 3))]
    return {
        "input": [source.randint(1, 3), source.choice([1, 3, 8, 21, 32, 48]), *spatial],
        "range": source.choice([0, 1, 2, 2, 3, 7, 20]),
        "k": source.choice([1e-3, 1, 2]),
        "alpha": source.choice([1e-4, 0.3]),
        "beta": source.choice([0.5, 0.75, 2]),
        "wrap_around": source.random() < 0.3,
        "segment_size": source.choice([0, 0, 0, 5, 16]),
    }
