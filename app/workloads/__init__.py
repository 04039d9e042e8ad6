"""Reading requests from a file."""

import json
from collections.abc import Mapping
from typing import Any

from convtune.app.json_file import read_objects
from convtune.app.tune_request import parse_order
from convtune.tuner.errors import InvalidInputError


def read_requests(data: bytes, defaults: Mapping[str, Any]) -> list[dict[str, Any]]:
    """The file's requests, each checked, with `defaults` for the fields that it leaves out.

    Raises InvalidInputError, whose field names the line.
    """
    requests = []
    for place, fields in read_objects(data):
        request = {**defaults, **fields}
        try:
            parse_order(json.dumps(request).encode())
        except InvalidInputError as error:
            raise InvalidInputError(f"{place}: {error.field}", error.cause) from None
        requests.append(request)
    if not requests:
        raise InvalidInputError("file", "holds no requests")
    return requests
