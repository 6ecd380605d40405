#!/bin/sh
# SPDX-License-Identifier: BSD-3-Clause
# Generates configure. Needed in a git checkout, not in a release tarball.
set -eu

for tool in autoreconf automake libtoolize; do
    if ! command -v "$tool" >/dev/null; then
        echo "autogen.sh: no $tool: install autoconf, automake and libtool" >&2
        exit 1
    fi
done

cd "$(dirname "$0")"
exec autoreconf --install "$@"
