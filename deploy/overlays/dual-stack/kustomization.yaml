# DHCPv6 beside DHCPv4. It needs a dual-stack cluster.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: dhcp-system
resources:
  # Or ../monitoring.
  - ../../base
  - service.yaml
configMapGenerator:
  - name: dhcp-fastpath
    behavior: merge
    literals:
      # The same addresses as in ../../base/service.yaml and in service.yaml.
      - DHCP_FASTPATH_SERVER_IP=198.18.200.10,2001:db8:200::10
      # Each kea-dhcp6 peer's own address. The name of a headless Service stands for all of its pods.
      - DHCP_FASTPATH_KEA6=2001:db8:19::11,2001:db8:19::12
