"""Real Compose reads a task's files, and the one file that we make of them, as the same project."""

import json
import os
import subprocess

from inspect_glovebox._compose.project import GUEST_DIR
from projects import METADATA, TANGLED, plan_of, sent


def read_by_compose(file, env):
    command = [os.environ["COMPOSE_PROGRAM"], "--project-name=p", f"--file={file}", "config", "--format=json"]
    result = subprocess.run(command, env=env, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout


def test_the_same_project(tmp_path):
    project = plan_of(tmp_path, TANGLED, METADATA).project
    (tmp_path / "ours.json").write_bytes(sent(project)["compose.json"])
    ours = read_by_compose(tmp_path / "ours.json", {}).replace(f"{GUEST_DIR}/task", str(tmp_path))
    env = {f"SAMPLE_METADATA_{key.upper().replace(' ', '_')}": str(value) for key, value in METADATA.items()}
    theirs = json.loads(read_by_compose(tmp_path / "compose.yaml", env))
    del theirs["x-shared"]
    assert json.loads(ours) == theirs
