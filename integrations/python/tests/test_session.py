"""These need a daemon, which test/e2e/sdk_python_test.go starts for them."""

import asyncio
import os
import signal
import subprocess
from functools import partial

import grpc
import pytest
from glovebox_sdk import AsyncClient, Client, GloveboxError, v1


@pytest.fixture(scope="module")
def client():
    with Client() as client:
        yield client


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    top = tmp_path_factory.mktemp("project")
    (top / "app/build/deep").mkdir(parents=True)
    for name, text in {
        ".gitignore": "*.log\nbuild/\n",
        "app/a": "one\n",
        "app/x.log": "",
        "app/build/deep/k": "",
    }.items():
        (top / name).write_text(text)
    subprocess.run(["git", "init", "-q", top], check=True)
    return top


def create(client, project):
    return client.create_session(
        project / "app", include=["build/deep/k"], labels={"suite": "sdk"}, idempotency_key="k"
    )


@pytest.fixture(scope="module")
def session(client, project):
    with create(client, project) as session:
        yield session


def failure(call, *args, **options):
    with pytest.raises(GloveboxError) as caught:
        call(*args, **options)
    return caught.value


def test_the_patch_applies_at_the_top_and_a_repeated_create_keeps_the_work(client, project, session):
    assert session.left_out == {"x.log": "ignored by git", "build": "ignored by git"}
    assert session.run("test -f build/deep/k && echo two >a && touch new.log").exit.code == 0
    assert create(client, project).id == session.id
    diff = session.diff()
    assert ([file.path for file in diff.files], diff.summary.ignored_files) == (["a"], 1)
    subprocess.run(["git", "-C", project, "apply"], input=diff.patch, check=True)
    assert (project / "app/a").read_text() == "two\n"


def test_commands(session):
    result = session.run(r'printf "$A\377"; pwd >&2; exit 3', env={"A": "é"}, cwd="/tmp")
    assert (result.stdout, result.stdout_bytes, result.stderr) == ("é\ufffd", b"\xc3\xa9\xff", "/tmp\n")
    assert result.exit.code == 3
    assert session.run(["echo", "$HOME; *"]).stdout == "$HOME; *\n"
    data = os.urandom(1_200_000)  # more than the guest buffers
    assert session.run(["cat"], stdin=data).stdout_bytes == data
    assert session.run(["sleep", "600"], timeout=0.1).exit.timed_out
    assert failure(session.run, ["yes"], max_bytes=1000).reason == "TOO_LARGE"
    assert failure(session.run, ["no-such-program"]).errno == "ENOENT"


def exit_of(session, process_id):
    return list(session.attach(process_id))[-1].exit


def test_a_command_ends_with_its_reader(session):
    events = session.stream(["sleep", "6000"], stop_signal=15)
    process = next(events).process
    events.close()
    assert exit_of(session, process.id).signal == 15


def test_ctrl_c_ends_the_command(session):
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    events = session.stream(["sleep", "6000"])
    process = next(events).process
    with pytest.raises(KeyboardInterrupt):
        signal.setitimer(signal.ITIMER_REAL, 0.1)
        next(events)
    events.close()
    assert exit_of(session, process.id).signal == 9


def test_a_background_process(session):
    process = session.start("echo abcdef; exec sleep 6000", process_id="mine")
    for offset, rest in [(0, b"abcdef\n"), (3, b"def\n")]:
        assert next(event.output.data for event in session.attach("mine", offset=offset) if event.output.data) == rest
    session.signal(process.id, 2)
    assert exit_of(session, "mine").signal == 2


def test_files(session):
    data = os.urandom(600_000)
    assert session.write_file("/tmp/d/a b", data, mode=0o600).size == len(data)
    assert session.read_file("/tmp/d/a b") == data
    session.make_directory("/tmp/d/e")
    assert [(file.path, file.mode) for file in session.list_files("/tmp/d")][0] == ("/tmp/d/a b", 0o600)
    assert failure(session.read_file, "/tmp/d/a b", max_bytes=10).reason == "TOO_LARGE"
    session.remove_file("/tmp/d", recursive=True)
    assert failure(session.read_file, "/tmp/d/e").errno == "ENOENT"


def test_a_refusal_in_mid_upload_keeps_its_reason(client):
    for _ in range(100):
        error = failure(client.session("absent").write_file, "f", bytes(8 << 20))
        assert error.reason == "SESSION_NOT_FOUND", repr(error)


