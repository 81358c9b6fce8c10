# Runs `sync` every five minutes, for people who edit the live backup.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - rbac.yaml
  - cronjob.yaml
