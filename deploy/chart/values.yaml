image:
  repository: registry.example.com/dhcp-fastpath
  # The default is the chart's appVersion.
  tag: ""
  digest: ""
  pullPolicy: ""
imagePullSecrets: []

# The anycast address that DHCPv4 relays send to. Give this, ipv6.serverIP, or both.
serverIP: ""
service:
  annotations:
    # A ServiceGroup of remote addresses, aggregated as /32, that holds serverIP.
    purelb.io/service-group: anycast
# More addresses to serve, such as the old DHCP server's. Each gets a Service of its own.
#   - address: 198.18.201.5
#     annotations: {purelb.io/service-group: legacy}
extraServerIPs: []

kea:
  # Where Kea and its resources are. The default is the release's namespace.
  namespace: ""
  # The KeaCluster, if there are several.
  cluster: ""
  # Kea's pods are found behind the KeaCluster's Services. Or name other Services, or give addresses.
  services: []
  addresses: []
  # URLs of the control API. The default is port 8000 of each pod.
  api: []

ipv6:
  # The anycast address that DHCPv6 relays send to.
  serverIP: ""
  service:
    annotations:
      # A ServiceGroup of remote addresses, aggregated as /128, that holds it.
      purelb.io/service-group: anycast
  kea:
    # Each kea-dhcp6 peer's own address. The name of a headless Service stands for all of its pods.
    addresses: []
    # URLs of the control API. The default is port 8000 of each.
    api: []

# The default is the interface of the default route.
interfaces: []
# auto, native, generic or tc.
xdpMode: auto
# Forward everything, and only count what the kernel would have answered.
shadow: false
# The longest lease to ask Kea for, such as 8h. 0 turns holds off.
maxHold: null
# The default is 65536. The maps count against the memory limit.
maxLeases: null

# Any other flag of `dhcp-fastpath run`, such as --on-link, or its variable.
extraArgs: []
extraEnv: []
# For the control API's password and certificates.
extraVolumes: []
extraVolumeMounts: []

resources:
  requests: {cpu: 50m, memory: 128Mi}
  limits: {memory: 384Mi}

# Each node polls Kea, so three are better than thirty, and 32 are the most.
nodeSelector:
  kubernetes.io/os: linux
affinity: {}
tolerations: []
priorityClassName: system-node-critical
podLabels: {}
podAnnotations: {}

# CRI-O needs Unconfined, or a Localhost profile that allows bpf().
seccompProfile:
  type: RuntimeDefault
seLinuxOptions:
  type: spc_t

monitoring:
  # A PodMonitor and a PrometheusRule for the Prometheus operator, and a dashboard for Grafana's sidecar.
  enabled: false
  # The labels by which your Prometheus selects the first two.
  labels: {}
  # Your copy of docs/troubleshooting.md, which the alerts link to.
  runbookURL: ""

# Stop the daemons and take the program off the nodes, as the last step before `helm uninstall`.
detach: false
