# See docs/fleet.md. The values that are empty here under image, database, objects and tls must be given.

image:
  # What `make image` built and pushed, with its tag.
  name: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

database:
  # A Secret whose key "url" is PostgreSQL's URL.
  secretName: ""

objects:
  # Such as https://s3.example.com/BUCKET/PREFIX.
  url: ""
  region: ""
  # A Secret with AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY. Without one, the pods use their own identity.
  secretName: ""

tls:
  # A kubernetes.io/tls Secret for the clients' ports. With links, it must cover *.DOMAIN too.
  secretName: ""

keys:
  # `glovebox fleet secrets` makes NAME-api, NAME-host and NAME-holder.
  name: glovebox-keys

# Keys of the config file, for replicas and hosts alike. The chart sets the ports and the paths.
config:
  log:
    format: json
  fleet:
    # A host's pod must restart within this, the pull of a new image included.
    takeover: 5m

api:
  replicas: 2
  # A port of 0 is off. ingress needs config.ingress.domain.
  ports:
    api: 7070
    http: 7074
    mcp: 0
    e2b: 0
    ingress: 0
  service:
    type: ClusterIP
    annotations: {}
  resources:
    requests: {cpu: 250m, memory: 256Mi}
  nodeSelector: {}
  tolerations: []
  serviceAccountAnnotations: {}
  env: []

hosts:
  # How many nodes to hold. Each has one holder pod, and only a node with a holder takes sessions.
  count: 2
  # The nodes with KVM and cgroup v2. Give them no other work: Kubernetes does not count the VMs' memory.
  nodeSelector:
    glovebox/host: "true"
  tolerations:
    - {key: glovebox/host, operator: Exists, effect: NoSchedule}
  # On the node. XFS or Btrfs makes forks and snapshots cheap.
  directory: /var/lib/glovebox
  # On the node's own addresses, for replicas and the holder.
  port: 7076
  # How long an eviction waits for the host to be empty.
  drainSeconds: 3600
  # For the daemon alone. The VMs have cgroups of their own, which config.limits bounds.
  resources:
    requests: {cpu: 500m, memory: 512Mi}
  serviceAccountAnnotations: {}
  # Such as HTTPS_PROXY, or a model's base URL.
  env: []

metrics:
  # Served over TLS, with a certificate that the chart makes.
  port: 7072
  # Needs the Prometheus operator.
  podMonitor: false
