"""Reading compose files, with no VM."""

import json
import os
import runpy

import pytest
from inspect_ai.util import ComposeConfig
from inspect_glovebox._compose.variables import NeedsSample, Variables
from inspect_glovebox._container import Frames
from inspect_glovebox._launch import command_line, sized
from inspect_glovebox._output import Output
from inspect_glovebox._plan import load
from inspect_glovebox._sdk.v1 import Image
from projects import METADATA, TANGLED, plan_of, sent, write


def one(keys):
    return {"compose.yaml": f"services: {{default: {{image: x, {keys}}}}}"}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_many_files_become_one(tmp_path, encoding):
    as_saved = {n: t.replace("\n", "\r\n").encode(encoding) for n, t in TANGLED.items() if n.endswith(("yaml", "env"))}
    files = sent(plan_of(tmp_path, TANGLED | as_saved, METADATA).project)
    text = files.pop("compose.json").decode()
    assert str(tmp_path) not in text
    assert files == {
        "task/common/two": b"2",
        "task/data/file": b"x",
        "task/db/init.sql": b"select 1",
        "task/key.txt": b"hush",
    }
    services = json.loads(text)["services"]
    assert list(services) == ["default", "helper", "db"]
    default, helper, db = services.values()
    assert default["command"] == "echo $$HOME $$5 {} 1.2x [] yes"
    assert default["environment"] == {
        "FROM_FILE": "over",
        "A": "1",
        "B": "1 two\n",
        "C": "$${A}",
        "D": "1.2",
        "TAG": "1.2",
    }
    assert (helper["command"], helper["cap_add"]) == (["new"], ["NET_ADMIN", "SYS_PTRACE"])
    assert (helper["restart"], helper["ports"][0]) == ("no", "2222:22")
    assert helper["environment"] == {"A": "1", "B": "over", "ON": "on", "T": "true", "N": "1"}
    assert [v.get("source") for v in helper["volumes"]] == [
        "/tmp/inspect/task/data",
        "/tmp/inspect/task/common/two",
        None,
    ]
    assert (db["image"], db["mem_limit"]) == ("db:17-slim-1.2", "1g")


@pytest.mark.parametrize(
    ("text", "filled"),
    [
        ("$A/${A}b $$A $ $1 {}", "a/ab $A $ $1 {}"),
        ("${E:-x} [${E-x}] ${U-x} ${A:-$U}", "x [] x a"),
        ("[${E:+x}] ${E+x} [${U+$U}] ${A:?no}", "[] x [] a"),
        ('${U:-${E:-{"k": "$A"}}}!', '{"k": "a"}!'),
        ("$D [$SAMPLE_METADATA_ABSENT]", "${A} []"),
    ],
)
def test_variables(text, filled):
    assert Variables({"A": "a", "E": "", "D": "${A}"}.get, True).fill(text) == filled


def test_no_variable_comes_from_the_host(tmp_path, monkeypatch):
    monkeypatch.setenv("TOKEN", "host's")
    monkeypatch.setenv("SAMPLE_METADATA_X", "host's")
    plan = plan_of(tmp_path, one("environment: ['A=${TOKEN:-}', B=$SAMPLE_METADATA_X, SAMPLE_METADATA_X]"))
    assert plan.config.env == {"A": "", "B": ""}
    with pytest.raises(NeedsSample):
        load(str(tmp_path / "compose.yaml"), None)


def test_a_dot_env_that_is_not_needed_is_not_read(tmp_path):
    assert plan_of(tmp_path, one("user: me") | {".env": "LOGS=${HOME}/logs\nnot a line"}).config.user == "me"


def doubling(lines):
    return "A0=xxxxxxxx\n" + "".join(f"A{n + 1}=${{A{n}}}${{A{n}}}\n" for n in range(lines))


ALIASES = "x-0: &0 {a: b}\n" + "".join(f"x-{n + 1}: &{n + 1} {{<<: [*{n}, *{n}]}}\n" for n in range(25))


