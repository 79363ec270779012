"""What goes into the archive of a directory. These need git, and no daemon."""

import io
import os
import subprocess
import tarfile

import pytest
from glovebox_sdk._directory import pack


def git(directory, *args):
    words = ["git", "-C", directory, "-c", "user.name=A", "-c", "user.email=a@example.com", *args]
    return subprocess.run(words, check=True, capture_output=True, text=True).stdout


def write(directory, files):
    for name, text in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(text)


def repository(directory, files):
    write(directory, files)
    git(directory, "init", "-q")
    git(directory, "add", ".")
    git(directory, "commit", "-qm", "first")
    return directory


class Copy:
    def __init__(self, directory, to, include=(), exclude=()):
        archive = io.BytesIO()
        packed = pack(directory, include, exclude, archive)
        self.bytes, self.left_out, self.options, self.dir = archive.getvalue(), packed.left_out, packed.diff_options, to
        with tarfile.open(fileobj=io.BytesIO(self.bytes)) as tar:
            self.files = {entry.name for entry in tar if not entry.isdir() and ".git/" not in entry.name}
            tar.extraction_filter = lambda entry, _: entry
            tar.extractall(to)


@pytest.fixture
def copy(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("XDG_CONFIG_HOME", raising=False)
    return lambda directory, **patterns: Copy(directory, tmp_path / "copy", **patterns)


@pytest.fixture
def project(tmp_path):
    return repository(tmp_path / "project", {".gitignore": ".env\nbuild/\n*.log\n", "app/a": "a", "other/b": "b"})


def test_ignore_rules_and_patterns(copy, project, tmp_path):
    names = (".env", "x.log", "build/keep/k", "build/o", "build/y.log", "app/new", "app/mine", "logs/z.log")
    write(project, dict.fromkeys(names, "") | {".venv/.gitignore": "*\n", ".venv/lib": ""})
    write(tmp_path, {".config/git/ignore": "mine\n"})
    made = copy(project, include=["x.log", "build/keep/**", "other"], exclude=["./other/"])
    assert made.files == {".gitignore", "app/a", "app/new", "x.log", "build/keep/k"}
    assert (made.left_out[".env"], made.left_out["other"]) == ("ignored by git", "excluded")
    assert made.options.HasField("repository_prefix") and made.options.exclude == ["./other/"]
    assert {(b"", b"mine\n"), (b".venv", b"*\n")} <= {(rules.dir, rules.text) for rules in made.options.ignore_files}


def test_history_goes_in_without_credentials_and_runs_nothing(copy, project, tmp_path):
    url = "https://me:s3cret@example.com/r"
    write(project, {"app/a": "staged", ".git/FETCH_HEAD": url, ".git/hooks/pre-commit": "s3cret"})
    git(project, "add", "app")
    git(project, "update-ref", "-m", f"clone: from {url}", "refs/heads/topic", "HEAD")
    git(project, "remote", "add", "origin", url)
    git(project, "config", "http.extraheader", "s3cret")
    git(project, "config", "core.fsmonitor", f"touch {tmp_path}/ran")
    git(project, "init", "-q", "--bare", "mirror")
    git(project / "mirror", "remote", "add", "origin", url)
    made = copy(project)
    assert b"s3cret" not in made.bytes and not (tmp_path / "ran").exists()
    assert git(made.dir, "log", "--format=%H %D") == git(project, "log", "--format=%H %D")
    assert git(made.dir, "status", "--short", "--untracked-files=no") == "M  app/a\n"
    assert git(made.dir, "fsck") == ""


def test_links_are_not_followed_and_odd_files_are_kept_or_named(copy, tmp_path):
    odd = os.fsdecode(b"plain/\xff\n-a b")
    write(tmp_path, {"outside/key": "s3cret", odd: "x", "plain/.gitignore": "*"})
    (tmp_path / odd).chmod(0o4750)
    (tmp_path / "plain/file").symlink_to("../outside/key")
    (tmp_path / "plain/directory").symlink_to(tmp_path / "outside")
    os.mkfifo(tmp_path / "plain/pipe")
    made = copy(tmp_path / "plain")
    assert b"s3cret" not in made.bytes and os.readlink(made.dir / "file") == "../outside/key"
    assert (made.dir / odd.removeprefix("plain/")).stat().st_mode & 0o7777 == 0o750
    assert made.left_out == {"pipe": "not a file, directory or link"}
    assert not made.options.HasField("repository_prefix")


def test_a_subdirectory_has_one_commit_and_its_prefix(copy, project):
    write(project, {"app/.env": "", "app/a": "changed"})
    made = copy(project / "app")
    assert (made.files, made.options.repository_prefix) == ({"a"}, b"app/")
    assert [rules.text for rules in made.options.ignore_files][-1] == b".env\nbuild/\n*.log\n"
    write(made.dir, {"x.log": ""})
    assert git(made.dir, "status", "--short") == " M a\n"
    assert len(git(made.dir, "cat-file", "--batch-all-objects", "--batch-check").splitlines()) == 3


def test_a_worktree_and_its_submodule_stand_alone(copy, project, tmp_path):
    library, tree = repository(tmp_path / "library", {".gitignore": "token\n"}), tmp_path / "tree"
    git(project, "worktree", "add", "-q", "--detach", tree)
    git(tree, "-c", "protocol.file.allow=always", "submodule", "add", "-q", library, "lib")
    write(tree, {"lib/token": ""})
    made, heads = copy(tree), [git(directory, "log", "--format=%H") for directory in (project, library)]
    project.rename(tmp_path / "gone")
    assert made.left_out == {"lib/token": "ignored by git"}
    assert [git(directory, "log", "--format=%H") for directory in (made.dir, made.dir / "lib")] == heads


def test_a_repository_without_commits(copy, tmp_path):
    write(tmp_path, {"new/a": ""})
    git(tmp_path / "new", "init", "-q")
    assert git(copy(tmp_path / "new").dir, "status", "--short") == "?? a\n"


def test_history_can_be_excluded(copy, project):
    assert not (copy(project, exclude=[".git"]).dir / ".git").exists()


@pytest.mark.parametrize("by", ["file", "link", "inner links"])
def test_a_directory_cannot_name_another_repository(copy, project, tmp_path, by):
    download = tmp_path / "download"
    write(download, {".gitignore": ".env\n", ".env": ""})
    if by == "file":
        write(download, {".git": f"gitdir: {project}/.git\n"})
    elif by == "link":
        (download / ".git").symlink_to(project / ".git")
    else:
        write(download, {".git/HEAD": (project / ".git/HEAD").read_text()})
        for part in ("objects", "refs"):
            (download / ".git" / part).symlink_to(project / ".git" / part)
    made = copy(download)
    assert os.listdir(made.dir) == [".gitignore"] and ".git" in made.left_out
