{{- if not .Values.detach }}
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
{{- end }}
