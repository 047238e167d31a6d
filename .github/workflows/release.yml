# Publishes a release for a tag such as v0.1.0. The Action downloads its files by these names.
name: release
on:
  push:
    tags: ["v*"]
permissions:
  contents: read
jobs:
  build:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - name: Check that the tag is the program's version
        run: grep -F "project(namegate VERSION ${GITHUB_REF_NAME#v} " CMakeLists.txt
      - name: Let the tests' users make namespaces
        run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      - name: Build and try each file
        run: sudo scripts/test-install package-12 package-13 bare-12 bare-13 busybox twice arm64
      - uses: actions/upload-artifact@v5
        with:
          name: files
          path: build-install/files
          if-no-files-found: error
  publish:
    needs: build
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v6
        with:
          name: files
      - name: Publish
        env:
          GH_TOKEN: ${{ github.token }}
        run: gh release create "$GITHUB_REF_NAME" --repo "$GITHUB_REPOSITORY" --verify-tag --generate-notes ./*
