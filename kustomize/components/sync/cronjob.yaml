# The CronJobs that sync makes copy this pod's image, pull settings, resources, placement and proxy variables.
apiVersion: batch/v1
kind: CronJob
metadata:
  name: talos-etcd-backup-sync
  namespace: etcd-backup
  labels:
    app.kubernetes.io/name: talos-etcd-backup
    app.kubernetes.io/component: sync
spec:
  schedule: "*/5 * * * *"
  timeZone: UTC
  concurrencyPolicy: Forbid
  successfulJobsHistoryLimit: 1
  failedJobsHistoryLimit: 3
  jobTemplate:
    spec:
      activeDeadlineSeconds: 280
      # The next pass is the retry.
      backoffLimit: 0
      template:
        metadata:
          labels:
            app.kubernetes.io/name: talos-etcd-backup
            app.kubernetes.io/component: sync
        spec:
          restartPolicy: Never
          serviceAccountName: talos-etcd-backup-sync
          enableServiceLinks: false
          tolerations:
            - {key: node-role.kubernetes.io/control-plane, operator: Exists, effect: NoSchedule}
          securityContext:
            runAsNonRoot: true
            runAsUser: 65532
            runAsGroup: 65532
            seccompProfile: {type: RuntimeDefault}
          containers:
            - name: sync
              image: localhost/talos-etcd-backup:dev
              args: [sync]
              env:
                - name: POD_NAME
                  valueFrom:
                    fieldRef: {fieldPath: metadata.name}
              resources:
                requests: {cpu: 100m, memory: 48Mi}
                limits: {memory: 96Mi}
              securityContext:
                allowPrivilegeEscalation: false
                capabilities: {drop: [ALL]}
                readOnlyRootFilesystem: true
              terminationMessagePolicy: FallbackToLogsOnError
