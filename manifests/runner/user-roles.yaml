# Roles for people. docs/security.md says what each really allows.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: talos-etcd-backup-viewer
  labels:
    app.kubernetes.io/name: talos-etcd-backup
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
  - apiGroups: [ichor.maesh.dev]
    resources: [talosetcdbackups, talosetcdbackups/status]
    verbs: [get, list, watch]
---
# Can suspend a backup and shorten its retention, so it is not aggregated into edit.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: talos-etcd-backup-editor
  labels:
    app.kubernetes.io/name: talos-etcd-backup
rules:
  - apiGroups: [ichor.maesh.dev]
    resources: [talosetcdbackups]
    verbs: [get, list, watch, update, patch]
---
# Bound in the runner namespace, this amounts to reading every cluster whose talosconfig is there. Never aggregate it.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: talos-etcd-backup-admin
  labels:
    app.kubernetes.io/name: talos-etcd-backup
rules:
  - apiGroups: [ichor.maesh.dev]
    resources: [talosetcdbackups]
    verbs: [get, list, watch, create, update, patch, delete, deletecollection]
  - apiGroups: [ichor.maesh.dev]
    resources: [talosetcdbackups/secret-references]
    verbs: [update]
