"""The CUDA graphs that torch.compile records, as under mode="reduce-overhead".

A replay never reaches the hook. So the manager of those graphs, which is private, is wrapped: to
count a replay's calls, to offer the moment between two steps, and to record again what is outdated.
"""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, Protocol
from weakref import WeakKeyDictionary

import torch

from convtune.client.pytorch.hook.python_table import in_backward
from convtune.client.startup.convtune_imports import after_import

TESTED_TORCH = ("2.11", "2.13")
_MODULE = "torch._inductor.cudagraph_trees"
# Recording again takes several steps' time, so winners are gathered for it.
_RECORD_AGAIN_S = 60.0


class GraphListener(Protocol):
    def between_replays(self) -> None: ...

    def tallying(self) -> AbstractContextManager[Callable[[], None]]: ...


class InductorGraphs:
    """One for the process, since the wrapping stays."""

    def __init__(self) -> None:
        self.listener: GraphListener | None = None
        self._revision = 0
        self._revisions: WeakKeyDictionary[Any, int] = WeakKeyDictionary()
        """Of each thread's manager, when it began to warm its graphs up."""
        self._counters: WeakKeyDictionary[Any, Callable[[], None] | None] = WeakKeyDictionary()
        self._running: set[int] = set()
        self.is_tested = ".".join(torch.__version__.split(".")[:2]) in TESTED_TORCH
        if self.is_tested:
            after_import(_MODULE, lambda module: self._wrap(module.CUDAGraphTreeManager))

    @property
    def is_running(self) -> bool:
        """This thread is warming a graph up or recording it, in the graphs' memory pool."""
        return threading.get_ident() in self._running

    @property
    def are_in_use(self) -> bool:
        return bool(self._revisions)

    @property
    def are_out_of_reach(self) -> bool:
        """This thread has such graphs, on a PyTorch whose manager is not known."""
        threads_own = getattr(sys.modules.get(_MODULE), "local", None)
        return not self.is_tested and bool(getattr(threads_own, "tree_manager_containers", None))

    def outdate(self) -> None:
        """Each thread records its graphs again, from the start of its next step."""
        self._revision += 1

    def _wrap(self, kind: Any) -> None:
        warm_up, record, replay = kind.run_eager, kind.record_function, kind.execute_node

        def run_eager(manager: Any, inputs: Any, function: Any) -> Any:
            if not manager.warmed_up_functions:
                self._revisions[manager] = self._revision
            with self._inside():
                return warm_up(manager, inputs, function)

        def record_function(manager: Any, inputs: Any, function: Any) -> Any:
            if self._starts_afresh(manager):
                return run_eager(manager, inputs, function)
            tallying = self.listener.tallying() if self.listener else nullcontext()
            with self._inside(), tallying as count:
                outputs = record(manager, inputs, function)
            self._counters[manager.current_node] = count
            return outputs

        def execute_node(manager: Any, node: Any, inputs: Any) -> Any:
            if self.listener and _is_between_steps(manager):
                self.listener.between_replays()
            if self._starts_afresh(manager):
                return manager.run(inputs, node.wrapped_function.id)
            if count := self._counters.get(node):
                count()
            return replay(manager, node, inputs)

        for method in (run_eager, record_function, execute_node):
            setattr(kind, method.__name__, method)

    def _starts_afresh(self, manager: Any) -> bool:
        if (
            outdated := _is_between_steps(manager)
            and self._revisions.get(manager) != self._revision
        ):
            self._revisions[manager] = self._revision
            _drop_graphs(manager)
        return outdated

    @contextmanager
    def _inside(self) -> Iterator[None]:
        try:
            self._running.add(threading.get_ident())
            yield
        finally:
            self._running.discard(threading.get_ident())


def _is_between_steps(manager: Any) -> bool:
    """It has no current node once it has let go of the last step's tensors."""
    return manager.current_node is None and not in_backward()


def _drop_graphs(manager: Any) -> None:
    """The compiled code and the memory pool stay, so nothing is compiled again."""
    nodes = list(manager.get_roots())
    for node in nodes:
        nodes += [child for children in node.children.values() for child in children]
        node.remove_node_cached_tensors()
        node.graph = None
    manager.roots.clear()
    # Stock may run for the first time, and its search cannot be captured.
    manager.warmed_up_functions.clear()


inductor_graphs = InductorGraphs()


class RecordingSchedule:
    """When the graphs follow a session's winners, whose changes raise a revision."""

    def __init__(self) -> None:
        self._revision = 0
        self._due_s = {True: 0.0, False: 0.0}
        """Amid tuning and at its end, apart, so that the last winners seldom wait."""

    def follow(self, revision: int) -> None:
        if revision != self._revision:
            self._revision = revision
            inductor_graphs.outdate()

    def follow_if_due(self, revision: int, *, tuning: bool) -> bool:
        """Returns whether the graphs are still behind."""
        if revision == self._revision:
            return False
        if inductor_graphs.are_in_use:
            if time.monotonic() < self._due_s[tuning]:
                return True
            self._due_s[tuning] = time.monotonic() + _RECORD_AGAIN_S
        self.follow(revision)
        return False
