apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: dhcp-fastpath
  labels: {app.kubernetes.io/name: dhcp-fastpath}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: dhcp-fastpath}
  podMetricsEndpoints:
    - port: http
      relabelings:
        - {sourceLabels: [__meta_kubernetes_pod_node_name], targetLabel: node}
