# The real programs that the tests, the demo and the benchmark run against.
channels: [conda-forge]
dependencies:
  - actionlint=1.7
  - age=1.3
  - cargo-deny=0.19
  - etcd=3.4
  - garage=2.2
  - kubernetes-client=1.34
  - kubernetes-helm=4
  - kubernetes-node=1.34
  - kubernetes-server=1.34
  - kustomize=5.8
  - minio-client
  - minio-server=2025
  - prometheus=2.34
  - seaweedfs=4
  - shellcheck=0.11
  - talosctl=1.12
  - zstd=1.5
