name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

env:
  GH_TOKEN: ${{ github.token }}

jobs:
  # Each architecture builds natively, from the same Dockerfile that users have.
  linux:
    strategy:
      matrix:
        include:
          - {arch: amd64, runner: ubuntu-24.04}
          - {arch: arm64, runner: ubuntu-24.04-arm}
    runs-on: ${{ matrix.runner }}
    permissions: {contents: read, packages: write}
    env:
      ARCH: ${{ matrix.arch }}
    steps:
      - uses: actions/checkout@v4
        with: {persist-credentials: false}
      - run: |
          grep -Fqx "appVersion: ${GITHUB_REF_NAME#v}" helm/Chart.yaml
          image=ghcr.io/${GITHUB_REPOSITORY,,}:${GITHUB_REF_NAME#v}-$ARCH
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          docker build --tag "$image" .
          docker push "$image"
          docker build --target binaries --output dist .
          tar -czf "faultline-linux-$ARCH.tar.gz" LICENSE -C dist faultline chaos-daemon
      - uses: actions/upload-artifact@v4
        with: {name: "linux-${{ matrix.arch }}", path: "*.tar.gz"}

  macos:
    runs-on: macos-15
    steps:
      - uses: actions/checkout@v4
        with: {persist-credentials: false}
      - run: |
          rustup toolchain install 1.95 --profile minimal
          cargo +1.95 build --locked --release --package faultline
          tar -czf faultline-macos-arm64.tar.gz LICENSE -C target/release faultline
      - uses: actions/upload-artifact@v4
        with: {name: macos, path: "*.tar.gz"}

  publish:
    needs: [linux, macos]
    runs-on: ubuntu-24.04
    # The ID token signs the image, so there is no key to keep.
    permissions: {contents: write, packages: write, id-token: write}
    steps:
      - uses: actions/checkout@v4
        with: {persist-credentials: false}
      - uses: actions/download-artifact@v4
        with: {path: release, merge-multiple: true}
      - uses: sigstore/cosign-installer@v3
      # The image holds only static programs, so the lock file is what says what is in it.
      - uses: anchore/sbom-action@v0
        with: {file: Cargo.lock, format: spdx-json, output-file: release/faultline.spdx.json, upload-artifact: false, upload-release-assets: false}
      - run: |
          repository=ghcr.io/${GITHUB_REPOSITORY,,} version=${GITHUB_REF_NAME#v}
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          docker buildx imagetools create --tag "$repository:$version" "$repository:$version"-{amd64,arm64}
          digest=$(docker buildx imagetools inspect "$repository:$version" --format '{{json .Manifest}}' | jq -r .digest)
          cosign sign --yes --recursive "$repository@$digest"
          cosign attest --yes --type spdxjson --predicate release/faultline.spdx.json "$repository@$digest"
          scripts/krew-manifest release "$GITHUB_REPOSITORY" "$GITHUB_REF_NAME" >release/faultline.yaml
          # The published chart installs with no values.
          sed -i "s|repository: localhost/faultline|repository: $repository|" helm/values.yaml
          helm package helm --version "$version" --destination release
          helm registry login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          helm push "release/faultline-$version.tgz" "oci://${repository%/*}/charts"
          (cd release && sha256sum -- * >../SHA256SUMS)
          gh release create "$GITHUB_REF_NAME" --generate-notes release/* SHA256SUMS
