image:
  # Required. No image is published, so build deploy/Dockerfile and push it to your own registry.
  repository: ""
  # The chart's appVersion if empty.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# 1, 3 or 5. Before you lower it, remove the last servers from the cluster.
replicas: 3

# Kubernetes does not let these change once the chart is installed.
storage:
  size: 10Gi
  # The default class if empty.
  className: ""

auth:
  # A Secret whose key auth.conf holds `authorization` or `accounts`, as in a config file.
  # Without one, whoever reaches the Service may do everything.
  secretName: ""

tls:
  # A Secret with tls.crt and tls.key. NATS, MQTT and WebSocket clients must then use TLS.
  secretName: ""
  # Requires a certificate of each client, signed by the Secret's ca.crt.
  verifyClients: false

cluster:
  # A Secret whose key `password` the servers prove to one another. It may not hold a single quote.
  # If empty, the chart makes one and keeps it through upgrades, which a tool that runs `helm template` cannot do.
  passwordSecretName: ""
  # A Secret with tls.crt, tls.key and ca.crt, for mutual TLS between the servers.
  tlsSecretName: ""
  domain: cluster.local

mqtt:
  enabled: false
websocket:
  enabled: false
  # The sites whose pages may connect. Any, if empty.
  allowedOrigins: []

# More lines for the top level of the config file, and for its jetstream block.
extraConfig: ""
extraJetStreamConfig: ""

# A pod that is stopping closes its clients between these two times.
lameDuck:
  gracePeriodSeconds: 5
  durationSeconds: 30

service:
  type: ClusterIP
  annotations: {}

# Two servers on one Kubernetes node fail together. "preferred" allows it when there are too few nodes.
antiAffinity: required

disruptionBudget:
  enabled: true

# For the Prometheus Operator.
podMonitor:
  enabled: false
  interval: 15s
  labels: {}

# A server uses one core. It sizes its memory budget by the limit, or by the node's memory without one.
resources:
  requests: { cpu: 500m, memory: 512Mi }

podSecurityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: { type: RuntimeDefault }

podAnnotations: {}
podLabels: {}
priorityClassName: ""
nodeSelector: {}
tolerations: []
