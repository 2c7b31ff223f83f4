apiVersion: argoproj.io/v1alpha1
kind: Application
metadata:
  name: dhcp-fastpath
  namespace: argocd
spec:
  project: default
  source:
    # Your copy of this repository, or your own overlay on deploy/base.
    repoURL: https://git.example.com/infra/dhcp-fastpath.git
    targetRevision: main
    path: deploy/overlays/monitoring
    kustomize:
      images:
        - registry.example.com/dhcp-fastpath:0.1.0
  destination:
    server: https://kubernetes.default.svc
    namespace: dhcp-system
  syncPolicy:
    automated: {prune: true, selfHeal: true}
    syncOptions: [ServerSideApply=true]
