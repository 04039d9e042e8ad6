"""The copy in memory must agree with SQL."""

import random
from datetime import timedelta

import pytest

from convtune.db.history import RunQuery
from convtune.db.pruning import prune
from convtune.db.run_index import RunIndex
from convtune.db.run_search import matching, ordered
from tests.app.dashboard.seeds import NEW, OLD, add, layer
from tests.made_up_runs import EPOCH

DAYS = [EPOCH + timedelta(days=day) for day in range(5)]
FILTERS = {
    "label": ["a", "b", "absent"],
    "pass": ["forward", "backward_data"],
    "dtype": ["half", "float32"],
    "environment": [OLD.id, NEW.id],
    "winner_kind": ["cpu"],
    "shape": ["2,4,8", "FLOAT16 4x3", "%"],
    "since": DAYS,
    "until": DAYS,
}


def test_it_finds_what_sql_finds_as_runs_come_and_go(store):
    chance, index, found = random.Random(0), RunIndex(store.database), 0
    for step in range(150):
        add(
            store,
            chance.choice(["a", "b", None]),
            environment=chance.choice([OLD, NEW]),
            best_us=chance.randint(1, 4),
            problem=layer(chance.randint(1, 3), dtype=chance.choice(FILTERS["dtype"])),
            pass_=chance.choice(FILTERS["pass"]),
            started_at=chance.choice(DAYS) + timedelta(seconds=step % 50),
            **({} if step % 7 else {"profiles": []}),
        )
        if step == 100:
            assert prune(store.database, DAYS[3]).runs
        query = RunQuery(
            **{name: chance.choice(FILTERS[name]) for name in chance.sample([*FILTERS], step % 3)},
            sort=chance.choice(["started_at", "winner_us", "speedup_vs_heuristic"]),
            order=chance.choice(["asc", "desc"]),
            offset=chance.choice([0, 3, 20]),
            limit=8,
        )
        with index.read() as columns:
            part = {"descending": query.order == "desc", "offset": query.offset, "limit": 8}
            ids = columns.ids(ordered(columns, matching(columns, query), query.sort, **part))
        assert ids == [run.id for run in store.history.page(query).items], query
        found += len(ids)
    assert found > 300


@pytest.mark.parametrize(
    ("search", "labels"),
    [
        ("stride 2", "a"),
        ("Stride=(2, 2), padding=1", "a"),
        ("stride 4", "b"),
        ("stride", "ab"),
        ("padding 0+1,0+1", "c"),
        ("float16", "a"),
        ("2x4x8", "a"),
        ("[12, 4, 8, 8] last", "b"),
        ("4 x 3 x 3", "abc"),
        ("2x4x8 bfloat16", ""),
    ],
)
def test_a_shape_search_matches_whole_numbers_with_their_settings(store, search, labels):
    add(store, "a", problem=layer(2, stride=2, dtype="float16"))
    add(store, "b", problem=layer(12, stride=4, dtype="bfloat16", layout="nhwc"))
    add(store, "c", problem=layer(1, padding=[[0, 1], [0, 1]]))
    query = RunQuery(shape=search, order="asc")
    assert "".join(run.label for run in store.history.page(query).items) == labels
    with RunIndex(store.database).read() as columns:
        assert "".join("abc"[row] for row in matching(columns, query)) == labels
