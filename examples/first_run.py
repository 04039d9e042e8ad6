"""Start the service, tune layers.jsonl through it over HTTP, and keep serving: `make run`.

Arguments go to `convtune serve`.
"""

import os
import signal
import subprocess
import sys
from pathlib import Path

CONVTUNE = [sys.executable, "-m", "convtune.app.cli"]
LAYERS = Path(__file__).with_name("layers.jsonl")


def tune_and_serve(server: subprocess.Popen[str]) -> int:
    greeting = server.stdout.readline() if server.stdout else ""
    if not greeting:
        return server.wait()  # It has said why on standard error.
    url = greeting.split()[-1]
    tuned = subprocess.run([*CONVTUNE, "tune", LAYERS], env={**os.environ, "CONVTUNE_URL": url})
    if tuned.returncode:
        return tuned.returncode
    print(f"\nServing on {url}, with the API's manual at {url}/docs. Ctrl-C stops it.", flush=True)
    return server.wait()


def main() -> int:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    # The service's log would break up the progress bar.
    environ = {"CONVTUNE_LOG_LEVEL": "warning", **os.environ}
    command = [*CONVTUNE, "serve", *sys.argv[1:]]
    with subprocess.Popen(command, env=environ, stdout=subprocess.PIPE, text=True) as server:
        try:
            return tune_and_serve(server)
        except KeyboardInterrupt:
            return 0
        finally:
            server.terminate()


if __name__ == "__main__":
    sys.exit(main())
