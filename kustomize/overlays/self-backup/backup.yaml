apiVersion: ichor.maesh.dev/v1alpha1
kind: TalosEtcdBackup
metadata:
  name: etcd
spec:
  clusterRef:
    name: home
  schedule: "17 * * * *"
  talosconfigSecretRef:
    name: etcd-backup-talos
  destination:
    s3:
      endpoint: https://s3.example.com
      bucket: backups
      prefix: home
      credentialsSecretRef:
        name: etcd-backup-s3
