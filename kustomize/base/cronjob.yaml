# Written by `make generate`. Do not edit.
apiVersion: batch/v1
kind: CronJob
metadata:
  labels:
    app.kubernetes.io/component: backup
    app.kubernetes.io/name: talos-etcd-backup
    ichor.maesh.dev/rendered-by: render
  name: etcd
spec:
  concurrencyPolicy: Forbid
  failedJobsHistoryLimit: 5
  jobTemplate:
    metadata:
      labels:
        app.kubernetes.io/component: backup
        app.kubernetes.io/name: talos-etcd-backup
    spec:
      activeDeadlineSeconds: 21600
      backoffLimit: 3
      podFailurePolicy:
        rules:
        - action: FailJob
          onExitCodes:
            containerName: backup
            operator: In
            values:
            - 2
      template:
        metadata:
          annotations:
            ichor.maesh.dev/backup-name: etcd
          labels:
            app.kubernetes.io/component: backup
            app.kubernetes.io/name: talos-etcd-backup
        spec:
          containers:
          - args:
            - run
            - $(BACKUP_NAME)
            env:
            - name: BACKUP_NAME
              valueFrom:
                fieldRef:
                  fieldPath: metadata.annotations['ichor.maesh.dev/backup-name']
            - name: POD_NAME
              valueFrom:
                fieldRef:
                  fieldPath: metadata.name
            image: localhost/talos-etcd-backup:dev
            name: backup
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
          serviceAccountName: talos-etcd-backup
          terminationGracePeriodSeconds: 30
          tolerations:
          - effect: NoSchedule
            key: node-role.kubernetes.io/control-plane
            operator: Exists
      ttlSecondsAfterFinished: 604800
  schedule: 0 * * * *
  successfulJobsHistoryLimit: 1
  suspend: false
  timeZone: UTC
