# `render --patch` takes this same file.
apiVersion: batch/v1
kind: CronJob
metadata:
  name: etcd
spec:
  jobTemplate:
    spec:
      template:
        spec:
          imagePullSecrets:
            - name: registry-login
          nodeSelector:
            node-role.kubernetes.io/control-plane: ""
          priorityClassName: system-cluster-critical
          containers:
            - name: backup
              imagePullPolicy: IfNotPresent
              resources:
                limits:
                  memory: 128Mi
              env:
                - name: HTTPS_PROXY
                  value: http://proxy.internal.example:3128
                - name: NO_PROXY
                  value: .internal.example
