apiVersion: v1
kind: ServiceAccount
metadata:
  name: dhcp-fastpath
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: dhcp-fastpath
rules:
  - apiGroups: [kea.unkin.net]
    resources: [keasubnets, keaclientclasses, keaclusters]
    verbs: [list, watch]
  # To find Kea's pods, and the other nodes.
  - apiGroups: [""]
    resources: [services]
    verbs: [list]
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [list]
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create]
  # The daemon reads it. `sync --all` and `bypass --all` patch it, from inside a pod.
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [dhcp-fastpath-orders]
    verbs: [get, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: dhcp-fastpath
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: dhcp-fastpath}
subjects:
  - {kind: ServiceAccount, name: dhcp-fastpath}
---
# To find pools that collide with Metal3's, in any namespace. Unused where Metal3 is not installed.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: dhcp-fastpath-metal3
rules:
  - apiGroups: [ipam.metal3.io]
    resources: [ippools, ipaddresses]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: dhcp-fastpath-metal3
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: dhcp-fastpath-metal3}
subjects:
  - {kind: ServiceAccount, name: dhcp-fastpath}
