# Bind this to kube-state-metrics' ServiceAccount.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: talos-etcd-backup-metrics
  labels:
    app.kubernetes.io/name: talos-etcd-backup
rules:
  - apiGroups: [ichor.maesh.dev]
    resources: [talosetcdbackups]
    verbs: [list, watch]
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    verbs: [list, watch]
