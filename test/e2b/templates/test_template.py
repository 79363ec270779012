"""A template from its build to its removal. test/e2e/e2b_test.go runs this in each address mode."""

from pathlib import Path
from uuid import uuid4

import httpx
from e2b import Sandbox, Template, wait_for_url

ODD = 'it\'s "odd" \\ # ${HOME}'


def test_template(tmp_path: Path) -> None:
    (tmp_path / "site/deep").mkdir(parents=True)
    (tmp_path / "site/deep/page").write_text("copied")
    (tmp_path / "a $b's.txt").write_text("odd")
    template = (
        Template(file_context_path=tmp_path)
        .from_base_image()
        .set_envs({"ODD": ODD})
        .set_workdir("/home/user/my app")
        .copy("site", "www")
        .copy("*.txt", "/etc/texts", user="root", mode=0o600)
        .run_cmd(f"whoami >who\necho {uuid4()} built")  # a step from the cache prints nothing
        .run_cmd("whoami >/etc/who", user="root")
        .set_start_cmd("echo $$ >pid; exec python3 -m http.server -d www 8000", wait_for_url("http://localhost:8000"))
    )
    log: list[str] = []
    built = Template.build(template, "python-app", memory_mb=384, on_build_logs=lambda entry: log.append(entry.message))
    assert any(line.endswith(" built") for line in log), log

    with Sandbox.create(built.template_id, network={"allow_public_traffic": True}, request_timeout=240) as sandbox:
        assert httpx.get(f"https://{sandbox.get_host(8000)}/deep/page", timeout=240).text == "copied"
        seen = sandbox.commands.run(
            'cat who /etc/who; echo "$ODD"; stat -c "%U %a %n" www /etc/texts/*; kill -0 $(cat pid)'
        ).stdout
        assert seen == f"user\nroot\n{ODD.replace('${HOME}', '')}\nuser 755 www\nroot 600 /etc/texts/a $b's.txt\n"
        assert sandbox.get_info().memory_mb == 384
        snapshot = sandbox.create_snapshot()
    with Sandbox.create(snapshot.snapshot_id, request_timeout=240) as copy:
        assert copy.commands.run("curl -s localhost:8000/deep/page").stdout == "copied"
    assert [s.snapshot_id for s in Sandbox.list_snapshots().next_items()] == [snapshot.snapshot_id]
    assert Sandbox.delete_snapshot(snapshot.snapshot_id)
    assert Template.delete("python-app")
    assert not Template.exists("python-app")
