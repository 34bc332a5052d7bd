# Values that turn on every resource of the chart.
image: {pullSecrets: [registry]}
server:
  replicas: 5
  podLabels: {team: online}
  podAnnotations: {owner: online}
  priorityClassName: high
  nodeSelector: {pool: services}
  tolerations: [{key: services, operator: Exists}]
  resources: {limits: {memory: 1Gi}}
  extraEnv: [{name: OTEL_SERVICE_NAME, value: router}]
disruptionBudget: {maxUnavailable: 25%}
policies: {source: kubernetes, namespaces: ["*"], secretNames: [allocator-client]}
local: {mode: kubernetes}
tls:
  certManager: {enabled: true, issuerRef: {name: studio}, dnsNames: [router.example.com], ipAddresses: [192.0.2.1]}
store: {secret: store, tlsSecret: store-tls}
service: {loadBalancer: gcp, sourceRanges: [192.0.2.0/24]}
networkPolicy:
  enabled: true
  clients: [{ipBlock: {cidr: 192.0.2.0/24}}]
  monitoring: [{namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: monitoring}}}]
podMonitor: {enabled: true, labels: {release: prometheus}}
alerts: {enabled: true, disabled: [AllocrouterOrphansUnmarked], runbookURL: "https://wiki.example.com/runbooks"}
dashboard: {enabled: true}
reaper: {enabled: true, nodeSelector: {pool: services}}
