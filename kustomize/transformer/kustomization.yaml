# List this folder under `transformers:`, which runs after an overlay's patches. As a component it would run before them.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - carry.yaml
