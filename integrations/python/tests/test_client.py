"""What needs no daemon."""

import asyncio
import pickle

import grpc
import pytest
from glovebox_sdk import AsyncClient, AsyncSession, Client, GloveboxError, Session, v1
from glovebox_sdk._address import parse_server
from glovebox_sdk._methods import method_of


def test_servers():
    assert parse_server("/run/a b.sock") == parse_server("unix:///run/a b.sock") == ("unix:/run/a%20b.sock", False)
    assert parse_server("[::1]:7070") == ("dns:///[::1]:7070", False)
    assert parse_server("https://localhost:7070/") == ("dns:///localhost:7070", True)
    assert parse_server("https://example.com") == parse_server("example.com:443") == ("dns:///example.com:443", True)
    for bad in ("http://example.com:80", "example.com", "ftp://example.com:21", "a:b", "https://example.com/path"):
        with pytest.raises(ValueError, match="GLOVEBOX_SERVER"):
            parse_server(bad)


@pytest.mark.parametrize(("blocking", "original"), [(Client, AsyncClient), (Session, AsyncSession)])
def test_each_async_method_has_a_blocking_one(blocking, original):
    assert {name for name in dir(blocking) if name[0] != "_"} == {name for name in dir(original) if name[0] != "_"}


def test_each_method_is_found_by_its_reply():
    files = [module.DESCRIPTOR for name, module in vars(v1).items() if name.endswith("_pb2")]
    methods = [method for file in files for service in file.services_by_name.values() for method in service.methods]
    assert len(methods) > 50
    assert [method_of(getattr(v1, method.output_type.name)) for method in methods] == methods


def test_no_daemon_is_an_error_also_inside_an_event_loop(tmp_path):
    async def in_a_loop():
        with Client(str(tmp_path / "absent.sock"), reconnect_timeout=1e9) as client:
            client.list_sessions()

    with pytest.raises(GloveboxError, match="absent.sock: start `glovebox serve`") as caught:
        asyncio.run(in_a_loop())
    copy = pickle.loads(pickle.dumps(caught.value))
    assert (copy.code, copy.reason, str(copy)) == (grpc.StatusCode.UNAVAILABLE, "", str(caught.value))


def test_the_wait_for_a_daemon_ends(tmp_path):
    client = Client(str(tmp_path / "absent.sock"), wait_for_daemon=True, reconnect_timeout=0.1)
    with client, pytest.raises(GloveboxError, match="glovebox serve"):
        client.list_sessions()
    with pytest.raises(GloveboxError, match="closed"):
        client.list_sessions()


def test_bad_arguments_fail_before_any_call(tmp_path):
    client = Client(str(tmp_path / "absent.sock"))
    for call, error, says in [
        (lambda: client.create_session(tmp_path / "nowhere"), FileNotFoundError, "nowhere"),
        (lambda: client.create_session(__file__), NotADirectoryError, "test_client.py"),
        (lambda: client.create_session(""), ValueError, "empty"),
        (lambda: client.create_session(exclude=["x"]), ValueError, "directory"),
        (lambda: client.create_session(tmp_path, exclude="*.log"), TypeError, "list of patterns"),
        (lambda: client.create_session(tmp_path, include=["../x"]), ValueError, "inside the directory"),
        (lambda: client.session("s").run("true", timeout=0), ValueError, "above zero"),
        (lambda: client.session("s").fork(0), ValueError, "copies"),
        (lambda: client.call(v1.GetSessionRequest(), v1.Session), TypeError, "no method"),
        (lambda: client.call(v1.ReadFileRequest(), v1.ReadFileResponse), TypeError, "use `stream`"),
        (lambda: Client("./s", api_key="two words"), ValueError, "GLOVEBOX_API_KEY"),
    ]:
        with pytest.raises(error, match=says):
            call()
