#!/usr/bin/env bash
# SPDX-License-Identifier: BSD-3-Clause
# Slices of PyTorch's and CuPy's arrays go over cuda_safe, wherever python3 has
# either. On the simulated driver, a stand-in takes PyTorch's place.
# shellcheck disable=SC2329 # test_case calls the functions.
set -euo pipefail
# shellcheck source=test/apps/launch.sh
source "$(dirname "$0")/../apps/launch.sh"
start_script

here=$CIS_SOURCE_DIR/test/frameworks
libucp=$(find "$CIS_UCX_PREFIX"/lib* -maxdepth 2 -name libucp.so.0 -print -quit)
frameworks=(torch cupy) ended=77
if [[ -n ${CUDASIM_WORLD:-} ]]; then
    export PYTHONPATH=$here/stand_in
    frameworks=(torch)
fi

# Fails unless the output in $printed is that of a good run.
went_directly() {
    local sent

    echo "$printed"
    sent=$(sed -n 's/^sent //p' <<<"$printed")
    ((ended == 0)) && check_route "$sent" "$sent" "$printed"
}

for name in "${frameworks[@]}"; do
    if ! python3 -c "import importlib.util as u; exit(not u.find_spec('$name'))" 2>/dev/null; then
        echo "skip $name: python3 does not have it"
        continue
    fi

    ended=0
    printed=$(UCX_CUDA_IPC_SAFE_REPORT=y UCX_RNDV_THRESH=0 UCX_RNDV_FRAG_MEM_TYPES=host \
        python3 -B "$here/slices.py" "$name" "$libucp" 2>&1) || ended=$?
    if ((ended == 77)); then
        echo "skip $name: ${printed%%$'\n'*}"
    else
        test_case "$name${CUDASIM_WORLD:+ (a stand-in)}" went_directly
    fi
done

if [[ -n ${CUDASIM_WORLD:-} ]] && ((ended == 0)); then
    MISPLACE=1 test_case "wrong bytes are noticed" fails_with "wrong bytes" \
        python3 -B "$here/slices.py" torch "$libucp"
fi

end_script
