"""Requests from the log that cuDNN 9 writes.

A log runs to hundreds of megabytes of repeats, so it is searched, never split into lines, and each
distinct call is parsed once.
"""

import logging
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from convtune.app.workloads.entry import Entry
from convtune.app.workloads.found_layers import FoundLayers, UnreadableError
from convtune.app.workloads.reader import ShapeFile
from convtune.app.workloads.readers.cudnn_log.calls import RUNNING_CALLS, read_call
from convtune.app.workloads.readers.cudnn_log.convolution import Graph
from convtune.app.workloads.readers.cudnn_log.graph_json import read_graph

_log = logging.getLogger(__name__)

_HEADING = re.compile(r"! CuDNN \(v\d+[ \d]*\) function \w+\(\) called:")
_RUNNING_CALL = re.compile(rf"\) function ({'|'.join(RUNNING_CALLS)})\(\) called:")
_END_OF_CALL = re.compile(r"! (?:Time: |CuDNN \()")
_GRAPH_LINE = re.compile(r'\{"cudnnVersion": ?\d+, ?"schemaVersion"[^\n]*')
# Only descriptors make a problem. Addresses, and whatever precedes "i!", differ between repeats.
_DESCRIPTOR_LINE = re.compile(r"i![ \t]+(?!streamId|status)\w+: type=[^\n]*")


class _LogEntry(NamedTuple):
    offset: int
    function: str | None
    """None for the JSON of a graph."""
    text: str

    def graph(self) -> Graph:
        return read_call(self.function, self.text) if self.function else read_graph(self.text)


def recognises(file: ShapeFile) -> bool:
    return bool(_HEADING.search(file.text) or _GRAPH_LINE.search(file.text))


def read(file: ShapeFile) -> Iterator[Entry]:
    """One entry per problem, with the passes that were run."""
    log = file.text
    built = _layers_of(log, _built_graphs(log))
    ran = _layers_of(log, _running_calls(log))
    if ran is None and built and built.passes():
        _log.warning("the log records no run, so every graph that it builds is taken")
    elif ran and built and (idle := built.passes() - ran.passes()):
        _log.warning("passes left out because they were built but never run: %d", len(idle))
    return (ran or built or FoundLayers()).entries(
        "is a cuDNN log with no convolution; record it with CUDNN_LOGLEVEL_DBG=3"
    )


def _running_calls(log: str) -> Iterator[_LogEntry]:
    for call in _RUNNING_CALL.finditer(log):
        end = _END_OF_CALL.search(log, call.end())
        stop = end.start() if end else len(log)
        lines = _DESCRIPTOR_LINE.findall(log, call.end(), stop)
        # A call's status, or its error, is logged under a second heading.
        if lines:
            yield _LogEntry(call.start(), call[1], "\n".join(lines))


def _built_graphs(log: str) -> Iterator[_LogEntry]:
    for graph in _GRAPH_LINE.finditer(log):
        yield _LogEntry(graph.start(), None, graph[0])


def _layers_of(log: str, records: Iterable[_LogEntry]) -> FoundLayers | None:
    """None if there is no record."""
    found = FoundLayers()
    seen: set[tuple[str | None, str]] = set()
    line, counted = 1, 0
    for record in records:
        if (identity := (record.function, record.text)) not in seen:
            seen.add(identity)
            line += log.count("\n", counted, record.offset)
            counted = record.offset
            for remark in _add(found, f"line {line}", record):
                found.remark(f"line {line}", remark)
    return found if seen else None


def _add(found: FoundLayers, place: str, record: _LogEntry) -> Iterator[str]:
    """Yields a remark on whatever it leaves out."""
    try:
        graph = record.graph()
    except UnreadableError as error:
        yield f"left out a call to {record.function}: {error}"
        return
    except (LookupError, TypeError, ValueError, RecursionError):
        yield f"left out the graph of {place}, which is cut short or in an unknown form"
        return
    others = ", ".join(dict.fromkeys(graph.others))
    if not graph.convolutions:
        yield f"left out a graph of {others or 'nothing'}, which holds no convolution"
    for convolution in graph.convolutions:
        name = f"{list(convolution.x.shape)} * {list(convolution.w.shape)}"
        try:
            fields = convolution.fields()
        except UnreadableError as error:
            yield f"left out {name}: {error}"
        except (LookupError, TypeError, ValueError):
            yield f"left out {name}: its sizes, strides and padding do not fit together"
        else:
            if not found.add(place, fields, convolution.direction):
                continue
            if others:
                yield f"{name} is fused with {others}; it is tuned alone"
            if convolution.mode != "CUDNN_CROSS_CORRELATION":
                yield f"{name} flips its filter; it is tuned without the flip"
