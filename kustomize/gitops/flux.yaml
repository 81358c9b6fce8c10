# Ready changes only when a run ends, and Flux takes False or Unknown for "in progress".
# So Flux waits for the installation, and never for a backup: leave that to the alerts.
apiVersion: kustomize.toolkit.fluxcd.io/v1
kind: Kustomization
metadata:
  name: etcd-backup-install
  namespace: flux-system
spec:
  interval: 1h
  sourceRef: {kind: GitRepository, name: flux-system}
  path: ./manifests
  prune: true
  wait: true
---
apiVersion: kustomize.toolkit.fluxcd.io/v1
kind: Kustomization
metadata:
  name: etcd-backup
  namespace: flux-system
spec:
  interval: 10m
  dependsOn:
    - name: etcd-backup-install
  sourceRef: {kind: GitRepository, name: flux-system}
  path: ./kustomize/overlays/self-backup
  prune: true
  wait: false
