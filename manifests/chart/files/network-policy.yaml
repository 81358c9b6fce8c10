# Written by `make generate`. Do not edit.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  labels:
    app.kubernetes.io/name: talos-etcd-backup
  name: talos-etcd-backup
  namespace: etcd-backup
spec:
  egress:
  - ports:
    - port: 53
      protocol: UDP
    - port: 53
      protocol: TCP
    - port: 443
      protocol: TCP
    - port: 6443
      protocol: TCP
    - port: 9000
      protocol: TCP
    - port: 50000
      protocol: TCP
  podSelector:
    matchLabels:
      app.kubernetes.io/name: talos-etcd-backup
  policyTypes:
  - Ingress
  - Egress
