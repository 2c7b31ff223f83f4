{{- if not .Values.detach }}
{{- if .Values.serverIP }}
{{- $first := dict "address" .Values.serverIP "annotations" .Values.service.annotations }}
{{- range $place, $served := prepend .Values.extraServerIPs $first }}
---
apiVersion: v1
kind: Service
metadata:
  name: dhcp-fastpath{{ if $place }}-{{ replace "." "-" .address }}{{ end }}
  {{- include "dhcp-fastpath.metadata" $ | nindent 2 }}
  annotations: {{- merge (dict "purelb.io/addresses" .address) (.annotations | default dict) | toYaml | nindent 4 }}
spec:
  type: LoadBalancer
  externalTrafficPolicy: Local
  ipFamilyPolicy: PreferDualStack
  allocateLoadBalancerNodePorts: false
  selector: {app.kubernetes.io/name: dhcp-fastpath}
  ports:
    - {name: dhcp, port: 67, protocol: UDP}
    - {name: pxe, port: 4011, protocol: UDP}
{{- end }}
{{- else }}
---
# The nodes find each other behind the Service of this name.
apiVersion: v1
kind: Service
metadata:
  name: dhcp-fastpath
  {{- include "dhcp-fastpath.metadata" . | nindent 2 }}
spec:
  clusterIP: None
  ipFamilyPolicy: PreferDualStack
  selector: {app.kubernetes.io/name: dhcp-fastpath}
{{- end }}
{{- with .Values.ipv6 }}
{{- if .serverIP }}
---
apiVersion: v1
kind: Service
metadata:
  name: dhcp-fastpath-ipv6
  {{- include "dhcp-fastpath.metadata" $ | nindent 2 }}
  annotations: {{- merge (dict "purelb.io/addresses" .serverIP) (.service.annotations | default dict) | toYaml | nindent 4 }}
spec:
  type: LoadBalancer
  externalTrafficPolicy: Local
  ipFamilies: [IPv6]
  allocateLoadBalancerNodePorts: false
  selector: {app.kubernetes.io/name: dhcp-fastpath}
  ports:
    - {name: dhcpv6, port: 547, protocol: UDP}
{{- end }}
{{- end }}
{{- end }}
