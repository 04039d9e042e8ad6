import json

import pytest

from convtune.app.service.exports import export_line
from convtune.db import tables
from convtune.db.packing import pack
from tests.app.helpers import fault, forward, post
from tests.db.damage import DAMAGES, damage
from tests.made_up_runs import make_run


@pytest.mark.parametrize("how", DAMAGES)
@pytest.mark.parametrize("pinned", [False, True])
def test_a_problem_whose_run_is_damaged_is_tuned_again_once(serve, store, tuner, how, pinned):
    (damaged,) = store.runs.add([pack(make_run(effort="thorough"))])
    if pinned:
        store.overrides.pin(damaged, "direct")
    damage(store, damaged, how)
    client = serve(tuner)
    assert fault(post(client, mode="lookup")) == (404, "mode")
    assert forward(client)["run_id"] == forward(client)["run_id"] != damaged
    assert tuner.calls == 1


def test_an_older_run_answers_in_place_of_a_damaged_one(client, store, tuner):
    older, newer = store.runs.add([pack(make_run(effort="thorough")), pack(make_run())])
    damage(store, newer)
    assert (forward(client)["run_id"], tuner.calls) == (older, 0)


@pytest.mark.parametrize("how", DAMAGES)
def test_an_export_names_a_damaged_run_in_its_place_and_can_be_imported(client, store, how):
    runs = [make_run() for _ in range(3)]
    damaged = store.runs.add(map(pack, runs))[1]
    damage(store, damaged, how)
    export = client.get("/v1/export").text
    first, notice, last = export.splitlines(keepends=True)
    assert [first, last] == [export_line(run, None) for run in runs[::2]]
    assert json.loads(notice) == {"format": "convtune-damaged-run", "version": 1, "run_id": damaged}
    assert client.post("/v1/import", content=export).json() == {
        "imported": 0,
        "skipped": 2,
        "warnings": [f"line 2: run {damaged} was damaged, and not exported"],
    }


def test_a_damaged_row_of_the_history_costs_only_itself(client, store, caplog):
    damaged, sound = store.runs.add(
        [pack(make_run(pass_=p), "net") for p in ("forward", "backward_data")]
    )
    with store.database.write() as connection:
        connection.execute(tables.runs.update().filter_by(id=damaged).values(problem="{"))
    assert [run["id"] for run in client.get("/v1/runs").json()["items"]] == [sound]
    for page in (
        "/",
        "/history",
        "/layers?label=net",
        f"/runs/{sound}",
        "/v1/current?environment=cpu",
    ):
        assert client.get(page).status_code == 200, page
    assert f"run {damaged} is left out" in caplog.text
    assert forward(client, input=[2, 4, 8, 8])["best"]


@pytest.mark.parametrize("junk", ["'junk'", "cast(x'ff80' as text)", "x'ff80'", "'\x01'"])
def test_junk_in_any_column_of_a_run_costs_only_that_run(serve, store, tuner, junk):
    # The ids are foreign keys, which SQLite itself guards.
    columns = [c.name for c in tables.runs.c if c.name not in ("id", "environment_id")]
    layers = {name: {"input": [batch, 4, 8, 8]} for batch, name in enumerate(columns, 2)}
    client = serve(tuner)
    sound = forward(client, label="net")["run_id"]
    ids = {name: forward(client, label="net", **layer)["run_id"] for name, layer in layers.items()}
    with store.database.write() as connection:
        for name, run_id in ids.items():
            connection.exec_driver_sql(f'UPDATE runs SET "{name}" = {junk} WHERE id = {run_id}')
    client = serve(tuner)
    lines = [json.loads(line) for line in client.get("/v1/export").text.splitlines()]
    assert len(lines) == 1 + len(columns)
    assert {line["run_id"] for line in lines if "run" not in line} <= {ids["label"]}
    assert sound in [run["id"] for run in client.get("/v1/runs").json()["items"]]
    pages = ["/", "/history", "/history.csv", "/layers?label=net", "/jobs", f"/runs/{sound}"]
    assert {page: client.get(page).status_code for page in pages} == dict.fromkeys(pages, 200)
    for name, layer in layers.items():
        assert forward(client, **layer)["best"], name
        assert forward(client, mode="force", **layer)["run_id"] != ids[name]
