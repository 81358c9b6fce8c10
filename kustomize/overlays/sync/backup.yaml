apiVersion: ichor.maesh.dev/v1alpha1
kind: TalosEtcdBackup
metadata:
  name: lab
  namespace: default
spec:
  clusterRef:
    name: lab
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
      prefix: lab
      credentialsSecretRef:
        name: etcd-backup-s3
