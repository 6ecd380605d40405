# SPDX-License-Identifier: BSD-3-Clause
name: CI

on:
  push:
    branches: [main]
    tags: ["v*"]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  check:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: mamba-org/setup-micromamba@v2
      - uses: actions/cache@v4
        with:
          path: .work/ccache
          key: ccache-${{ github.sha }}
          restore-keys: ccache-
      # The tests of containers need user namespaces, which Ubuntu restricts.
      - run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      - name: Check a change
        if: github.ref_type != 'tag' && github.event_name != 'workflow_dispatch'
        run: .ci/run
      - name: Check a release
        if: github.ref_type == 'tag' || github.event_name == 'workflow_dispatch'
        run: sudo --preserve-env env "PATH=$PATH" .ci/run --all
      - uses: actions/upload-artifact@v4
        if: failure()
        with:
          name: logs
          include-hidden-files: true
          path: |
            .work/ci-*
            .work/build*/test-logs/*.log
