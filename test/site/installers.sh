#!/usr/bin/env bash
# SPDX-License-Identifier: BSD-3-Clause
# The wheel works when an installer lays it out otherwise than in a prefix.
# shellcheck disable=SC2329 # test_case calls the function.
set -euo pipefail
# shellcheck source=test/site/common.sh
source "$(dirname "$0")/common.sh"

uv=("$CIS_SITE_TOOLS/bin/uv" --quiet --offline --cache-dir "$scratch/cache")

# works FOLDER INSTALLER...
works() {
    "${@:2}" --no-index "$CIS_WHEEL" || return
    exits 0 "module +ok +$scratch/$1/.*plain +ok" "$1/bin/ucx-cuda-safe" doctor || return
    eval "$("$1/bin/ucx-cuda-safe" env --require)" && check_perftest tag_bw 1048576 20
}

test_case "pip install --target" works target python -m pip install --quiet --target target
"${uv[@]}" venv --python "$(type -P python)" linked
test_case "uv's symbolic links" works linked \
    "${uv[@]}" pip install --python linked --link-mode symlink
test_case "uv's --target" works both \
    "${uv[@]}" pip install --python linked --link-mode symlink --target both

# With uv for pip, which would take minutes to unpack NIXL's PyTorch, and with
# the wheel that was built from the checkout in the place of its dot.
readme_gives_nixl() {
    local wanted

    read -ra wanted < <(sed -n 's/^pip install \([^#]*\).*/\1/p' "$CIS_SOURCE_DIR/README.md")
    "${uv[@]}" venv --python "$(type -P python)" readme &&
        "${uv[0]}" pip install --quiet --no-cache --python readme "${wanted[@]/#./$CIS_WHEEL}" &&
        readme/bin/ucx-cuda-safe run -- readme/bin/python -c 'from nixl import nixl_agent'
}
test_case "the README's line gives NIXL" readme_gives_nixl

end_script
