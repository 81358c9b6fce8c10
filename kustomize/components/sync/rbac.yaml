apiVersion: v1
kind: ServiceAccount
metadata:
  name: talos-etcd-backup-sync
  namespace: etcd-backup
  labels:
    app.kubernetes.io/name: talos-etcd-backup
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: talos-etcd-backup-sync
  labels:
    app.kubernetes.io/name: talos-etcd-backup
rules:
  - apiGroups: [ichor.maesh.dev]
    resources: [talosetcdbackups]
    verbs: [get, list]
  - apiGroups: [ichor.maesh.dev]
    resources: [talosetcdbackups/status]
    verbs: [patch]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: talos-etcd-backup-sync
  labels:
    app.kubernetes.io/name: talos-etcd-backup
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: talos-etcd-backup-sync
subjects:
  - kind: ServiceAccount
    name: talos-etcd-backup-sync
    namespace: etcd-backup
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: talos-etcd-backup-sync
  namespace: etcd-backup
  labels:
    app.kubernetes.io/name: talos-etcd-backup
rules:
  - apiGroups: [batch]
    resources: [cronjobs]
    verbs: [get, list, create, update, patch, delete]
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [list, create]
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: talos-etcd-backup-sync
  namespace: etcd-backup
  labels:
    app.kubernetes.io/name: talos-etcd-backup
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: talos-etcd-backup-sync
subjects:
  - kind: ServiceAccount
    name: talos-etcd-backup-sync
    namespace: etcd-backup
