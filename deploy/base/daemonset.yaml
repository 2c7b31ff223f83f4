apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: dhcp-fastpath
spec:
  minReadySeconds: 10
  updateStrategy:
    type: RollingUpdate
    # Two daemons cannot share a node. The pinned program answers while the pod is replaced.
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
  template:
    spec:
      serviceAccountName: dhcp-fastpath
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      enableServiceLinks: false
      priorityClassName: system-node-critical
      # Longer than --drain.
      terminationGracePeriodSeconds: 30
      nodeSelector:
        kubernetes.io/os: linux
      containers:
        - name: dhcp-fastpath
          image: dhcp-fastpath
          args: [run, --kubernetes]
          envFrom:
            - configMapRef: {name: dhcp-fastpath}
          env:
            - name: NODE_IP
              valueFrom:
                fieldRef: {fieldPath: status.hostIP}
            - {name: DHCP_FASTPATH_LISTEN, value: "$(NODE_IP):9067"}
            - {name: DHCP_FASTPATH_STATE_DIR, value: /var/lib/dhcp-fastpath}
          ports:
            - {name: dhcp, containerPort: 67, protocol: UDP}
            - {name: pxe, containerPort: 4011, protocol: UDP}
            - {name: http, containerPort: 9067, protocol: TCP}
          # Readiness decides whether this node announces the address.
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 1
            failureThreshold: 2
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          resources:
            requests: {cpu: 50m, memory: 128Mi}
            # The maps count against this. Raise it with --max-leases.
            limits: {memory: 384Mi}
          securityContext:
            # Added capabilities take effect only for uid 0.
            runAsUser: 0
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            # CRI-O's denies bpf(): see overlays/cri-o.
            seccompProfile: {type: RuntimeDefault}
            # SELinux denies an ordinary container both bpf() and the node's bpffs.
            seLinuxOptions: {type: spc_t}
            # The runtimes' default profile denies writes under /sys/fs/bpf.
            appArmorProfile: {type: Unconfined}
            capabilities:
              drop: [ALL]
              add: [BPF, PERFMON, NET_ADMIN, NET_BIND_SERVICE, NET_RAW]
          volumeMounts:
            - {name: bpffs, mountPath: /sys/fs/bpf}
            - {name: state, mountPath: /var/lib/dhcp-fastpath}
      volumes:
        - name: bpffs
          hostPath: {path: /sys/fs/bpf, type: Directory}
        - name: state
          emptyDir: {sizeLimit: 1Mi}
