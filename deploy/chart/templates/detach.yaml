{{- /* deploy/detach gives the reasons. */}}
{{- if .Values.detach }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: dhcp-fastpath-detach
  namespace: {{ .Release.Namespace | quote }}
  labels: {app.kubernetes.io/name: dhcp-fastpath-detach}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: dhcp-fastpath-detach}
  template:
    metadata:
      labels: {app.kubernetes.io/name: dhcp-fastpath-detach}
    spec:
      automountServiceAccountToken: false
      hostNetwork: true
      enableServiceLinks: false
      terminationGracePeriodSeconds: 2
      {{- with .Values.imagePullSecrets }}
      imagePullSecrets: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with .Values.nodeSelector }}
      nodeSelector: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with .Values.affinity }}
      affinity: {{- toYaml . | nindent 8 }}
      {{- end }}
      tolerations:
        - operator: Exists
      initContainers:
        - name: detach
          {{- include "dhcp-fastpath.image" . | nindent 10 }}
          args: [detach, --wait]
          {{- /* It may have DHCP_FASTPATH_PIN_PATH. */}}
          {{- with .Values.extraEnv }}
          env: {{- toYaml . | nindent 12 }}
          {{- end }}
          resources:
            requests: {cpu: 10m, memory: 16Mi}
            limits: {memory: 64Mi}
          securityContext:
            runAsUser: 0
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            seccompProfile: {type: Unconfined}
            seLinuxOptions: {type: spc_t}
            appArmorProfile: {type: Unconfined}
            capabilities:
              drop: [ALL]
              add: [BPF, NET_ADMIN]
          volumeMounts:
            - {name: bpffs, mountPath: /sys/fs/bpf}
      containers:
        - name: done
          {{- include "dhcp-fastpath.image" . | nindent 10 }}
          args: [idle]
          resources:
            requests: {cpu: 10m, memory: 16Mi}
            limits: {memory: 64Mi}
          securityContext:
            runAsUser: 65534
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            seccompProfile: {type: RuntimeDefault}
            capabilities:
              drop: [ALL]
      volumes:
        - name: bpffs
          hostPath: {path: /sys/fs/bpf, type: Directory}
{{- end }}
