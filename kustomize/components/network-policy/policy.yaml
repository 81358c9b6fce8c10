# Nothing may connect in. Add the port of your store, proxy or monitor if it is not here.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: talos-etcd-backup
  namespace: etcd-backup
  labels:
    app.kubernetes.io/name: talos-etcd-backup
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: talos-etcd-backup
  policyTypes: [Ingress, Egress]
  egress:
    - ports:
        - {port: 53, protocol: UDP}
        - {port: 53, protocol: TCP}
        - {port: 443, protocol: TCP}
        - {port: 6443, protocol: TCP} # the API server
        - {port: 9000, protocol: TCP} # MinIO
        - {port: 50000, protocol: TCP} # Talos
