"""Reaches into a container from the VM, as root. It needs no program in the container.

    container.py wait
    container.py exec  CONTAINER USER CWD SECONDS ARGUMENT...
    container.py read  CONTAINER USER PATH
    container.py write CONTAINER USER PATH

Standard output has the file, or the command's two streams in Docker's frames. Standard error has only
the outcome, as one JSON object. It starts once for each call, so it imports little.
"""

import errno
import json
import os
import signal
import socket
import stat
import sys
import threading
import time
from typing import Any

ENV_PREFIX = "CONTAINER_ENV_"
"""Marks the variables that are the command's."""

CHUNK = 256 << 10
MAX_ACCOUNTS_BYTES = 16 << 20
POLL_SECONDS = 0.1


class Failure(Exception):
    """Its arguments are the outcome's key and a message."""


def send(method: str, path: str, body: object = None, headers: str = "") -> tuple[socket.socket, Any]:
    """Makes a request to Docker, and reads the reply as far as its body."""
    data = b"" if body is None else json.dumps(body).encode()
    head = f"{method} /v1.41{path} HTTP/1.0\r\nContent-Type: application/json\r\nContent-Length: {len(data)}\r\n"
    connection = socket.socket(socket.AF_UNIX)
    try:
        connection.connect("/run/docker.sock")
    except OSError as error:
        raise Failure("unavailable", f"Docker is not running in the VM: {error}") from None
    connection.sendall(f"{head}{headers}\r\n".encode() + data)
    reply = connection.makefile("rb", CHUNK)
    status = int(reply.readline().split()[1])
    while reply.readline().strip():
        pass
    if status >= 400:
        raise Failure("unavailable", reply.read().decode(errors="replace").strip())
    return connection, reply


def ask(method: str, path: str, body: object = None) -> Any:
    connection, reply = send(method, path, body)
    with connection, reply:
        return json.load(reply)


def write_all(fd: int, data: bytes) -> None:
    while data:
        data = data[os.write(fd, data) :]


def wait() -> dict[str, Any]:
    """Describes the containers, once none is restarting or has yet to be found healthy or unhealthy."""
    while True:
        found = []
        for listed in ask("GET", "/containers/json?all=1"):
            container = ask("GET", f"/containers/{listed['Id']}/json")
            state, config = container["State"], container["Config"]
            labels = config["Labels"]
            if labels.get("com.docker.compose.container-number") == "1":
                found.append(
                    {
                        "id": container["Id"],
                        "service": labels["com.docker.compose.service"],
                        "status": state["Status"],
                        "code": state["ExitCode"],
                        "health": state.get("Health", {}).get("Status", ""),
                        "restarts": container["RestartCount"],
                        "working_dir": config["WorkingDir"] or "/",
                    }
                )
        if not any(
            (c["status"] == "running" and c["health"] == "starting") or c["status"] == "restarting"
            for c in found
            if c["restarts"] < 10
        ):
            return {"containers": found}
        time.sleep(0.5)


def kill_tree(leader: int) -> None:
    """Kills a session and its descendants. Each is stopped first, so that none is orphaned out of sight."""
    found: set[int] = set()
    while True:
        more = set()
        for pid in {int(name) for name in os.listdir("/proc") if name.isdigit()} - found:
            try:
                with open(f"/proc/{pid}/stat", "rb") as file:
                    _, parent, _, session = file.read().rpartition(b")")[2].split()[:4]
                if int(session) == leader or int(parent) in found:
                    os.kill(pid, signal.SIGSTOP)
                    more.add(pid)
            except (OSError, ValueError):  # it has ended
                continue
        if not more:
            break
        found |= more
    for pid in found:
        try:
            os.kill(pid, signal.SIGKILL)
        except ProcessLookupError:
            continue


