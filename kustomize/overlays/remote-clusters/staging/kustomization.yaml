apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: etcd-backup
nameSuffix: -staging
resources:
  - ../../../base
patches:
  - patch: |-
      apiVersion: ichor.maesh.dev/v1alpha1
      kind: TalosEtcdBackup
      metadata:
        name: etcd
      spec:
        # Its talosconfig is read from the Secret staging-talosconfig.
        clusterRef: {name: staging}
        schedule: "5 */6 * * *"
        destination:
          s3: {prefix: staging}
transformers:
  - ../../../transformer
