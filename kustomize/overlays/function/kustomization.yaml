# Any number of backups, in any namespaces, with talos-etcd-backup on PATH:
#   kustomize build --enable-alpha-plugins --enable-exec . | kubectl apply -f -
# Without --enable-exec, kustomize skips the function silently and no CronJob is rendered.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - backups.yaml
components:
  - ../../components/references
transformers:
  - render.yaml
