{{- /* deploy/base gives the reasons. */}}
{{- if not .Values.detach }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: dhcp-fastpath
  namespace: {{ .Release.Namespace | quote }}
  labels: {app.kubernetes.io/name: dhcp-fastpath}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: dhcp-fastpath}
  minReadySeconds: 10
  updateStrategy:
    type: RollingUpdate
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
  template:
    metadata:
      labels:
        app.kubernetes.io/name: dhcp-fastpath
        {{- with .Values.podLabels }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      annotations:
        checksum/settings: {{ include "dhcp-fastpath.settings" . | sha256sum | quote }}
        {{- with .Values.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      serviceAccountName: dhcp-fastpath
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      enableServiceLinks: false
      priorityClassName: {{ .Values.priorityClassName | quote }}
      terminationGracePeriodSeconds: 30
      {{- with .Values.imagePullSecrets }}
      imagePullSecrets: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with .Values.nodeSelector }}
      nodeSelector: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with .Values.affinity }}
      affinity: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with .Values.tolerations }}
      tolerations: {{- toYaml . | nindent 8 }}
      {{- end }}
      containers:
        - name: dhcp-fastpath
          {{- include "dhcp-fastpath.image" . | nindent 10 }}
          args: {{ concat (list "run" "--kubernetes") .Values.extraArgs | toJson }}
          envFrom:
            - configMapRef: {name: dhcp-fastpath}
          env:
            - name: NODE_IP
              valueFrom:
                fieldRef: {fieldPath: status.hostIP}
            - {name: DHCP_FASTPATH_LISTEN, value: "$(NODE_IP):9067"}
            - {name: DHCP_FASTPATH_STATE_DIR, value: /var/lib/dhcp-fastpath}
            {{- with .Values.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - {name: dhcp, containerPort: 67, protocol: UDP}
            - {name: pxe, containerPort: 4011, protocol: UDP}
            - {name: http, containerPort: 9067, protocol: TCP}
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 1
            failureThreshold: 2
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          {{- with .Values.resources }}
          resources: {{- toYaml . | nindent 12 }}
          {{- end }}
          securityContext:
            runAsUser: 0
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            seccompProfile: {{ toJson .Values.seccompProfile }}
            seLinuxOptions: {{ toJson .Values.seLinuxOptions }}
            appArmorProfile: {type: Unconfined}
            capabilities:
              drop: [ALL]
              add: [BPF, PERFMON, NET_ADMIN, NET_BIND_SERVICE, NET_RAW]
          volumeMounts:
            - {name: bpffs, mountPath: /sys/fs/bpf}
            - {name: state, mountPath: /var/lib/dhcp-fastpath}
            {{- with .Values.extraVolumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        - name: bpffs
          hostPath: {path: /sys/fs/bpf, type: Directory}
        - name: state
          emptyDir: {sizeLimit: 1Mi}
        {{- with .Values.extraVolumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
{{- end }}
