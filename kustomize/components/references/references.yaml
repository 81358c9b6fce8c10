nameReference:
  - kind: Secret
    version: v1
    fieldSpecs:
      - {kind: TalosEtcdBackup, path: spec/destination/s3/credentialsSecretRef/name}
      - {kind: TalosEtcdBackup, path: spec/talosconfigSecretRef/name}
      - {kind: TalosEtcdBackup, path: spec/heartbeatSecretRef/name}
      - {kind: TalosCluster, path: spec/secretsRef/name}
  # Talos gives the Secret that it fills the ServiceAccount's name.
  - group: talos.dev
    kind: ServiceAccount
    fieldSpecs:
      - {kind: TalosEtcdBackup, path: spec/talosconfigSecretRef/name}
  - kind: TalosCluster
    fieldSpecs:
      - {kind: TalosEtcdBackup, path: spec/clusterRef/name}
      - {kind: TalosMachine, path: spec/clusterRef/name}
  - kind: TalosEtcdBackup
    fieldSpecs:
      - kind: CronJob
        path: spec/jobTemplate/spec/template/metadata/annotations/ichor.maesh.dev\/backup-name
