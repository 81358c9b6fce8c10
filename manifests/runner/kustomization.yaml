# All but the CRD and the namespace, so that `kubectl delete -k manifests/runner` uninstalls without losing either.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - rbac.yaml
  - user-roles.yaml
  - policy.yaml
configurations:
  - references.yaml
