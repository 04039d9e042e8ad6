FORMS = {
    "average": {"pooling": "average"},
    "exclude_pad": {"pooling": "average", "count_include_pad": False},
    "max": {"pooling": "max"},
    "indices": {"pooling": "max", "indices": True},
}


def random_fields(source):
    axes = source.choice([2, 2, 3])
    window = [source.randint(1, 5 - axes) for _ in range(axes)]
    image = [max(extent, source.choice([1, 4, 7, 8, 14, 16])) for extent in window]
    return source.choice(list(FORMS.values())) | {
        "input": [source.randint(1, 2), source.choice([1, 3, 8, 12]), *image],
        "window": window,
        "stride": [source.choice([1, 2, 2, 3]) for _ in window],
        "padding": [[source.randrange(extent), source.randrange(extent)] for extent in window],
    }
