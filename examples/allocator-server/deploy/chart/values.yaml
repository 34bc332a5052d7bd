# docs/installing.md has examples, and docs/server.md says what each flag does.

# The resources are named RELEASE-allocrouter, or RELEASE-ALIAS in a parent chart. These replace the second part, or the whole.
nameOverride: ""
fullnameOverride: ""

# "make image" builds the image. Its repository, and a tag or a digest, are required.
image:
  repository: ""
  tag: ""
  digest: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# For every pod and container. Where the cluster picks the user, as OpenShift does, set runAsUser and runAsGroup to null,
# or in a parent chart to "".
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  seccompProfile: {type: RuntimeDefault}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}

server:
  # Turn it off to install the reaper alone.
  enabled: true
  replicas: 3
  # For requests and policies that name no namespace.
  defaultNamespace: default
  # Refuse every namespace but the default one.
  pinNamespace: false
  # Route requests that have multi-cluster off too, rather than send them to the local allocator.
  routeAll: false
  # Such as {namespace: arena, client: studio.crt/matchmaker}. A client with a token is ISSUER#SUBJECT.
  # With none, every trusted certificate may use every namespace, and no token may use any.
  grants: []
  # The clients that are routers themselves, such as studio.crt/hub. With these or grants, no other may relay a request.
  routers: []
  # Such as {scope: matches, client: studio.crt/lobby}. The clients of one scope share their idempotency keys.
  keyScopes: []
  attemptTimeoutSeconds: 10
  callTimeoutSeconds: 30
  # How long a pod goes on serving after SIGTERM, while load balancers notice that it is leaving.
  shutdownDelaySeconds: 18
  # Write one JSON line for each call to standard output.
  accessLog: false
  logLevel: info
  # Other pods get only /metrics from the admin port. The rest needs kubectl port-forward.
  ports: {api: 8443, health: 8080, admin: 9090}
  # Other flags, such as --max-calls=8192, and other variables, such as those of OpenTelemetry.
  extraArgs: []
  extraEnv: []
  # GOMEMLIMIT is set to 80% of the memory limit, and GOGC to 400.
  resources:
    requests: {cpu: 100m, memory: 64Mi}
    limits: {memory: 512Mi}
  podAnnotations: {}
  podLabels: {}
  priorityClassName: ""
  nodeSelector: {}
  tolerations: []
  affinity: {}

disruptionBudget:
  enabled: true
  maxUnavailable: 1

policies:
  # secret or configMap: the *.yaml files in the one called "name", in the release's namespace.
  # inline:              the manifests in "inline".
  # kubernetes:          the GameServerAllocationPolicy resources in "namespaces".
  # none:                every request goes to the local allocator.
  source: secret
  name: allocrouter-policies
  inline: []
  # ["*"] stands for all.
  namespaces: [default]
  # Each secretName that the policies use, unless the policy files hold that Secret. With the source "kubernetes" the
  # server may read these beside the policies, and no others. Otherwise they are mounted from the release's namespace.
  secretNames: []

# How to reach this cluster's own game servers.
local:
  # none:       this cluster hosts no games.
  # inProcess:  write the GameServers in "namespaces", in place of Agones' allocator. This is the fastest.
  # kubernetes: create GameServerAllocations in "namespaces".
  # allocator:  call Agones' allocator at "address".
  mode: none
  # Where the game servers are, and so where the reaper works. ["*"] stands for all.
  namespaces: [default]
  # With "kubernetes", give the creates seats of their own in the API server. It takes two resources that belong to no namespace.
  # Without them, a burst through several replicas can stall for 10 s, so an attempt is then given at least 20 s.
  flowSchema: true
  address: agones-allocator.agones-system.svc:443
  # chainOnly:  accept any name that the CA signed, since the certificate from Agones' chart lacks the Service's name.
  # verifyName: expect the address's host in the certificate, or "serverName".
  # none:       plain text, for a mesh.
  tls: chainOnly
  serverName: ""
  # It holds tls.crt and tls.key of a client that the allocator trusts, and the allocator's CA as ca.crt.
  secret: allocrouter-local