@pytest.mark.parametrize(
    ("files", "says"),
    [
        (
            one("volumes: ['/var/run/docker.sock:/s']"),
            "services.default: volumes: /var/run/docker.sock is a path on the",
        ),
        (one("volumes: [{type: bind, source: '~/.ssh', target: /s}]"), "~/.ssh is a path on the host"),
        (one("volumes: ['../outside:/s']"), "../outside is outside the task's directory"),
        (one("volumes: ['./link:/s']"), "link is outside"),
        (one("volumes: ['./link/../outside:/s']"), "is outside"),
        (one("volumes: [{type: bind, source: absent, target: /s}]"), "absent is missing"),
        (one("env_file: link/file"), "env_file: link/file is outside"),
        (one("env_file: pipe"), "pipe is not a regular file"),
        (one("env_file: e") | {"e": "TOKEN"}, "e: the host's variables .* TOKEN"),
        (one("env_file: e") | {"e": "A=1\nB='open"}, "e: line 2"),
        (one("env_file: e") | {"e": b"A=\xe9"}, "e: it is not UTF-8"),
        (one("extends: {file: link/file, service: a}"), "extends: link/file is outside"),
        (one("extends: default"), "loop"),
        (one("extends: absent"), "no service absent"),
        (one("build: link"), "build: link is outside"),
        (one("build: {dockerfile: ../outside/file}"), "outside/file is outside"),
        (one("build: 'https://example.com/a.git'"), "is remote"),
        (one("build: {ssh: [default], additional_contexts: [a=/]}"), "additional_contexts, ssh"),
        (one("label_file: /etc/passwd"), "label_file"),
        (one("deploy: {resources: {reservations: {devices: [{capabilities: [gpu]}]}}}"), "GPU"),
        (one("platform: linux/arm64"), "not linux/arm64"),
        (one("mem_limit: lots"), "mem_limit: write a size"),
        (one("cpus: many"), "cpus: write a number"),
        (one("healthcheck: {test: [curl]}"), "healthcheck: its test"),
        (one("healthcheck: {interval: 5}"), "healthcheck: write a time"),
        (one("command: '${A:?say which}'"), "A has no value: say which"),
        (one("command: '${A:-x'"), "closing brace"),
        (one("command: '${1}'"), "starts no variable"),
        (one("command: '" + "${A:-" * 100 + "'"), "nest over 64"),
        (one("command: $A1") | {".env": doubling(40)}, "over 16 MiB"),
        ({"compose.yaml": "services: {a: {image: $SAMPLE_METADATA_X}}"}, "image: it is empty"),
        ({"compose.yaml": "services: {default: {image: x}, b: {init: true}}"}, "give b an image"),
        ({"compose.yaml": "services: [a]"}, "services: give a mapping"),
        ({"compose.yaml": "service: {}"}, "no key service"),
        ({"compose.yaml": ALIASES}, "over 100,000 values"),
        ({"compose.yaml": "services: &a {a: *a}"}, "64 levels"),
        ({"compose.yaml": "include: [compose.yaml]"}, "loop"),
        ({"compose.yaml": "include: [link/file]"}, "include: link/file is outside"),
        ({"compose.yaml": "include: [{path: compose.yaml, project_directory: ..}]"}, r"\.\. is outside"),
        (
            {"compose.yaml": "{include: [b], services: {a: {image: x}}}", "b": "services: {a: {image: y}}"},
            "a is defined twice",
        ),
        ({"compose.yaml": "secrets: {a: {file: /etc/passwd}}"}, "secrets.a: /etc/passwd is outside"),
        ({"compose.yaml": "configs: {a: {environment: HOME}}"}, "configs.a: the host's variables"),
        (
            {"compose.yaml": "{services: {a: {image: x}}, volumes: {v: {driver_opts: {o: bind, device: /srv}}}}"},
            "volumes.v: /srv is a path on the host",
        ),
    ],
)
def test_refusals(tmp_path, files, says):
    write(tmp_path, {"outside/file": "A=1", "task/Dockerfile": "FROM x"})
    (tmp_path / "task/link").symlink_to("../outside")
    os.mkfifo(tmp_path / "task/pipe")
    with pytest.raises(ValueError, match=f"compose.yaml: .*{says}"):
        plan_of(tmp_path / "task", files)


@pytest.mark.parametrize("name", [".env", "Dockerfile", ".dockerignore"])
def test_a_file_that_is_found_by_name_may_not_lead_outside(tmp_path, name):
    write(tmp_path, {"outside": "A=1", "task/Dockerfile": "FROM x"})
    (tmp_path / "task" / name).unlink(missing_ok=True)
    (tmp_path / "task" / name).symlink_to("../outside")
    with pytest.raises(ValueError, match=f"{name} is outside"):
        plan_of(tmp_path / "task", one("build: ., user: '${A:-me}'"))


