apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: etcd-backup
nameSuffix: -prod
resources:
  - ../../../base
patches:
  - patch: |-
      apiVersion: ichor.maesh.dev/v1alpha1
      kind: TalosEtcdBackup
      metadata:
        name: etcd
      spec:
        # Its talosconfig is read from the Secret prod-talosconfig.
        clusterRef: {name: prod}
        schedule: "*/30 * * * *"
        destination:
          s3: {prefix: prod}
transformers:
  - ../../../transformer
