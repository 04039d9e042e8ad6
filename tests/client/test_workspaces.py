from types import SimpleNamespace

import torch

from convtune.client.pytorch.workspaces import Workspaces

SIZES = [49, 53, 122, 126, 197]


def expecting(sizes):
    workspaces = Workspaces()
    for size in sizes:
        workspaces.expect(size)
    return workspaces


def test_large_workspaces_share_one_size():
    workspaces = expecting(SIZES)
    taken = [len(workspaces.take(size, torch.empty(0))) for size in SIZES]
    assert taken == [49, 53, 197, 197, 197]


def test_once_memory_is_short_each_asks_only_for_its_own():
    asked = []

    def new_empty(size, dtype):
        asked.append(size)
        if size > 130:
            raise torch.OutOfMemoryError

    workspaces = expecting(SIZES)
    for size in (122, 126):
        workspaces.take(size, SimpleNamespace(new_empty=new_empty))
    assert asked == [197, 122, 126]
