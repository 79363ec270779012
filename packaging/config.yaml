# Glovebox's settings, read from /etc/glovebox/config.yaml. A flag or a
# GLOVEBOX_* variable overrides them. Values shown are the defaults, except where
# a comment says otherwise. Check a change with `glovebox serve --check`, and
# restart the daemon to apply it: sessions keep running.
version: 1

#state_dir: /var/lib/glovebox/state
#assets_dir: /var/lib/glovebox/assets
#vmm: auto                 # for `serve`, auto means firecracker
#agent: /usr/bin/glovebox-agent   # default: beside glovebox
#kernel: /srv/vmlinux      # default: Debian's, from `glovebox setup`
#cgroup_parent: glovebox   # default: inside glovebox-vms.service while it runs, or else this
#pool_size: 2              # warm VMs for each recent machine shape
#full_snapshots: false     # true has Firecracker write all of memory each time, and track no changed pages
#boot_timeout: 2m
#shutdown_timeout: 30s     # how long requests in flight may take after SIGTERM

#log:
#  level: info             # debug adds a line for each API call
#  format: text            # or json

# The socket is root's alone, unless it has a group.
#socket:
#  group: glovebox         # default: none
#  tenant: default
#  scope: administer

# Ports are off by default. Beyond loopback each needs TLS: its own tls_cert and
# tls_key, or else the API's.
#api:
#  listen: 0.0.0.0:7070
#  tls_cert: /etc/glovebox/tls/cert.pem
#  tls_key: /etc/glovebox/tls/key.pem
#http:                     # the same API as HTTP and JSON, and the web console
#  listen: 127.0.0.1:7074
#ingress:                  # links to sessions' ports
#  listen: 127.0.0.1:7075
#  domain: localhost       # links are PORT-ID.DOMAIN
#mcp:
#  listen: 127.0.0.1:7071
#e2b:
#  listen: 127.0.0.1:7073
#  public_traffic: false   # true opens the ports of a sandbox that does not say, as E2B does
#metrics:
#  listen: 127.0.0.1:7072

# What a new session gets where its request is silent.
#defaults:
#  image: base
#  vcpus: 1
#  memory: 512MiB
#  disk: 4GiB
#  lifetime: 1h
#  idle_timeout: 0         # none
#  approval_timeout: 5m    # how long an "ask" waits for a person; 0 denies at once

# All sessions together. A session past these is refused.
#limits:
#  vcpus: 256              # default: 16 for each host CPU
#  memory: 56GiB           # default: nine tenths of the host's
#  disk: 1TiB              # default: the size of the storage, or else of the state directory's file system
#  min_free_disk: 256MiB
#  disk_bytes_per_second: 512MiB   # for each guest
#  disk_ops_per_second: 20000      # for each guest
#  session_age: 30d        # ends a session this long after its creation; default: none

#retention:
#  journals: 7d            # after a session's end
#  templates: 7d           # after a template's last use
#  paused: 30d             # ends a session that has been paused this long; default: none

# For each session.
#gateway:
#  connections: 1024
#  connections_per_second: 1000
#  bytes_per_second: 1GiB
#  bytes_sent: 16GiB
#  names: 16384
#  proxy: http://proxy.example.com:3128   # default: HTTPS_PROXY and HTTP_PROXY; "direct" is none
#  no_proxy: .corp.example.com            # default: NO_PROXY
#  proxy_by_name: false    # true gives the proxy names, not checked addresses

# OpenTelemetry traces of agents' runs, over OTLP/HTTP.
#tracing:
#  endpoint: http://127.0.0.1:4318
#  content: false          # true adds what the model and its tools said

# US dollars for a million tokens. These figures are examples, and no model's.
#prices:
#  anthropic:NAME: {input: 2, output: 10, cache_read: 0.2, cache_write: 2.5}

# One of a fleet. docs/fleet.md has the rest: without a role, this is one host.
#fleet:
#  role: host              # or api; default: none
#  name: host-1            # default: the host name
#  listen: :7076           # for the other members, over mutual TLS
#  advertise: 10.0.0.5:7076   # default: the address of listen, or else the host name
#  keys_dir: /etc/glovebox/fleet
#  database: postgres://glovebox@db.example.com/glovebox   # default: GLOVEBOX_DATABASE_URL, which overrides it
#  database_connections: 4 # for reads, and again for writes; default: 4 for a host, 8 for a replica
#  objects: https://s3.example.com/BUCKET/PREFIX
#  objects_region: us-east-1
#  lease: 30s              # a host that cannot renew it stops its sessions
#  takeover: 3m            # they go on elsewhere this long after its last renewal; default: six leases
#  upload_every: 10m       # for a running session; 0 is never
#  keep_objects: 1h        # after nothing refers to them
#  cache: 100GiB           # of what a host could fetch again; default: a quarter of limits.disk
#  needs_holder: false     # true keeps a new host cordoned until its holder pod is there
