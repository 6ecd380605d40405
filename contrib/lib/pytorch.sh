# SPDX-License-Identifier: BSD-3-Clause
# shellcheck shell=bash
# Installs what the examples need. Call `use_environment test` first.

# shellcheck source=contrib/lib/setup.sh
source "$(dirname "${BASH_SOURCE[0]}")/setup.sh"

# Sets CIS_PYTORCH to a virtual environment with examples/requirements.txt. It
# takes uv, which unpacks those 6 GB on every core.
use_pytorch() {
    local wanted=$CIS_SOURCE_DIR/examples/requirements.txt

    CIS_PYTORCH=$CIS_WORK_DIR/pytorch
    ! cmp --silent "$wanted" "$CIS_PYTORCH/requirements.txt" || return 0
    say "Installing from PyPI into $CIS_PYTORCH"
    python -m venv --clear --without-pip "$CIS_PYTORCH"
    quietly "$CIS_PYTORCH.log" uv pip install --no-cache \
        --python "$CIS_PYTORCH/bin/python" --requirements "$wanted"
    cp "$wanted" "$CIS_PYTORCH"
}
