import os


def isolate(monkeypatch, tmp_path):
    """Drop the developer's settings, and keep the database and the cache in `tmp_path`."""
    for name in list(os.environ):
        if name.startswith("CONVTUNE_") and not name.startswith("CONVTUNE_TEST_"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("CONVTUNE_DB", str(tmp_path / "store.db"))
    monkeypatch.setenv("CONVTUNE_CACHE_DIR", str(tmp_path / "cache"))
