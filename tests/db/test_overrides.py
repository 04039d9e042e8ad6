from convtune.db.packing import pack
from tests.made_up_runs import GPU, make_run


def test_a_key_has_one_pin_and_any_of_its_runs_undoes_it(store):
    runs = [make_run(), make_run(), make_run(environment=GPU)]
    old, new, elsewhere = store.runs.add(map(pack, runs))
    for run_id, name in ((old, "direct"), (elsewhere, "direct"), (new, "im2col")):
        assert store.overrides.pin(run_id, name).algorithm == name
    assert [pin.run_id for pin in store.overrides.pins()] == [elsewhere, new]
    assert store.overrides.unpin(old).run_id == new
    assert store.overrides.unpin(old) is store.overrides.pin(999, "direct") is None
    assert [pin.environment_id for pin in store.overrides.pins()] == [GPU.id]


def test_banning_twice_is_one_ban(store):
    ban = store.overrides.ban("eng23_*")
    assert [store.overrides.ban("eng23_*")] == store.overrides.bans() == [ban]
    assert store.overrides.unban("eng23_*") == ban
    assert store.overrides.unban("eng23_*") is None


def test_the_version_shows_even_a_swap(store):
    (run_id,) = store.runs.add([pack(make_run())])
    overrides = store.overrides
    changes = [
        lambda: overrides.ban("a"),
        lambda: (overrides.unban("a"), overrides.ban("b")),
        lambda: overrides.pin(run_id, "direct"),
        lambda: overrides.pin(run_id, "im2col"),
        lambda: overrides.unpin(run_id),
    ]
    for change in changes:
        before = overrides.version()
        assert overrides.version() == before
        change()
        assert overrides.version() != before
