"""Compose projects on disk, for the tests that need no VM."""

import io
import tarfile

from inspect_glovebox._plan import load

METADATA = {"db tag": 17, "price": "$5 {}", "empty": "", "odd": '\x7f\x85\U0001f600: "\n'}

TANGLED = {
    "compose.yaml": """
include:
  - path: [db/compose.yaml, db/more.yaml]
x-shared: &shared
  restart: no
  ports: [2222:22, 53:53/udp]
services:
  helper:
    labels: {odd: $SAMPLE_METADATA_ODD}
    <<: *shared
    extends: {file: common/base.yaml, service: tool}
    command: [new]
    environment: {B: over, ON: on, T: true, N: 1.0}
    cap_add: [SYS_PTRACE]
    volumes: ["./data:/a:ro", /anonymous]
  default:
    image: app:${TAG}
    command: echo $$HOME ${SAMPLE_METADATA_PRICE} ${UNSET:-${TAG}x} [${SAMPLE_METADATA_EMPTY-no}] ${TAG:+yes}
    env_file: [app.env, {path: absent.env, required: false}]
    environment: [FROM_FILE=over, TAG]
    depends_on: [db]
    secrets: [key]
    configs: [{source: motd, target: /etc/motd, mode: 0440}]
  debug: {image: never, profiles: [debug]}
secrets:
  key: {file: key.txt}
configs:
  motd: {content: "tag ${TAG}"}
""",
    ".env": "TAG=1.2\n",
    "app.env": "# note\nFROM_FILE=under\nexport A=1 # note\nB=\"${A} two\\n\"\nC='${A}'\nD=$TAG\n",
    "key.txt": "hush",
    "data/file": "x",
    "common/base.yaml": """
services:
  root: {image: tool, cap_add: [NET_ADMIN], labels: [a=b]}
  tool: {extends: root, command: [old, words], environment: [A=1, B=2], volumes: ["./one:/a", "./two:/b"]}
""",
    "common/two": "2",
    "db/compose.yaml": """
services:
  db: {image: "db:${SAMPLE_METADATA_DB_TAG}-${FLAVOR}-${TAG}", volumes: ["store:/var/db", "./init.sql:/init.sql"]}
volumes:
  store:
""",
    "db/more.yaml": "services: {db: {mem_limit: 1g}}",
    "db/.env": "FLAVOR=slim\nTAG=loses\n",
    "db/init.sql": "select 1",
}


def write(directory, files):
    for name, text in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(text if isinstance(text, bytes) else text.encode())


def plan_of(directory, files, metadata=None):
    """Loads the first of the files."""
    write(directory, files)
    return load(str(directory / next(iter(files))), metadata or {})


def sent(project, vcpus=2):
    """What the VM gets: each file's bytes, and each link's target."""
    out = io.BytesIO()
    project.pack(out, {name: str(service.source) for name, service in project.services.items()}, vcpus, {})
    out.seek(0)
    with tarfile.open(fileobj=out) as tar:
        return {m.name: m.linkname or tar.extractfile(m).read() for m in tar if not m.isdir()}
