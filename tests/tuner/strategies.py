"""Random small problems, for hypothesis and for seeded GPU sweeps alike."""

from contextlib import suppress

from hypothesis import strategies as st

from convtune.tuner.core.epilogue import Activation, Epilogue
from convtune.tuner.core.errors import InvalidInputError
from convtune.tuner.operations.parsing import parse_problem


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


EPILOGUES = [
    {"bias": bias, "activation": activation.value}
    for bias in (True, False)
    for activation in Activation
    if Epilogue(bias, activation)
]


def fused(problem, turn):
    """With each epilogue in turn."""
    return parse_problem(problem.model_dump(mode="json") | EPILOGUES[turn % len(EPILOGUES)])


def problems(dtypes=("float16", "float32", "float64")):
    return st.randoms(use_true_random=True).map(lambda random: random_problem(random, dtypes))


def _thin_channels(random):
    return random.choice(
        [
            (random.choice([1, 3, 6, 8, 20, 36]), 1, 1),
            (random.choice([2, 5, 16]), 1, random.choice([1, 2])),
            (random.choice([2, 3, 8]), random.choice([2, 4, 8]), random.choice([3, 4, 8])),
            (1, random.choice([1, 2, 3, 5]), random.choice([3, 16, 20, 40, 72])),
            (1, random.choice([8, 12, 24, 40]), random.choice([1, 2, 3, 16, 24])),
        ]
    )


def _dense_channels(random):
    inputs, outputs = (random.choice([3, 16, 24, 32, 58, 64, 122, 136, 264]) for _ in "io")
    return random.choice([1, 1, 1, 2]), inputs, outputs


def random_thin_problem(random, largest=40):
    """A layer of the kinds that rewrites and kernels are for: depthwise, grouped or thin."""
    return _random_problem(random, largest, _thin_channels)


def random_dense_problem(random, largest=40):
    return _random_problem(random, largest, _dense_channels)


def random_depthwise_problem(random, largest=40):
    """With no stride or dilation."""
    groups = random.choice([1, 3, 6, 8, 20, 36, 40])
    while True:
        fields = _random_problem(random, largest, lambda _: (groups, 1, 1)).model_dump(mode="json")
        plain = {"stride": 1, "dilation": 1, "output_padding": 0, "tf32": True}
        del fields["output"]
        with suppress(InvalidInputError):
            return parse_problem(
                fields | plain | {"dtype": random.choice(["fp16", "bf16", "fp32"])}
            )


def _random_problem(random, largest, channels):
    while True:
        axes = random.choice([1, 2, 2, 2, 3])
        groups, inputs, outputs = channels(random)
        transposed = random.random() < 0.2
        widest = [31, 31 if inputs * outputs == 1 else 7, 5][axes - 1]
        kernel = [min(widest, random.choice([1, 2, 3, 3, 4, 5, 7, 13, 31])) for _ in range(axes)]
        stride = [random.choice([1, 1, 1, 2, 2, 3, 4]) for _ in range(axes)]
        if random.random() < 0.4:
            stride = [1] * axes
        dilation = [random.choice([1, 1, 1, 1, 2, 3]) for _ in range(axes)]
        most = [4 * largest, largest, largest // 3][axes - 1] // (2 if transposed else 1)
        multiple = random.choice([1, 1, 2, 4, 8])
        sizes = [-(-random.randint(1, most) // multiple) * multiple for _ in range(axes)]
        halves = [(taps - 1) * gap // 2 for taps, gap in zip(kernel, dilation, strict=True)]
        same = random.random() < 0.6
        fields = {
            "input": [random.randint(1, 3), groups * inputs, *sizes],
            "filter": ([groups * inputs, outputs] if transposed else [groups * outputs, inputs])
            + kernel,
            "stride": stride,
            "dilation": dilation,
            "padding": [h if same else [random.randint(0, h + 1) for _ in "ab"] for h in halves],
            "groups": groups,
            "transposed": transposed,
            "output_padding": [
                random.randrange(max(pair)) * transposed
                for pair in zip(stride, dilation, strict=True)
            ],
            "dtype": random.choice(["float16", "bfloat16", "float32"]),
            "tf32": random.random() < 0.75,
            "layout": random.choice(["channels_first", "channels_last"]),
        }
        try:
            return parse_problem(fields)
        except InvalidInputError:
            continue
