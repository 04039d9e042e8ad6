import pytest

from convtune.db.history import RunQuery
from tests.app.dashboard.seeds import add, layer

SEARCHES = {
    "stride 2": "a",
    "Stride=(2, 2), padding=1": "a",
    "stride 4": "b",
    "stride": "ab",
    "padding 0+1,0+1": "c",
    "float16": "a",
    "2x4x8": "a",
    "[12, 4, 8, 8] last": "b",
    "4 x 3 x 3": "abc",
    "2x4x8 bfloat16": "",
    "relu": "a",
    "relu6": "b",
    "2x4x8x8*4x4x3x3": "a",
    "12x4x8x8*4x4x3x3padding1stride4relu6bfloat16": "b",
    "stride2x2": "a",
    "stride:4": "b",
}


@pytest.fixture
def found(store):
    def labels(search):
        runs = store.history.page(RunQuery(shape=search, order="asc")).items
        return "".join(run.label for run in runs)

    return labels


def test_a_search_matches_whole_numbers_with_their_settings(store, found):
    add(store, "a", problem=layer(2, stride=2, dtype="float16", activation="relu"))
    add(store, "b", problem=layer(12, stride=4, dtype="bf16", layout="nhwc", activation="relu6"))
    add(store, "c", problem=layer(1, padding=[[0, 1], [0, 1]]))
    assert {search: found(search) for search in SEARCHES} == SEARCHES


@pytest.mark.parametrize(
    "problem",
    [
        {"op": "lrn", "input": [1, 4, 8, 8], "alpha": 1e-05},
        {"op": "pool", "input": [1, 4, 8, 8], "pooling": "max", "window": 3, "stride": 2},
        {"op": "lrn", "input": [1, 8, 8, 8], "wrap_around": True, "segment_size": 4},
        {"op": "pool", "input": [1, 4, 8, 8], "pooling": "max", "window": 2, "indices": True},
        {
            **{"op": "pool", "input": [1, 4, 8, 8], "pooling": "average", "window": 3},
            **{"padding": 1, "count_include_pad": False, "dtype": "bf16"},
        },
        {"op": "bias_add", "input": [1, 4, 8, 8], "layout": "nhwc"},
        {"op": "bias_grad", "input": [1, 4, 8, 8]},
        layer(1, bias=True, activation="relu", groups=1, dilation=2),
        layer(1, stride=2, transposed=True, output_padding=1, bias=True, tf32=False),
    ],
)
def test_a_problem_is_found_by_its_own_text_with_spaces_or_without(store, found, problem):
    op = problem["op"] if type(problem) is dict else "conv"
    pass_ = "backward_data" if op == "pool" else "forward"
    shape = store.history.summary(add(store, "a", problem=problem, pass_=pass_)).shape
    assert found(shape) == found(shape.replace(" ", "")) == "a"
