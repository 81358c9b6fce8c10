# Lets name prefixes, suffixes and generated hashes reach the fields that hold those names.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
configurations:
  - references.yaml
