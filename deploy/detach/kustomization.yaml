# Takes the program off every node. Delete it again once `kubectl rollout status` has returned.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: dhcp-system
labels:
  - pairs: {app.kubernetes.io/name: dhcp-fastpath-detach}
    includeSelectors: true
resources:
  - daemonset.yaml
# The same as in ../base.
images:
  - name: dhcp-fastpath
    newName: registry.example.com/dhcp-fastpath
    newTag: 0.1.0
