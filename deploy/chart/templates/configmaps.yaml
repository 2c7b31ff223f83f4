{{- if not .Values.detach }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: dhcp-fastpath
  {{- include "dhcp-fastpath.metadata" $ | nindent 2 }}
data: {{- include "dhcp-fastpath.settings" . | trim | nindent 2 }}
---
{{- /* Give it no data: an upgrade would undo an order. */}}
apiVersion: v1
kind: ConfigMap
metadata:
  name: dhcp-fastpath-orders
  {{- include "dhcp-fastpath.metadata" $ | nindent 2 }}
{{- end }}
