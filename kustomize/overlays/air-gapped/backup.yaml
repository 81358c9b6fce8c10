apiVersion: ichor.maesh.dev/v1alpha1
kind: TalosEtcdBackup
metadata:
  name: etcd
spec:
  clusterRef:
    name: site
  destination:
    s3:
      endpoint: https://minio.internal.example:9000
      prefix: site
