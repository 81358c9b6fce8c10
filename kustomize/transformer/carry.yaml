apiVersion: builtin
kind: ReplacementTransformer
metadata:
  name: carry-backup-to-cronjob
replacements:
  - source: {kind: TalosEtcdBackup, fieldPath: spec.schedule}
    targets:
      - select: &cronjob
          kind: CronJob
          labelSelector: app.kubernetes.io/name=talos-etcd-backup,app.kubernetes.io/component=backup
        fieldPaths: [spec.schedule]
  - source: {kind: TalosEtcdBackup, fieldPath: spec.suspend}
    targets:
      - select: *cronjob
        fieldPaths: [spec.suspend]
  - source: {kind: TalosEtcdBackup, fieldPath: metadata.name}
    targets:
      - select: *cronjob
        fieldPaths:
          - metadata.name
          - spec.jobTemplate.spec.template.metadata.annotations.[ichor.maesh.dev/backup-name]
