"""What Inspect's self-check leaves out, in containers."""

import os
import pty
import shlex
import subprocess

import anyio
import pytest
from inspect_ai.util import (
    SandboxTimeoutError,
    SandboxUnavailableError,
    SandboxUserUnsupportedError,
    override_sandbox_output_limit,
)
from inspect_glovebox import GloveboxConfig


async def sh(box, script, **options):
    return await box.exec(["sh", "-c", script], **options)


async def test_each_running_service_is_a_sandbox(services):
    assert list(services) == ["default", "root", "bare"]
    assert len({box.session_id for box in services.values()}) == 1
    script = "echo $(whoami) $PWD $FROM_COMPOSE $(cat /run/secrets/token)"
    assert (await sh(services["default"], script)).stdout == "user /home/user\n"
    assert (await sh(services["root"], script)).stdout == "root /root $here hush\n"


async def test_a_command_that_cannot_start_is_a_result(services):
    box = services["root"]
    missing, nowhere = await box.exec(["no-such-program"]), await box.exec(["true"], cwd="no/such", timeout=120)
    assert (missing.returncode, missing.stdout, nowhere.returncode) == (127, "", 126)
    assert "no-such-program" in missing.stderr and "no/such" in nowhere.stderr
    imitation = await sh(box, "echo permission denied; exit 126")
    assert (imitation.returncode, imitation.stdout) == (126, "permission denied\n")
    for call in (
        box.exec(["true"], user="nemo"),
        box.read_file("f", user="nemo"),
        box.write_file("f", "", user="0:no"),
    ):
        with pytest.raises(SandboxUserUnsupportedError):
            await call


async def test_input_output_and_their_limits(services):
    box, text = services["root"], "0123456789" * 150_000
    assert (await box.exec(["cat"], input=text)).stdout == text
    assert (await box.exec(["head", "-c1"], input=text)).stdout == "0"
    with override_sandbox_output_limit(12):
        result = await sh(box, "seq 50000; echo err >&2; exit 3")
    assert (result.stdout, result.stderr, result.returncode) == ("49999\n50000\n", "err\n", 3)


async def test_a_timeout_kills_what_the_command_started_and_no_more(services):
    box = services["root"]
    await sh(box, "sleep 6001 >/dev/null 2>&1 &")
    with pytest.raises(SandboxTimeoutError) as caught:
        await sh(box, "trap '' TERM; (sleep 6002 &); setsid sleep 6003 & echo so far; sleep 6004", timeout=10)
    assert (caught.value.reason, caught.value.truncated_output) == ("command", "so far\n")
    assert (await sh(box, "ps | grep -o 'sleep 600[0-9]'")).stdout == "sleep 6001\n"


async def test_cancelling_kills_the_command(services):
    box = services["root"]
    await box.exec(["mkfifo", "began"])
    async with anyio.create_task_group() as group:
        group.start_soon(sh, box, "sleep 7000 & echo $! > began; wait")
        pid = (await box.exec(["cat", "began"])).stdout.strip()
        group.cancel_scope.cancel()
    assert (await sh(box, f"while kill -0 {pid}; do sleep 0.1; done", timeout=120)).success


async def test_files_need_no_program_in_the_container(services):
    box = services["bare"]
    await box.write_file("a b/-é", b"\0\xff")
    assert await box.read_file("/a b/-é", text=False) == b"\0\xff"
    with pytest.raises(PermissionError):
        await box.write_file("a b/-é", "", user="7:7")


async def test_a_path_stays_in_its_container(services):
    box = services["root"]
    assert (await sh(box, "ln -s /etc/debian_version link; mkfifo pipe; mknod device c 1 5")).success
    for path in ("link", "/../../etc/debian_version"):  # the VM has that file
        with pytest.raises(FileNotFoundError):
            await box.read_file(path)
    for path in ("pipe", "device"):
        with pytest.raises(OSError, match="Not a regular file"):
            await box.read_file(path)


async def test_the_connection_command_works(services):
    words = shlex.split((await services["default"].connection(user="root")).command)
    ours, theirs = pty.openpty()
    # Glovebox reads keys only from its controlling terminal.
    with subprocess.Popen(["setsid", "--ctty", "--wait", *words], stdin=theirs, stdout=theirs, stderr=theirs) as shell:
        os.close(theirs)
        seen = b""
        while b"# " not in seen:
            seen += os.read(ours, 4096)
        os.write(ours, b"whoami > /tmp/who; exit 7\n")
        assert shell.wait() == 7
    os.close(ours)
    assert await services["default"].read_file("/tmp/who") == "root\n"


async def test_a_container_that_has_stopped(services):
    box = services["bare"]
    subprocess.run(
        ["glovebox", "session", "exec", box.session_id, "--", "docker", "kill", "inspect-bare-1"], check=True
    )
    for call in (box.exec(["/sleep", "0"]), box.read_file("/sleep")):
        with pytest.raises(SandboxUnavailableError, match="service bare"):
            await call


async def test_a_service_that_fails_shows_its_log(started, tmp_path):
    (tmp_path / "compose.yaml").write_text("""
services:
  default: {image: shell, command: sleep 86400, network_mode: none}
  db: {image: shell, command: "sh -c 'sleep 3; echo no room; exit 3'", network_mode: none,
       healthcheck: {test: "false", start_period: 1h}}
""")
    with pytest.raises(SandboxUnavailableError, match="(?s)db ended with status 3.*no room"):
        async with started(GloveboxConfig(compose=str(tmp_path / "compose.yaml"))):
            pass


async def test_one_service_runs_in_the_vm_itself(started, tmp_path):
    (tmp_path / "compose.yaml").write_text("""
services:
  only:
    image: ${SAMPLE_METADATA_IMAGE}
    entrypoint: [sh, -c]
    command: ["sleep 2; echo $$WORD > /tmp/ready; sleep 86400"]
    environment: [WORD=$SAMPLE_METADATA_WORD]
    healthcheck: {test: test -s /tmp/ready}
    shm_size: 8m
""")
    async with started(str(tmp_path / "compose.yaml"), {"image": "shell", "word": "$x"}) as box:
        result = await sh(box, "cat /tmp/ready; whoami; grep -o 'size=8192k' /proc/mounts; ls /run/docker.sock")
        assert result.stdout == "$x\nroot\nsize=8192k\n"


@pytest.mark.parametrize("image", ["shell", "bare"])
async def test_an_images_command_may_end_at_once_or_be_missing(started, tmp_path, image):
    (tmp_path / "compose.yaml").write_text(f"services: {{default: {{image: {image}}}}}")
    async with started(str(tmp_path / "compose.yaml")) as box:
        await box.write_file("here", "x")
        assert await box.read_file("/workspace/here") == "x"


async def test_an_image_that_cannot_be_had(started, tmp_path):
    for more, says in [("x-local: true", "there is no image"), ("init: true", "cannot pull")]:
        (tmp_path / "compose.yaml").write_text(f"services: {{default: {{image: images.example.com/absent, {more}}}}}")
        with pytest.raises(SandboxUnavailableError, match=f"{says} images.example.com/absent"):
            async with started(str(tmp_path / "compose.yaml")):
                pass
