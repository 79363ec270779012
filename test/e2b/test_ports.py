"""URLs, snapshots and metrics, with the SDK given only a domain."""

import datetime

import httpx
import pytest
from e2b import Sandbox, SandboxException, Template


def get(sandbox: Sandbox, port: int, token: str | None = None) -> httpx.Response:
    headers = {"E2B-Traffic-Access-Token": token} if token else {}
    return httpx.get(f"https://{sandbox.get_host(port)}/page", headers=headers, timeout=240)


def test_ports_and_snapshots(monkeypatch: pytest.MonkeyPatch, eventually) -> None:
    monkeypatch.delenv("E2B_API_URL")
    monkeypatch.delenv("E2B_SANDBOX_URL")
    monkeypatch.setenv("E2B_DOMAIN", "boxes.example.com")
    with Sandbox.create(request_timeout=240) as private:
        private.files.write("page", "served")
        assert httpx.get(private.download_url("page")).text == "served"
        private.commands.run("python3 -m http.server 8000", background=True, timeout=0)
        token = private.traffic_access_token
        eventually(lambda: get(private, 8000, token).text == "served")
        assert get(private, 8000).status_code == 403
        assert (
            httpx.get(f"https://{private.get_host(49983)}/health", headers={"X-Access-Token": token}).status_code == 401
        )

        snapshot = private.create_snapshot()
        assert [s.snapshot_id for s in private.list_snapshots().next_items()] == [snapshot.snapshot_id]
        private.pause()
        assert "paused" in get(private, 8000, token).text

    with Sandbox.create(snapshot.snapshot_id, network={"allow_public_traffic": True}, request_timeout=240) as public:
        assert get(public, 8000).text == "served"
        assert public.get_info().network["allow_public_traffic"]
        assert get(public, 49999).status_code == 403
    assert Sandbox.delete_snapshot(snapshot.snapshot_id)
    assert not Sandbox.delete_snapshot(snapshot.snapshot_id)
    with pytest.raises(SandboxException, match=snapshot.snapshot_id):
        Sandbox.create(snapshot.snapshot_id)


def test_metrics(sandbox: Sandbox) -> None:
    latest = sandbox.get_metrics()[-1]
    assert 0 < latest.cpu_used_pct <= 100
    assert 0 < latest.mem_used <= latest.mem_total == 512 << 20
    assert 0 < latest.disk_used < latest.disk_total
    assert sandbox.get_metrics(start=latest.timestamp + datetime.timedelta(days=1)) == []


def test_a_build_needs_the_administer_scope() -> None:
    assert Template.exists("base")
    assert not Template.exists("absent")
    with pytest.raises(Exception, match="administer scope"):
        Template.build(Template().from_base_image(), "refused")
