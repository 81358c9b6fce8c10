# One backup and its CronJob. An overlay patches the backup, and lists ../transformer to carry that to the CronJob.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - backup.yaml
  - cronjob.yaml
components:
  - ../components/references
