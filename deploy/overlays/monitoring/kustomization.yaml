# The base, scraped by the Prometheus operator.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: dhcp-system
resources:
  - ../../base
  - podmonitor.yaml
