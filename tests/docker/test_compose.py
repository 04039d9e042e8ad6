import json
import os
from pathlib import Path

import pytest

from tests.docker.checkers import DOCKER, check
from tests.docker.replay import instructions

SECRETS = {"CONVTUNE_TOKEN": "token", "POSTGRES_PASSWORD": "p@ss/word"}


def config(variables):
    arguments = ["--file", DOCKER / "compose.yaml", "--env-file", os.devnull, "config"]
    env = {"PATH": os.environ["PATH"], "HOME": str(Path.home()), **variables}
    return check("docker-compose", *arguments, "--format", "json", env=env)


def test_compose_accepts_the_file_and_its_parts_agree():
    result = config({**SECRETS, "TRAINER_IMAGE": "trainer:1"})
    assert result.returncode == 0, result.stderr
    services = json.loads(result.stdout)["services"]
    tuner, database = services["convtune"], services["postgres"]
    build, user = tuner["build"], database["environment"]["POSTGRES_USER"]
    assert Path(build["context"], build["dockerfile"]).samefile(DOCKER / "Dockerfile")
    assert build["args"].keys() == {text for keyword, text in instructions() if keyword == "ARG"}
    assert build["args"]["TRAINER_IMAGE"] == "trainer:1"
    assert tuner["environment"]["CONVTUNE_DB"] == f"postgresql://{user}@postgres/{user}"
    assert tuner["environment"]["PGPASSWORD"] == database["environment"]["POSTGRES_PASSWORD"]
    assert [port["host_ip"] for port in tuner["ports"]] == ["127.0.0.1"]
    assert "ports" not in database


@pytest.mark.parametrize("missing", SECRETS)
def test_no_secret_has_a_default(missing):
    result = config({name: value for name, value in SECRETS.items() if name != missing})
    assert result.returncode != 0
    assert missing in result.stderr
