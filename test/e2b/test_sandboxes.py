from datetime import UTC, datetime, timedelta

import pytest
from e2b import (
    ALL_TRAFFIC,
    AuthenticationException,
    Sandbox,
    SandboxException,
    SandboxNotFoundException,
    SandboxQuery,
    SandboxState,
    TimeoutException,
)
from e2b.exceptions import SandboxNotRunningException

BOOT_ID = "/proc/sys/kernel/random/boot_id"


def ids(query: SandboxQuery, **options) -> list[str]:
    pages, found = Sandbox.list(query=query, **options), []
    while pages.has_next:
        found += [s.sandbox_id for s in pages.next_items()]
    return found


def left(sandbox: Sandbox) -> float:
    return (sandbox.get_info().end_at - datetime.now(UTC)).total_seconds()


def reachable(sandbox: Sandbox) -> list[str]:
    """Of the world's two servers, of which the default policy allows the first."""
    script = "for h in one two; do curl -sf http://$h.example.com/; done; true"
    return sandbox.commands.run(script).stdout.split()


def test_info_and_list(sandbox: Sandbox) -> None:
    info = sandbox.get_info()
    assert (info.template_id, info.state) == ("base", SandboxState.RUNNING)
    assert info.metadata == {"suite": "python", "odd key": "a&b=c/é %41+"}
    assert ids(SandboxQuery(metadata=info.metadata)) == [sandbox.sandbox_id]
    later = info.started_at + timedelta(seconds=1)
    for other in [
        {"state": [SandboxState.PAUSED]},
        {"template": "other"},
        {"started_after": later},
    ]:
        assert ids(SandboxQuery(metadata=info.metadata, **other)) == []
    assert sandbox.get_host(80) == f"80-{sandbox.sandbox_id}.boxes.example.com"


def test_default_policy(sandbox: Sandbox) -> None:
    assert reachable(sandbox) == ["one.example.com"]


def test_a_sandboxs_life() -> None:
    options = {
        "timeout": 900,
        "metadata": {"suite": "python life"},
        "network": {"allow_out": ["two.example.com"], "deny_out": [ALL_TRAFFIC]},
        "idempotency_key": "python-life",
    }
    mine = SandboxQuery(metadata=options["metadata"])
    box = Sandbox.create("base", **options)
    assert Sandbox.create("base", **options).sandbox_id == box.sandbox_id

    assert box.get_info().network == options["network"]
    assert reachable(box) == ["two.example.com"]
    with pytest.raises(SandboxException, match="approve scope"):
        box.update_network({"allow_out": ["*"]})
    box.update_network({"allow_internet_access": False})
    assert reachable(box) == []

    box.connect(timeout=10)
    assert left(box) > 10
    box.set_timeout(2000)
    assert left(box) > 900

    waiting = box.commands.run("cat", background=True, stdin=True, timeout=0)
    assert box.pause(strict=True)
    assert not box.pause()
    assert not box.is_running()
    with pytest.raises(SandboxNotRunningException, match="paused"):
        box.files.exists("/")
    assert box.get_info().state == SandboxState.PAUSED
    box = Sandbox.connect(box.sandbox_id, timeout=800)
    assert 300 < left(box) <= 800

    (child,) = box.fork(timeout=700)
    assert 300 < left(child) <= 700
    assert [p.pid for p in child.commands.list()] == [waiting.pid]
    child.files.write("only-here", "x")
    assert not box.files.exists("only-here")
    assert ids(mine, limit=1) == [child.sandbox_id, box.sandbox_id]
    assert ids(mine, limit=1, order="asc") == [box.sandbox_id, child.sandbox_id]

    waiting.send_stdin("through a pause and a fork")
    waiting.close_stdin()
    assert waiting.wait().stdout == "through a pause and a fork"

    orphan = child.commands.connect(waiting.pid, timeout=0)
    assert child.kill()
    with pytest.raises(TimeoutException, match="was killed"):
        orphan.wait()
    assert not child.kill()
    assert not child.is_running()
    with pytest.raises(SandboxNotFoundException):
        child.connect()
    with pytest.raises(SandboxNotRunningException):
        child.commands.run("true")
    assert box.kill()
    assert ids(mine) == []


def test_pause_at_the_timeout_and_resume_on_use(eventually) -> None:
    lifecycle = {"on_timeout": "pause", "auto_resume": True}
    with Sandbox.create(timeout=600, lifecycle=lifecycle) as box:
        assert box.get_info().lifecycle == lifecycle | {"paused_retention": None}
        boot = box.files.read(BOOT_ID)
        box.set_timeout(0)
        eventually(lambda: box.get_info().state == SandboxState.PAUSED)
        assert box.files.read(BOOT_ID) == boot
        assert box.get_info().state == SandboxState.RUNNING

        box.files.write("/var/kept", "on disk", user="root")
        box.pause(mode="filesystem")
        assert not box.is_running()
        box.connect(request_timeout=240)
        assert box.files.read(BOOT_ID) != boot
        assert box.files.read("/var/kept") == "on disk"


@pytest.mark.parametrize(
    ("named", "options"),
    [
        ("192.0.2.0/24", {"network": {"allow_out": ["192.0.2.0/24"]}}),
        ("denyOut", {"network": {"deny_out": ["192.0.2.1"]}}),
        ("rules", {"network": {"rules": {"one.example.com": [{}]}}}),
        ("egressProxy", {"network": {"egress_proxy": {"address": "example.com:1"}}}),
        ("dnsServers", {"network": {"dns_servers": ["192.0.2.1"]}}),
        ("exposeLocalhostPorts", {"network": {"allow_public_traffic": True, "expose_localhost_ports": False}}),
        ("maskRequestHost", {"network": {"mask_request_host": "example.com"}}),
        ("httpsPorts", {"network": {"https_ports": [8443]}}),
        ("pausedRetention", {"lifecycle": {"paused_retention": 3600}}),
        ("mcp", {"mcp": {"any": {}}}),
        ("iam", {"iam": {"tokens": {"t": {"audience": "a", "token_type": "b"}}}}),
        ("volumeMounts", {"volume_mounts": {"/data": "volume"}}),
    ],
)
def test_options_are_refused_by_name(named: str, options: dict) -> None:
    with pytest.raises(SandboxException, match=f"{named}.* is not supported"):
        Sandbox.create(**options)


def test_calls_are_refused_by_name(sandbox: Sandbox) -> None:
    for named, call in {
        "file system alone": lambda: sandbox.create_snapshot(mode="filesystem"),
        "paused-retention": lambda: sandbox.set_paused_retention(3600),
        "cpuCount": lambda: sandbox.connect(on_resume={"cpu_count": 2}),
    }.items():
        with pytest.raises(SandboxException, match=f"{named}.* is not supported"):
            call()


def test_bad_requests() -> None:
    with pytest.raises(SandboxException, match="404.*absent-image"):
        Sandbox.create("absent-image")
    with pytest.raises(SandboxException, match="99 vCPUs"):
        Sandbox.create(cpu_count=99)
    with pytest.raises(SandboxException, match="memory of 3.0 MiB"):
        Sandbox.create(memory_mb=3)
    with pytest.raises(AuthenticationException):
        Sandbox.create(api_key="e2b_" + "0" * 40)
