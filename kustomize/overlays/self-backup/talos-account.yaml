# Talos fills a Secret of the same name with a talosconfig, and renews it. Do not create that Secret.
apiVersion: talos.dev/v1alpha1
kind: ServiceAccount
metadata:
  name: etcd-backup-talos
spec:
  roles: [os:etcd:backup]