def test_a_stream_of_requests_counts_only_if_it_is_whole(client, session):
    def plain(divisor):
        yield v1.WriteFileRequest(session_id=session.id, path="/tmp/half", data=b"half")
        yield v1.WriteFileRequest(data=bytes(1 // divisor))

    async def asynchronous(divisor):
        for request in plain(divisor):
            yield request

    for requests in (plain, asynchronous):
        with pytest.raises(ZeroDivisionError):
            client.call(partial(requests, 0), v1.WriteFileResponse)
        assert failure(session.read_file, "/tmp/half").errno == "ENOENT"
    assert client.call(partial(asynchronous, 1), v1.WriteFileResponse).info.size == 5


def test_a_refusal_ends_a_stream_whose_source_waits(client):
    async def requests():
        yield v1.WriteFileRequest(session_id="absent", path="f")
        await asyncio.Event().wait()

    assert failure(client.call, requests, v1.WriteFileResponse).reason == "SESSION_NOT_FOUND"


def test_any_other_method(client, session):
    request = v1.StatFileRequest(session_id=session.id, path="/tmp")
    assert client.call(request, v1.StatFileResponse).info.type == v1.FILE_TYPE_DIRECTORY
    assert next(client.stream(v1.WatchSessionsRequest(), v1.WatchSessionsResponse)).session.id == session.id
    with pytest.raises(TypeError, match="GetSession takes GetSessionRequest"):
        client.call(request, v1.GetSessionResponse)


def test_streams_both_ways(client, session):
    script = "import socket as s; l = s.create_server(('', 9000)); print(); c = l.accept()[0]; c.send(c.recv(9) * 2)"
    server = session.start(["python3", "-ISu", "-c", script])
    next(event for event in session.attach(server.id) if event.output.data)
    requests = [v1.ForwardPortRequest(session_id=session.id, port=9000), v1.ForwardPortRequest(data=b"ab")]
    assert b"".join(reply.data for reply in client.stream(lambda: requests, v1.ForwardPortResponse)) == b"abab"


def test_links(session):
    made = session.create_link(8000)
    assert [link.id for link in session.list_links()] == [made.link.id]
    session.delete_link(made.link.id)
    assert session.list_links() == []


def test_follow_ups_and_interrupts(session):
    task = v1.Task(model="replay:test", replay="{version: 1, turns: [{bash: sleep 6000}, {say: again}]}")
    for event in session.follow(session.start_task("wait", task)):
        if event.agent.HasField("tool_started"):
            session.interrupt()
    assert event.agent.run_ended.reason == v1.RUN_END_REASON_INTERRUPTED
    assert list(session.follow(session.send_message("go on")))[-1].agent.run_ended.answer == "again"
    assert session.answer("no-such-question", allow=True) is False


def test_a_pause_and_a_named_snapshot(client, session):
    assert session.extend(900).expire_time.seconds > 0
    assert session.pause().state == v1.SESSION_STATE_PAUSED
    saved = session.snapshot("kept")
    assert session.list_snapshots() == client.list_snapshots(named=True) == [saved]
    client.delete_snapshot("kept")
    assert failure(client.create_session, from_snapshot="kept").reason == "SNAPSHOT_NOT_FOUND"
    assert session.resume().state == session.info().state == v1.SESSION_STATE_RUNNING
    assert [found.id for found in client.list_sessions(labels={"suite": "sdk"})] == [session.id]


def test_a_wrong_key():
    with Client(api_key="wrong") as client:
        error = failure(client.list_sessions)
    assert (error.code, error.reason) == (grpc.StatusCode.UNAUTHENTICATED, "BAD_KEY")


def test_a_cancelled_create_leaves_no_session():
    async def cancel_one():
        async with AsyncClient() as client:
            changes = client.stream(v1.WatchSessionsRequest(), v1.WatchSessionsResponse)
            while not (await anext(changes)).current:
                pass
            # No template has this size, so the VM must boot.
            creating = asyncio.create_task(client.create_session(spec=v1.SessionSpec(memory_bytes=200 << 20)))
            made = (await anext(changes)).session
            creating.cancel()
            with pytest.raises(asyncio.CancelledError):
                await creating
            return await client.session(made.id).info()

    assert asyncio.run(cancel_one()).state == v1.SESSION_STATE_ENDED
