"""Random small problems, for hypothesis and for seeded GPU sweeps alike."""

from hypothesis import strategies as st

from convtune.tuner.errors import InvalidInputError
from convtune.tuner.problem_spec import parse_problem


def random_problem(random, dtypes):
    while True:
        axes, groups = random.randint(1, 3), random.choice([1, 1, 2, 3])
        inputs, outputs = random.choice([1, 2, 3, 8]), random.choice([1, 2, 3, 8])
        transposed = random.random() < 0.35
        kernel, stride, dilation = ([random.randint(1, 3) for _ in range(axes)] for _ in range(3))
        even = random.random() < 0.5
        before = [random.randint(0, 2) for _ in range(axes)]
        fields = {
            "input": [random.randint(1, 3), groups * inputs]
            + [random.randint(1, 9) for _ in range(axes)],
            "filter": ([groups * inputs, outputs] if transposed else [groups * outputs, inputs])
            + kernel,
            "stride": stride,
            "dilation": dilation,
            "padding": [[side, side if even else random.randint(0, 2)] for side in before],
            "groups": groups,
            "transposed": transposed,
            "output_padding": [
                random.randrange(max(pair)) * transposed
                for pair in zip(stride, dilation, strict=True)
            ],
            "dtype": random.choice(dtypes),
            "tf32": random.random() < 0.5,
            "layout": random.choice(["channels_first", "channels_last"]),
        }
        try:
            return parse_problem(fields)
        except InvalidInputError:
            continue


def problems(dtypes=("float16", "float32", "float64")):
    return st.randoms(use_true_random=True).map(lambda random: random_problem(random, dtypes))
