# Written by `make generate`. Do not edit.
apiVersion: v1
kind: ServiceAccount
metadata:
  labels:
    app.kubernetes.io/name: talos-etcd-backup
  name: talos-etcd-backup-sync
  namespace: etcd-backup
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  labels:
    app.kubernetes.io/name: talos-etcd-backup
  name: talos-etcd-backup-sync
  namespace: etcd-backup
rules:
- apiGroups:
  - batch
  resources:
  - cronjobs
  verbs:
  - get
  - list
  - create
  - update
  - patch
  - delete
- apiGroups:
  - batch
  resources:
  - jobs
  verbs:
  - list
  - create
- apiGroups:
  - ""
  resources:
  - pods
  verbs:
  - get
  - list
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    app.kubernetes.io/name: talos-etcd-backup
  name: talos-etcd-backup-sync
rules:
- apiGroups:
  - ichor.maesh.dev
  resources:
  - talosetcdbackups
  verbs:
  - get
  - list
- apiGroups:
  - ichor.maesh.dev
  resources:
  - talosetcdbackups/status
  verbs:
  - patch
- apiGroups:
  - ""
  resources:
  - events
  verbs:
  - create
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  labels:
    app.kubernetes.io/name: talos-etcd-backup
  name: talos-etcd-backup-sync
  namespace: etcd-backup
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: talos-etcd-backup-sync
subjects:
- kind: ServiceAccount
  name: talos-etcd-backup-sync
  namespace: etcd-backup
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  labels:
    app.kubernetes.io/name: talos-etcd-backup
  name: talos-etcd-backup-sync
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: talos-etcd-backup-sync
subjects:
- kind: ServiceAccount
  name: talos-etcd-backup-sync
  namespace: etcd-backup
---
apiVersion: batch/v1
kind: CronJob
metadata:
  labels:
    app.kubernetes.io/component: sync
    app.kubernetes.io/name: talos-etcd-backup
  name: talos-etcd-backup-sync
  namespace: etcd-backup
spec:
  concurrencyPolicy: Forbid
  failedJobsHistoryLimit: 3
  jobTemplate:
    spec:
      activeDeadlineSeconds: 280
      backoffLimit: 0
      template:
        metadata:
          labels:
            app.kubernetes.io/component: sync
            app.kubernetes.io/name: talos-etcd-backup
        spec:
          containers:
          - args:
            - sync
            env:
            - name: POD_NAME
              valueFrom:
                fieldRef:
                  fieldPath: metadata.name
            image: localhost/talos-etcd-backup:dev
            name: sync
            resources:
              limits:
                memory: 96Mi
              requests:
                cpu: 100m
                memory: 48Mi
            securityContext:
              allowPrivilegeEscalation: false
              capabilities:
                drop:
                - ALL
              readOnlyRootFilesystem: true
            terminationMessagePolicy: FallbackToLogsOnError
          enableServiceLinks: false
          restartPolicy: Never
          securityContext:
            runAsGroup: 65532
            runAsNonRoot: true
            runAsUser: 65532
            seccompProfile:
              type: RuntimeDefault
          serviceAccountName: talos-etcd-backup-sync
          tolerations:
          - effect: NoSchedule
            key: node-role.kubernetes.io/control-plane
            operator: Exists
  schedule: '*/5 * * * *'
  successfulJobsHistoryLimit: 1
  timeZone: UTC
