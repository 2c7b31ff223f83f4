# The base, with scraping and alerts for the Prometheus operator, and a dashboard for Grafana's sidecar.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: dhcp-system
resources:
  - ../../base
  - podmonitor.yaml
  - alerts.yaml
configMapGenerator:
  - name: dhcp-fastpath-dashboard
    files: [dhcp-fastpath.json=dashboard.json]
    options:
      disableNameSuffixHash: true
      labels: {grafana_dashboard: "1"}