def test_a_link_in_a_mounted_directory_goes_as_a_link(tmp_path):
    write(tmp_path, {"outside": "secret", "task/data/file": "x"})
    (tmp_path / "task/data/link").symlink_to("../../outside")
    files = sent(plan_of(tmp_path / "task", one("volumes: ['./data:/a', './data/file:/b']")).project)
    assert (files["task/data/link"], files["task/data/file"], len(files)) == ("../../outside", b"x", 3)


def test_the_tasks_directory_is_where_the_task_is_defined(tmp_path):
    files = {"samples/1/compose.yaml": "include: [../../shared.yaml]", "shared.yaml": "services: {a: {image: x}}"}
    with pytest.raises(ValueError, match="outside the task's directory .*samples/1"):
        plan_of(tmp_path, files)
    write(tmp_path, {"task.py": "from inspect_ai import Task, task\n@task\ndef defined_here(): return Task()"})
    runpy.run_path(str(tmp_path / "task.py"))
    assert list(plan_of(tmp_path, files).project.services) == ["a"]


def test_a_compose_object_names_no_file_but_its_builds(tmp_path, monkeypatch):
    write(tmp_path, {"app/Dockerfile": "FROM x", "secret": "A=1"})
    monkeypatch.chdir(tmp_path)
    services = {"a": {"build": str(tmp_path / "app")}, "b": {"image": "y", "x-default": True}}
    project = load(ComposeConfig.model_validate({"services": services}), {}).project
    assert (list(project.services), project.services["a"].source.dockerfile) == (["b", "a"], "FROM x")
    with pytest.raises(ValueError, match="secret is outside"):
        load(ComposeConfig.model_validate({"services": {"a": {"image": "y", "env_file": "secret"}}}), {})


@pytest.mark.parametrize(
    ("keys", "needs_docker"),
    [
        ("build: ., entrypoint: [], healthcheck: {test: 'true'}, shm_size: 1g, restart: no, privileged: true", False),
        ("deploy: {resources: {limits: {memory: 1G}}}, security_opt: [seccomp=unconfined]", False),
        ("cap_drop: [ALL]", True),
        ("security_opt: [no-new-privileges]", True),
        ("deploy: {resources: {limits: {pids: 9}}}", True),
        ("volumes: ['.:/a']", True),
        ("network_mode: host", True),
        ("extra_hosts: ['example.com:127.0.0.1']", True),
        ("restart: always", True),
        ("comand: x", True),
    ],
)
def test_what_a_plain_vm_cannot_honour_goes_to_compose(tmp_path, keys, needs_docker):
    assert (plan_of(tmp_path, one(keys) | {"Dockerfile": "FROM x"}).single is None) == needs_docker


@pytest.mark.parametrize(
    ("keys", "argv"),
    [
        ("init: true", ["start", "serve"]),
        ("command: a 'b c'", ["start", "a", "b c"]),
        ("entrypoint: other", ["other"]),
        ("entrypoint: [], command: [a]", ["a"]),
        ("entrypoint: [''], command: [a]", ["a"]),
    ],
)
def test_the_command_line_is_dockers(tmp_path, keys, argv):
    assert command_line(plan_of(tmp_path, one(keys)).single, Image(entrypoint=["start"], cmd=["serve"])) == argv


def test_the_vm_fits_its_services(tmp_path):
    text = """
services:
  default: {image: x, mem_limit: 2g, cpus: 0.5}
  b: {image: x, deploy: {resources: {limits: {cpus: '3', memory: 100M}}}}
  c: {image: x}
"""
    plan = plan_of(tmp_path, {"compose.yaml": text})
    config = sized(plan.config, plan.project, dict.fromkeys(plan.project.services, Image(size_bytes=1 << 30)))
    assert (config.vcpus, config.memory >> 30, config.disk >> 30) == (4, 4, 12)
    smaller = json.loads(sent(plan.project, vcpus=1)["compose.json"])["services"]
    assert (smaller["default"]["cpus"], smaller["b"]["deploy"]["resources"]["limits"]) == (0.5, {"memory": "100M"})


def test_dockers_frames_may_be_cut_anywhere():
    stream = b"\1\0\0\0\0\0\0\3out\2\0\0\0\0\0\0\0\2\0\0\0\0\0\0\3err\1\0\0\0\0\0\0\1!"
    for size in range(1, len(stream) + 1):
        frames = Frames(output := Output())
        for at in range(0, len(stream), size):
            frames.add(stream[at : at + size])
        assert (output.stdout.text(), output.stderr.text()) == ("out!", "err")
