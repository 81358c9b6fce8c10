apiVersion: ichor.maesh.dev/v1alpha1
kind: TalosEtcdBackup
metadata:
  name: core
  namespace: etcd-backup
spec:
  clusterRef:
    name: core
  schedule: "0 * * * *"
  retention:
    keepLast: 24
    keepDaily: 14
    keepWeekly: 8
    keepManual: 5
  destination:
    s3:
      endpoint: https://s3.example.com
      bucket: backups
      prefix: core
      credentialsSecretRef:
        name: etcd-backup-s3
---
apiVersion: ichor.maesh.dev/v1alpha1
kind: TalosEtcdBackup
metadata:
  name: edge
  namespace: default
spec:
  clusterRef:
    name: edge
  schedule: "30 2 * * *"
  retention:
    keepLast: 24
    keepDaily: 14
    keepWeekly: 8
    keepManual: 5
  destination:
    s3:
      endpoint: https://s3.example.com
      bucket: backups
      prefix: edge
      credentialsSecretRef:
        name: etcd-backup-s3
