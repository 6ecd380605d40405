# SPDX-License-Identifier: BSD-3-Clause
# shellcheck shell=bash
# Builds the wheel, and installs it and others. Call `use_environment test`
# first: its compiler is what makes the wheel run on glibc 2.28.

# shellcheck source=contrib/lib/setup.sh
source "$(dirname "${BASH_SOURCE[0]}")/setup.sh"

# pip_install DIR ARGUMENT...: into a new virtual environment, unless it was
# made in the same way before.
pip_install() {
    local prefix=$1 stamp=$1/.installed-specs
    shift

    [[ ! -f $stamp || $(<"$stamp") != "$*" ]] || return 0
    say "Installing from PyPI into $prefix"
    python -m venv --clear --without-pip "$prefix"
    quietly "$prefix.log" python -m pip --python "$prefix/bin/python" install --no-compile "$@"
    echo "$*" >"$stamp"
}

# Prints the files that git does not ignore, each ended by a zero.
list_working_tree() {
    git -C "$CIS_SOURCE_DIR" ls-files -z --cached --others --exclude-standard "$@"
}

# Sets CIS_WHEEL, and builds it unless its sources are as they were.
use_wheel() {
    local folder=$CIS_WORK_DIR/wheel tools=$CIS_WORK_DIR/wheel-tools sum

    need git git
    sum=$(cd "$CIS_SOURCE_DIR" && list_working_tree src m4 ./*.{ac,am,toml,md} VERSION packaging |
        xargs -0 cat | sha256sum)
    if [[ ! -f $folder/sum || $(<"$folder/sum") != "$sum" ]]; then
        pip_install "$tools" auditwheel
        say "Building the wheel in $folder"
        rm -rf "$folder"
        quietly "$folder/build.log" env CC=gcc python -m pip wheel --no-deps \
            --wheel-dir "$folder/plain" "$CIS_SOURCE_DIR"
        quietly "$folder/repair.log" "$tools/bin/auditwheel" repair --only-plat \
            --plat "manylinux_2_28_$(uname -m)" --wheel-dir "$folder" "$folder"/plain/*.whl
        echo "$sum" >"$folder/sum"
    fi
    CIS_WHEEL=$(echo "$folder"/*.whl)
}

# install_wheel DIR: into that virtual environment, afresh and with no compiler.
install_wheel() {
    quietly "$1.log" env PATH=/nowhere "$(type -P python)" -m pip --python "$1/bin/python" \
        install --no-index --force-reinstall "$CIS_WHEEL"
}

use_wheel_and_simulator() {
    use_environment test
    use_wheel
    configure_test_build
    run_make test/sim test/apps test/tools
    choose_driver
}

# use_nixl VERSION: sets CIS_NIXL to an environment with it, but no PyTorch.
use_nixl() {
    CIS_NIXL=$CIS_WORK_DIR/nixl-$1
    pip_install "$CIS_NIXL" --no-deps "nixl-cu12==$1" numpy
}

# run_client DIR SCRIPT: installs the wheel in that environment, and runs a
# script of test/clients with its command and its python.
run_client() {
    local sim=() output status=0

    install_wheel "$1"
    [[ $CIS_DRIVER == gpu ]] || sim=("$CIS_SOURCE_DIR/contrib/sim")
    output=$(PATH=$1/bin:$CIS_UCX_PREFIX/bin:$PATH CIS_INSTALLED=$1 timeout 600 "${sim[@]}" \
        bash "$CIS_SOURCE_DIR/test/clients/$2" 2>&1 </dev/null) || status=$?
    if ((status != 0)); then
        echo "$output"
        die "$2 failed in $1"
    fi
    sed -n "s|^ok |PASS ${1##*/}: |p; s|^skip |SKIP ${1##*/}: |p" <<<"$output"
    echo "$(grep -c '^ok ' <<<"$output") passed, 0 failed, $(grep -c '^skip ' <<<"$output") skipped"
}
