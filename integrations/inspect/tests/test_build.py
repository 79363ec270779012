"""What a build is made from, with no VM."""

import os

import pytest
from projects import plan_of, write

FILES = {"Dockerfile": "FROM x\nCOPY . .\n", "a.md": "", "src/a.md": "", "src/b.py": "", "src/deep/c.py": ""}


def build_of(directory, files):
    return plan_of(directory, files).project.services["default"].source


@pytest.mark.parametrize(
    ("rules", "kept"),
    [
        ("*.md", "src/a.md src/b.py src/deep/c.py"),
        ("**/*.md", "src/b.py src/deep/c.py"),
        ("\ufeff# note\r\n /src/ \r\n", "a.md"),
        ("src\n!src/deep/c.py", "a.md src/deep/c.py"),
        ("*\n!**/*.py\nsrc/deep", "src/b.py"),
        ("./src/[^b].??\nsrc/*/", "a.md"),
    ],
)
def test_dockerignore(tmp_path, rules, kept):
    entries = build_of(tmp_path, FILES | {".dockerignore": rules}).entries()
    assert [entry.name for entry in entries if entry.name.endswith((".md", ".py"))] == kept.split()


def test_a_dockerfiles_own_rules_replace_the_contexts(tmp_path):
    build = build_of(tmp_path, FILES | {".dockerignore": "a.md", "Dockerfile.dockerignore": "src\nDockerfile*"})
    assert [entry.name for entry in build.entries()] == ["a.md"]


def test_the_hash_follows_what_the_image_is_made_of(tmp_path):
    files = FILES | {".dockerignore": "ignored"}
    first = build_of(tmp_path / "one", files).content_hash(["parent"])
    build = build_of(tmp_path / "two", files)
    os.utime(tmp_path / "two/a.md", (1, 1))
    write(tmp_path / "two", {"ignored": "", "__pycache__/t.pyc": "", "logs/2026-01-02T03-04-05+00-00_t_x.eval": ""})
    assert build.content_hash(["parent"]) == first

    seen = {first, build.content_hash(["another"])}
    for change in (
        lambda: (tmp_path / "two/a.md").write_text("x"),
        lambda: (tmp_path / "two/a.md").chmod(0o755),
        lambda: (tmp_path / "two/a.md").rename(tmp_path / "two/b.md"),
        lambda: write(tmp_path / "two", {"logs/app.json": ""}),
    ):
        change()
        seen.add(build.content_hash(["parent"]))
    for keys in ("", "args: [A=1]", "args: [A=2]", "target: a"):
        compose = {"compose.yaml": f"services: {{default: {{build: {{context: one, {keys}}}}}}}"}
        seen.add(build_of(tmp_path, compose).content_hash(["parent"]))
    assert len(seen) == 9


def test_parents(tmp_path):
    text = (
        "ARG V\nFROM --platform=linux/amd64 a:1 as One\nFROM one\nFROM b:$V\nFROM scratch\nfrom c\nRUN x \\\nFROM d\n"
    )
    assert build_of(tmp_path, {"Dockerfile": text}).parents() == ["a:1", "c"]


def test_a_service_may_run_what_another_builds(tmp_path):
    text = """
services:
  default: {image: app}
  maker: {image: app, build: {secrets: [{source: key, target: id}], network: none}}
secrets:
  key: {file: a.md}
"""
    build = build_of(tmp_path, {"compose.yaml": text} | FILES | {"a.md": "hush"})
    assert (build.context, build.secrets, build.offline) == (tmp_path, (("id", b"hush"),), True)
    assert "hush" not in repr(build)
