def random_fields(source):
    spatial = [source.choice([1, 2, 3, 7, 8, 12]) for _ in range(source.randint(0, 3))]
    return {"input": [source.choice([1, 3, 10]), source.choice([1, 3, 8, 16, 21]), *spatial]}
