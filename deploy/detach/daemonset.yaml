apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: dhcp-fastpath-detach
spec:
  template:
    spec:
      automountServiceAccountToken: false
      # A tc filter is removed from within the node's network.
      hostNetwork: true
      enableServiceLinks: false
      terminationGracePeriodSeconds: 2
      nodeSelector:
        kubernetes.io/os: linux
      tolerations:
        - operator: Exists
      initContainers:
        - name: detach
          image: dhcp-fastpath
          args: [detach, --wait]
          resources:
            requests: {cpu: 10m, memory: 16Mi}
            limits: {memory: 64Mi}
          securityContext:
            runAsUser: 0
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            # So that it runs under CRI-O as well.
            seccompProfile: {type: Unconfined}
            seLinuxOptions: {type: spc_t}
            appArmorProfile: {type: Unconfined}
            capabilities:
              drop: [ALL]
              add: [BPF, NET_ADMIN]
          volumeMounts:
            - {name: bpffs, mountPath: /sys/fs/bpf}
      # This starts once `detach` has succeeded, so a ready pod stands for a clean node.
      containers:
        - name: done
          image: dhcp-fastpath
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
