"""Reading requests from a file, whose format is told from its content."""

from collections.abc import Iterable, Mapping
from typing import Any

from convtune.app.workloads.cudnn.log import is_cudnn_log, read_cudnn_log
from convtune.app.workloads.encoding import to_text, wide_to_utf8
from convtune.app.workloads.entry import Entry
from convtune.app.workloads.json_requests import is_json, read_json
from convtune.app.workloads.table.reader import read_table
from convtune.tuner.errors import InvalidInputError


def read_requests(data: bytes, defaults: Mapping[str, Any]) -> list[dict[str, Any]]:
    """The file's requests, each checked, with `defaults` for the fields that it leaves out.

    Raises InvalidInputError, whose field names the line. Whatever is left out of the file's
    content is logged as a warning.
    """
    requests = [entry.checked(defaults) for entry in _entries(wide_to_utf8(data), defaults)]
    if not requests:
        raise InvalidInputError("file", "holds no requests")
    return requests


def _entries(data: bytes, defaults: Mapping[str, Any]) -> Iterable[Entry]:
    if is_cudnn_log(data):
        return read_cudnn_log(data)
    text = to_text(data)
    return read_json(text) if is_json(text) else read_table(text, defaults)
