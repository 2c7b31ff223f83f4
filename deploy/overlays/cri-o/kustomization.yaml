# For CRI-O, whose default seccomp profile allows bpf() only with CAP_SYS_ADMIN.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  # Or ../monitoring.
  - ../../base
patches:
  - target: {kind: DaemonSet}
    patch: |
      - op: replace
        path: /spec/template/spec/containers/0/securityContext/seccompProfile
        value: {type: Unconfined}
