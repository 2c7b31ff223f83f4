{{- if not .Values.detach }}
{{- $own := .Release.Namespace }}
{{- $keas := .Values.kea.namespace | default $own }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: dhcp-fastpath
  {{- include "dhcp-fastpath.metadata" $ | nindent 2 }}
{{- range $namespace := uniq (list $own $keas) }}
{{- $name := eq $namespace $own | ternary "dhcp-fastpath" (print "dhcp-fastpath-from-" $own) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}
  namespace: {{ quote $namespace }}
  labels: {app.kubernetes.io/name: dhcp-fastpath}
rules:
  {{- if eq $namespace $keas }}
  - apiGroups: [kea.unkin.net]
    resources: [keasubnets, keaclientclasses, keaclusters]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [services]
    verbs: [list]
  {{- end }}
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [list]
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create]
  {{- if eq $namespace $own }}
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [dhcp-fastpath-orders]
    verbs: [get, patch]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $name }}
  namespace: {{ quote $namespace }}
  labels: {app.kubernetes.io/name: dhcp-fastpath}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: dhcp-fastpath, namespace: {{ $.Release.Namespace | quote }}}
{{- end }}
{{- $metal3 := print "dhcp-fastpath-metal3" (include "dhcp-fastpath.suffix" .) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $metal3 }}
  labels: {app.kubernetes.io/name: dhcp-fastpath}
rules:
  - apiGroups: [ipam.metal3.io]
    resources: [ippools, ipaddresses]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $metal3 }}
  labels: {app.kubernetes.io/name: dhcp-fastpath}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $metal3 }}}
subjects:
  - {kind: ServiceAccount, name: dhcp-fastpath, namespace: {{ $.Release.Namespace | quote }}}
{{- end }}
