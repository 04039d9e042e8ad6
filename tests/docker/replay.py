"""Following the Dockerfile without a Docker engine, with a folder in place of the file system."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path

from tests.docker.checkers import DOCKER, ROOT

_IMAGE_PATH = re.compile(r"(?<![\w/.])/(?=(?:src|opt|tmp|var)\b)")


def instructions():
    text = re.sub(r"(?m)^#.*\n|\\\n", "", (DOCKER / "Dockerfile").read_text())
    return [tuple(line.split(maxsplit=1)) for line in text.splitlines() if line]


@dataclass
class Image:
    root: Path
    env: dict = field(default_factory=dict)
    settings: dict = field(default_factory=dict)
    """The last stage's instructions that run nothing during a build."""

    def local(self, text):
        return _IMAGE_PATH.sub(f"{self.root}/", text)

    def command(self, keyword):
        text = self.settings[keyword]
        return json.loads(text[text.index("[") :])


def copy_context(target):
    """Copy what .dockerignore lets through."""
    rules = [line for line in (ROOT / ".dockerignore").read_text().splitlines() if line[0] != "#"]
    assert rules[0] == "*"
    ignore = shutil.ignore_patterns(*(rule[3:] for rule in rules if rule.startswith("**/")))
    for pattern in (rule[1:] for rule in rules if rule.startswith("!")):
        for source in ROOT.glob(pattern):
            _copy(source, target / source.relative_to(ROOT), ignore)


def build(folder, arguments, build_env):
    """Each stage starts empty at the same place, so absolute paths hold as they do in Docker."""
    copy_context(folder / "context")
    root, name = folder / "root", None
    # The base image's python3, which has none of this environment's packages.
    (folder / "bin").mkdir()
    (folder / "bin/python3").symlink_to(Path(sys.executable).resolve())
    path = f"{folder / 'bin'}:{os.defpath}"
    image = Image(root)
    for keyword, text in instructions():
        if keyword == "FROM":
            if name:
                root.rename(folder / name)
            name = text.partition(" AS ")[2]
            (root / "tmp").mkdir(parents=True)
            image, workdir, declared = Image(root, {"PATH": path}), root, {}
        elif keyword == "ARG":
            if name is not None and text in arguments:
                declared[text] = arguments[text]
        elif keyword == "WORKDIR":
            workdir = Path(image.local(text))
            workdir.mkdir(parents=True, exist_ok=True)
        elif keyword == "COPY":
            stage, source, target = re.fullmatch(r"(?:--from=(\w+) )?(\S+) (\S+)", text).groups()
            _copy(folder / (stage or "context") / source.lstrip("/"), Path(image.local(target)))
        elif keyword == "ENV":
            for pair in shlex.split(image.local(text).replace("$PATH", path)):
                image.env.update([pair.split("=", 1)])
        elif keyword == "RUN" and not text.startswith("useradd"):
            env = {**build_env, **declared, **image.env}
            subprocess.run(image.local(text), shell=True, cwd=workdir, env=env, check=True)
        else:
            # useradd lands here too: it would change this machine's users.
            image.settings[keyword] = text
    return image


def _copy(source, target, ignore=None):
    target.parent.mkdir(parents=True, exist_ok=True)
    if source.is_dir():
        shutil.copytree(source, target, symlinks=True, ignore=ignore, dirs_exist_ok=True)
    else:
        shutil.copy(source, target)