tls:
  # mutual: callers need a certificate. serverOnly: anyone may call. none: the same, in plain text.
  # With oidc.issuers a token will do in each mode, and nobody may call without proof.
  mode: mutual
  # It holds the server's tls.crt and tls.key.
  secret: allocrouter-tls
  # It holds a *.crt for each CA or client that may call, and any *.deny files.
  clientCASecret: allocrouter-client-ca
  # Have cert-manager write and renew "secret".
  certManager:
    enabled: false
    issuerRef: {name: "", kind: Issuer, group: cert-manager.io}
    # Include the Service's names. Turn it off for a public issuer, which cannot sign them.
    serviceNames: true
    dnsNames: []
    ipAddresses: []

# Whose bearer tokens are accepted. Each such client needs a grant.
oidc:
  # Such as {url: "https://accounts.google.com"}. If an issuer wants a token before it shows its keys, add tokenSecret, a
  # Secret with the entry "token". This cluster's own, https://kubernetes.default.svc[.cluster.local], gets the pod's.
  issuers: []
  # A token must have been issued for one of these.
  audiences: []
  # A Secret whose ca.crt is trusted for the issuers, beside the system's CAs.
  caSecret: ""

# The Valkey or Redis server through which the replicas share idempotency keys.
store:
  # The Secret whose entry "key" holds the URL of your own, which then replaces the bundled one.
  secret: ""
  key: url
  # A Secret to mount at /etc/allocrouter/store, for the URL's ca_file, cert_file and key_file.
  tlsSecret: ""
  # How long a key is remembered, such as 2h. Empty means the server's default.
  keyLifetime: ""

# The bundled store: one pod with no disk, which only the server's pods may reach.
valkey:
  enabled: true
  image: {repository: docker.io/valkey/valkey, tag: 9.1.0, digest: "", pullPolicy: IfNotPresent}
  port: 6379
  # Keys may fill 75% of the memory limit. Then it refuses writes, and evicts nothing.
  resources:
    requests: {cpu: 50m, memory: 128Mi}
    limits: {memory: 512Mi}
  podAnnotations: {}
  priorityClassName: ""
  nodeSelector: {}
  tolerations: []
  affinity: {}

# The webhook through which Fleets grow for the matches that wait. See docs/autoscaling.md.
autoscaler:
  enabled: false
  # The Service has it under the same number.
  port: 8444
  # Its entry "token" holds what FleetAutoscalers must send.
  tokenSecret: allocrouter-autoscaler-token
  # It holds this port's tls.crt and tls.key.
  tlsSecret: allocrouter-autoscaler-tls
  # With networkPolicy.enabled, who may reach this port, as NetworkPolicy peers. With none, all may.
  clients: []

service:
  port: 443
  # none, aws, azure or gcp.
  loadBalancer: none
  # Give the load balancer a private address.
  internal: false
  # The networks that may reach the load balancer. With none, all may.
  sourceRanges: []
  # These win over the chart's own.
  annotations: {}
  # On AWS, refuse to install in a namespace that lacks the label for the pod readiness gate.
  checkReadinessGate: true

# It limits what may reach the server, and leaves the server's own connections alone. The lists hold NetworkPolicy peers.
networkPolicy:
  enabled: false
  # Who may reach the API port. With none, all may.
  clients: []
  # Who may reach the server's admin port, such as Prometheus. With none, nobody may.
  monitoring: []

# These two need the Prometheus operator. Give them the labels that your Prometheus selects by.
podMonitor:
  enabled: false
  interval: 15s
  labels: {}
alerts:
  enabled: false
  labels: {}
  # The names of alerts to leave out.
  disabled: []
  # Where your copy of docs/runbooks.md is. Empty means the project's.
  runbookURL: ""

# A ConfigMap with the dashboard, for the sidecar of Grafana's chart.
dashboard:
  enabled: false
  labels: {grafana_dashboard: "1"}

# A Deployment that deletes the game servers that routers have marked as orphans, in this cluster.
reaper:
  # true, false, or auto, which is on with any local.mode but none.
  enabled: auto
  # With a schedule, such as "*/2 * * * *", it is a CronJob, which is slower to free a server, clears no labels and has no alert.
  schedule: ""
  # ["*"] stands for all. With none, they are local.namespaces, and with local.mode allocator the default namespace too.
  namespaces: []
  # How long a marked server is kept.
  minAgeSeconds: 0
  dryRun: false
  metricsPort: 9090
  resources:
    requests: {cpu: 10m, memory: 32Mi}
    limits: {memory: 256Mi}
  nodeSelector: {}
  tolerations: []
