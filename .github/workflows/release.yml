# Set the variable IMAGE (REGISTRY/REPOSITORY), then push a tag such as v0.1.0.
# A registry that does not take the workflow's own token also needs the variable REGISTRY_USER and the secret REGISTRY_PASSWORD.
name: release
on:
  push:
    tags: ["v*"]
permissions:
  contents: read
jobs:
  test:
    uses: ./.github/workflows/ci.yml

  build:
    strategy:
      matrix:
        include:
          - {runner: ubuntu-24.04, platform: linux-amd64}
          - {runner: ubuntu-24.04-arm, platform: linux-arm64}
          - {runner: macos-15, platform: darwin-arm64, target: aarch64-apple-darwin}
          - {runner: macos-15, platform: darwin-amd64, target: x86_64-apple-darwin}
    runs-on: ${{ matrix.runner }}
    env:
      PLATFORM: ${{ matrix.platform }}
      RUST_TARGET: ${{ matrix.target }}
    steps:
      - uses: actions/checkout@v4
      - name: The tag is the crate's version
        run: grep -qx "version = \"${GITHUB_REF_NAME#v}\"" Cargo.toml
      - run: rustup toolchain install 1.95 --profile minimal && rustup default 1.95 && mkdir out
      - if: runner.os == 'Linux'
        run: |
          sudo apt-get update && sudo apt-get install --yes buildah
          make image
          cp dist/talos-etcd-backup "out/talos-etcd-backup-$PLATFORM"
          cp dist/image.tar "out/image-$PLATFORM.tar"
      - if: runner.os == 'macOS'
        run: |
          rustup target add "$RUST_TARGET"
          cargo build --locked --release --target "$RUST_TARGET"
          cp "target/$RUST_TARGET/release/talos-etcd-backup" "out/talos-etcd-backup-$PLATFORM"
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.platform }}
          path: out

  publish:
    needs: [test, build]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
      packages: write
    env:
      IMAGE: ${{ vars.IMAGE }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/download-artifact@v4
        with:
          path: out
          merge-multiple: true
      - uses: mamba-org/setup-micromamba@v2
      - run: make tools && echo "$PWD/.tools/bin" >>"$GITHUB_PATH"
      - name: Push one image for both architectures
        env:
          REGISTRY_USER: ${{ vars.REGISTRY_USER || github.actor }}
          REGISTRY_PASSWORD: ${{ secrets.REGISTRY_PASSWORD || github.token }}
        run: |
          : "${IMAGE:?set the repository variable IMAGE}"
          buildah login --username "$REGISTRY_USER" --password-stdin "${IMAGE%%/*}" <<<"$REGISTRY_PASSWORD"
          buildah manifest create release
          for archive in out/image-*.tar; do buildah manifest add release "docker-archive:$archive"; done
          buildah manifest push --all --digestfile digest release "docker://$IMAGE:${GITHUB_REF_NAME#v}"
      - name: Publish binaries, pinned manifests and checksums
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          .ci/pin-manifests.sh "$IMAGE@$(cat digest)" out
          (cd out && sha256sum -- * >../SHA256SUMS)
          gh release create "$GITHUB_REF_NAME" --generate-notes out/* SHA256SUMS
