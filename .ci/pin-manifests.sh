#!/usr/bin/env bash
# Writes a release's manifests, kustomize tree and chart into FOLDER, with every image pinned.
# Usage: pin-manifests.sh REGISTRY/REPOSITORY@sha256:DIGEST FOLDER
set -euo pipefail
image=$1
out=$(realpath -m "$2")
name=${image%@*}
digest=${image#*@}

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cp -r "$(dirname "$0")"/../{manifests,kustomize} "$work"
cd "$work"
find kustomize -name '*.yaml' -exec sed -i -E \
  -e "s#image: (localhost|registry\.example\.com)/talos-etcd-backup:.*#image: $image#" \
  -e "s#- name: localhost/talos-etcd-backup\$#- name: $name#" \
  -e "s#newName: registry\.example\.com/talos-etcd-backup#newName: $name#" \
  -e "s#newTag: .*#digest: $digest#" {} +
sed -i -E \
  -e "s#^  registry: .*#  registry: ${name%%/*}#" \
  -e "s#^  repository: .*#  repository: ${name#*/}#" \
  -e "s#^  digest: .*#  digest: $digest#" manifests/chart/values.yaml

mkdir -p "$out"
kustomize build manifests >"$out/install.yaml"
helm package --destination "$out" manifests/chart >/dev/null
tar -czf "$out/manifests.tar.gz" manifests kustomize
