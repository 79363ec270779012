import json

import pytest
from inspect_ai.util import SandboxEnvironmentSpec
from inspect_glovebox import BuildConfig, GloveboxConfig
from inspect_glovebox._plan import load


def load_text(tmp_path, name, text, encoding="utf-8"):
    (tmp_path / name).write_bytes(text.encode(encoding))
    return load(str(tmp_path / name), {})


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_as_people_save_it(tmp_path, encoding):
    text = "version: 1\r\nimage: py\r\nmemory: 1.5GiB\r\nenv: {N: 7}\r\npolicy: {network: {allow: [example.com]}}\r\n"
    spec = load_text(tmp_path, "glovebox.yaml", text, encoding).config.spec({})
    assert (spec.image, spec.user, spec.memory_bytes, spec.env["N"]) == ("py", "", 1536 << 20, "7")
    assert json.loads(spec.policy) == {"version": 1, "network": {"allow": ["example.com"]}}


def test_an_empty_file_takes_the_defaults(tmp_path):
    spec = load_text(tmp_path, "glovebox.yaml", "# nothing\n").config.spec({})
    assert (spec.user, spec.writable_root, spec.policy, spec.HasField("lifetime")) == ("root", True, "", False)


def test_compose(tmp_path):
    text = """
services:
  default: {image: "python:3.13", init: true, command: tail -f /dev/null, working_dir: /app, x-local: true,
            environment: [A=b=c], cpus: 1.5, mem_limit: 0.5gb, network_mode: none}
"""
    plan = load_text(tmp_path, "compose.yaml", text)
    assert plan.project.services["default"].source == "python:3.13"
    assert plan.single.command == ["tail", "-f", "/dev/null"]
    assert plan.config == GloveboxConfig(working_dir="/app", env={"A": "b=c"}, vcpus=2, memory=512 << 20, policy={})
    assert json.loads(plan.config.spec({}).policy) == {"version": 1}


def test_a_glovebox_yaml_sizes_a_compose_file(tmp_path, monkeypatch):
    (tmp_path / "defaults.yaml").write_text(
        "{memory: 1G, disk: 9G, build: {policy: {network: {allow: [example.com]}}}}"
    )
    monkeypatch.setenv("GLOVEBOX_INSPECT_DEFAULTS", str(tmp_path / "defaults.yaml"))
    alone = load_text(tmp_path, "other.yaml", "services: {a: {image: x, mem_limit: 3g, cpus: 3}}").config
    assert (alone.memory, alone.vcpus, alone.policy) == (1 << 30, 3, None)
    assert json.loads(alone.build.policy_text())["network"] == {"allow": ["example.com"]}
    both = load_text(tmp_path, "glovebox.yaml", "{compose: other.yaml, memory: 2G}").config
    assert (both.memory, both.vcpus, both.disk) == (2 << 30, 3, 9 << 30)
    (tmp_path / "defaults.yaml").write_text("image: x")
    with pytest.raises(ValueError, match="GLOVEBOX_INSPECT_DEFAULTS=.*not image"):
        load(None, {})


def test_a_policy_opens_a_dockerfiles_network_but_not_one_that_is_shut(tmp_path):
    policy = "policy: {network: {allow: [example.com]}}"
    assert load_text(tmp_path, "Dockerfile", "FROM x").config.policy == {}
    assert load_text(tmp_path, "glovebox.yaml", f"dockerfile: Dockerfile\n{policy}").config.policy["network"]
    load_text(tmp_path, "compose.yaml", "services: {a: {image: x, network_mode: none}}")
    assert load_text(tmp_path, "glovebox.yaml", f"compose: compose.yaml\n{policy}").config.policy == {}


@pytest.mark.parametrize(
    ("name", "text", "says"),
    [
        ("glovebox.yaml", "imag: x", "imag: Extra"),
        ("glovebox.yaml", "version: 2", "version"),
        ("glovebox.yaml", "memory: lots", "512M"),
        ("glovebox.yaml", "memory: 512", "memory"),
        ("glovebox.yaml", "- a", "the file"),
        ("glovebox.yaml", "a: [", "line 1"),
        pytest.param("glovebox.yaml", "[" * 1000, "recursion", id="deep"),
        pytest.param("glovebox.yaml", "#" * (2 << 20), "over 1 MiB", id="long"),
        ("glovebox.yaml", "{compose: compose.yaml, image: x}", "compose, image do not go together"),
        ("glovebox.yaml", "image: a\nimage: b", "line 2 gives image a second time"),
        ("compose.yaml", "services: {a: {build: .}}", "Dockerfile is missing"),
        ("compose.yaml", "services: {a: {image: x}, b: {image: y}}", "2 services"),
        ("compose.yaml", "services: {a: {image: '${X}'}}", "variables"),
        ("compose.yaml", "services: {a: {image: x, environment: [TOKEN]}}", "TOKEN"),
    ],
)
def test_refusals_name_the_file_and_the_cause(tmp_path, name, text, says):
    with pytest.raises(ValueError, match=f"(?s){name}: .*{says}"):
        load_text(tmp_path, name, text)


def test_a_config_survives_a_log():
    for config in (
        GloveboxConfig(env={"A": "b"}, memory=1 << 30, command=("x",), policy={}),
        GloveboxConfig(compose="compose.yaml", build=BuildConfig(policy={})),
    ):
        spec = SandboxEnvironmentSpec("glovebox", config)
        assert {SandboxEnvironmentSpec.model_validate_json(spec.model_dump_json())} == {spec}