def run(container: str, user: str, cwd: str, seconds: str, *argv: str) -> dict[str, Any]:
    """SIGTERM kills the command, as its timeout does."""
    events = {signal.SIGTERM, signal.SIGUSR1}
    signal.pthread_sigmask(signal.SIG_BLOCK, events)
    env = [f"{name.removeprefix(ENV_PREFIX)}={os.environ[name]}" for name in os.environ if name.startswith(ENV_PREFIX)]
    streams = {"AttachStdin": True, "AttachStdout": True, "AttachStderr": True}
    request = {"Cmd": argv, "User": user, "WorkingDir": cwd, "Env": env} | streams
    path = "/exec/" + ask("POST", f"/containers/{container}/exec", request)["Id"]
    connection, output = send("POST", path + "/start", {}, "Connection: Upgrade\r\nUpgrade: tcp\r\n")

    def feed() -> None:
        try:
            while data := os.read(0, CHUNK):
                connection.sendall(data)
            connection.shutdown(socket.SHUT_WR)
        except OSError:  # the command has ended
            return

    def relay() -> None:
        try:
            while data := output.read1(CHUNK):
                write_all(1, data)
        except ConnectionResetError:  # it left some input unread
            return
        finally:
            os.kill(os.getpid(), signal.SIGUSR1)

    def state_once(*known: str) -> Any:
        while True:
            state = ask("GET", path + "/json")
            if state["ExitCode"] is not None or any(state[key] for key in known):
                return state
            time.sleep(POLL_SECONDS)

    threading.Thread(target=feed, daemon=True).start()
    relaying = threading.Thread(target=relay, daemon=True)
    relaying.start()
    if seconds:
        state_once("Pid")  # Docker's own time does not count
    event = signal.sigtimedwait(events, float(seconds)) if seconds else signal.sigwaitinfo(events)
    if event is None or event.si_signo == signal.SIGTERM:
        state = state_once("Pid")
        if state["ExitCode"] is None:
            kill_tree(state["Pid"])
            relaying.join(5)
            return {"timed_out": True}
    relaying.join()
    state = state_once()
    if state["ExitCode"] > 128 or not state["Pid"]:
        running(container)
    return {"code": state["ExitCode"], "started": bool(state["Pid"])}


def running(container: str) -> Any:
    description = ask("GET", f"/containers/{container}/json")
    if description["State"]["Status"] != "running":
        raise Failure("unavailable", f"its container has stopped, with status {description['State']['ExitCode']}")
    return description


def open_regular(path: str, flags: int) -> int:
    """Opens no device, which the container's cgroup would have forbidden, and waits on no pipe."""

    def check(mode: int) -> None:
        if stat.S_ISDIR(mode):
            raise OSError(errno.EISDIR, "Is a directory")
        if not stat.S_ISREG(mode):
            raise OSError(errno.EINVAL, "Not a regular file")

    if os.path.exists(path):
        check(os.stat(path).st_mode)
    fd = os.open(path, flags | os.O_NONBLOCK | os.O_NOCTTY, 0o644)
    check(os.fstat(fd).st_mode)
    return fd


def accounts(path: str) -> list[list[str]]:
    """The lines of /etc/passwd or /etc/group. The C library's lookup would load the container's code."""
    try:
        with open(open_regular(path, os.O_RDONLY), "rb") as file:
            lines = file.read(MAX_ACCOUNTS_BYTES).decode(errors="replace").splitlines()
    except OSError:
        return []
    return [fields for line in lines if len(fields := line.split(":")) >= 4 and fields[2].isdecimal()]


def become(user: str) -> None:
    """Takes NAME or NAME:GROUP, each of which may be a number, as Docker does."""
    name, _, group = user.partition(":")
    name = name or "0"
    users, groups = accounts("/etc/passwd"), accounts("/etc/group")
    account = next((fields for fields in users if name in (fields[0], fields[2]) and fields[3].isdecimal()), None)
    uid = account[2] if account else name
    gid = (
        next((fields[2] for fields in groups if fields[0] == group), group) if group else account[3] if account else "0"
    )
    if not all(number.isdecimal() and int(number) < 1 << 31 for number in (uid, gid)):
        raise Failure("unknown_user", f"the container has no user {user!r}")
    os.setgroups([int(fields[2]) for fields in groups if account and not group and account[0] in fields[3].split(",")])
    os.setgid(int(gid))
    os.setuid(int(uid))


def enter(container: str, user: str) -> None:
    """From here on, paths and their links mean what they do in the container."""
    description = running(container)
    # An import would now run the container's files with the VM's rights.
    sys.meta_path.clear()
    os.chroot(f"/proc/{description['State']['Pid']}/root")
    os.chdir("/")
    os.umask(0o022)
    become(user or description["Config"]["User"])


def copy(source: int, target: int) -> dict[str, Any]:
    while data := os.read(source, CHUNK):
        write_all(target, data)
    return {}


def read(container: str, user: str, path: str) -> dict[str, Any]:
    enter(container, user)
    return copy(open_regular(path, os.O_RDONLY), 1)


def write(container: str, user: str, path: str) -> dict[str, Any]:
    enter(container, user)
    os.makedirs(os.path.dirname(path), exist_ok=True)
    return copy(0, open_regular(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC))


def main() -> None:
    operations: dict[str, Any] = {"wait": wait, "exec": run, "read": read, "write": write}
    try:
        outcome = operations[sys.argv[1]](*sys.argv[2:])
    except Failure as failure:
        outcome = {failure.args[0]: failure.args[1]}
    except OSError as error:
        outcome = {"errno": errno.errorcode.get(error.errno or 0, "EIO"), "message": error.strerror}
    write_all(2, json.dumps(outcome).encode())
    os._exit(0)  # a thread may still be reading


if __name__ == "__main__":
    main()
