apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
# The namespace of the KeaCluster and its resources.
namespace: dhcp-system
labels:
  - pairs: {app.kubernetes.io/name: dhcp-fastpath}
    includeSelectors: true
resources:
  - rbac.yaml
  - orders.yaml
  - daemonset.yaml
  - service.yaml
images:
  - name: dhcp-fastpath
    newName: registry.example.com/dhcp-fastpath
    newTag: 0.1.0
# Every flag of `dhcp-fastpath run` can be set here. A change rolls the DaemonSet.
configMapGenerator:
  - name: dhcp-fastpath
    literals:
      # The same address as in service.yaml.
      - DHCP_FASTPATH_SERVER_IP=198.18.200.10
