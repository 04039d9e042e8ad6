"""Exit with 0 if convtune answers on the given port of this container."""

import http.client
import sys


def fault(port: int) -> str | None:
    # Unlike urllib, this takes no notice of a proxy in the environment.
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=5)
    try:
        connection.request("GET", "/healthz")
        status = connection.getresponse().status
    except (OSError, http.client.HTTPException) as error:
        return f"no answer on port {port}: {error}"
    return None if status == http.HTTPStatus.OK else f"/healthz answered {status}"


if __name__ == "__main__":
    sys.exit(fault(int(sys.argv[1])))
