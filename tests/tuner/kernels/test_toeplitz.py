"""What is particular to the Toeplitz templates; test_templates.py has their random cases."""

import pytest

from convtune.tuner.core.errors import UnsupportedError
from convtune.tuner.core.problem import Pass
from convtune.tuner.core.target import H100
from convtune.tuner.operations.parsing import parse_problem
from tests.tuner.emulator import module_of
from tests.tuner.kernels.cases import assert_emulates_right, template_for

DEPTHWISE = {"input": [5, 24, 28, 28], "filter": [24, 1, 7, 7], "groups": 24, "dtype": "bfloat16"}
LAYERS = {
    "convnext": {"padding": 3, "layout": "channels_last"},
    "wider than the image": {"input": [2, 24, 14, 14], "filter": [24, 1, 31, 31], "padding": 15},
    "float32": {"padding": 3, "dtype": "float32"},
    "video": {"input": [2, 24, 6, 9, 32], "filter": [24, 1, 5, 5, 5], "padding": 2},
    "more padding than taps": {"filter": [24, 1, 2, 4], "padding": [[5, 0], [21, 9]]},
    "tiles side by side": {"input": [1, 24, 6, 150], "padding": 3},
}


def first_choice(layer, pass_):
    problem = parse_problem(DEPTHWISE | LAYERS[layer])
    template = template_for("toeplitz", problem, pass_)
    return problem, pass_, template.program({**template.shortlist(1)[0], "processors": 2})


@pytest.mark.parametrize("pass_", Pass)
@pytest.mark.parametrize("layer", LAYERS)
def test_first_choice_gives_the_right_result(layer, pass_):
    assert_emulates_right(*first_choice(layer, pass_))


def test_blocks_that_meet_only_padding_are_not_multiplied():
    """Five diagonals would meet eight octets of a row, of which four hold the image."""
    problem = parse_problem(DEPTHWISE | {"filter": [24, 1, 31, 31], "padding": 15})
    constants = module_of(
        template_for("toeplitz", problem, Pass.FORWARD).program({"w": 32})
    ).constants
    assert (constants["DIAGONALS"], constants["ROW_OCTETS"]) == (5, (4, 4))


@pytest.mark.parametrize("pass_", [Pass.FORWARD, Pass.BACKWARD_FILTER])
@pytest.mark.parametrize(
    ("fields", "rule"),
    [
        ({"dtype": "float32", "tf32": False}, "TF32"),
        ({"filter": [48, 1, 7, 7]}, "one input and one output"),
        ({"stride": [1, 2]}, "no stride"),
        ({"dilation": [2, 1]}, "or dilation"),
        ({"filter": [24, 1, 1, 65], "padding": 32}, "at most 64 wide"),
        ({"filter": [24, 1, 7, 3], "layout": "channels_last"}, "over 3 wide"),
    ],
)
def test_unsupported_problem_names_the_rule(fields, rule, pass_):
    with pytest.raises(UnsupportedError, match=rule):
        template_for("toeplitz", parse_problem(DEPTHWISE | fields), pass_, H100)
