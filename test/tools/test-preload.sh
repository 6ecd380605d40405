#!/usr/bin/env bash
# SPDX-License-Identifier: BSD-3-Clause
# The preload library loads the module into any UCX that it knows, and harms nothing else.
# shellcheck disable=SC2016 # Inner shells expand what is in single quotes.
# shellcheck disable=SC2329 # test_case calls the functions.
set -euo pipefail
# shellcheck source=test/tools/common.sh
source "$(dirname "$0")/common.sh"

late_load=$CIS_BUILD_DIR/test/tools/late_load

preloaded() {
    LD_PRELOAD=$LD_PRELOAD:$shim "$@"
}

# The same output and status, with the shim really there and no UCX beside it.
unharmed() {
    prints "$("$@" 2>&1)" preloaded "$@"
}

libraries() {
    "$@" grep -o '[^/]*\.so[.0-9]*$' /proc/self/maps | sort -u
}
brings_nothing() {
    # Before glibc 2.34, libc came in pieces.
    comm -13 <(libraries env) <(libraries preloaded) | grep -vE '^lib(dl|pthread)[.-]'
}
test_case "it brings no other library" prints "${shim##*/}" brings_nothing

test_case "a shell" unharmed bash -c 'echo "$(echo a | cat)"; (exit 3); echo $?'
test_case "a program without UCX" unharmed sort --version
if command -v python3 >/dev/null; then
    test_case "Python" unharmed python3 -c 'import ctypes, ssl; print(1)'
    UCX_TLS=self,cuda test_case "GPU memory under a private UCX" prints cuda \
        preloaded python3 "$CIS_SOURCE_DIR/test/tools/memory_type.py" "$libdir/libucp.so.0"
fi
if [[ -x $apps_dir/mpi_check ]] && command -v mpirun >/dev/null; then
    test_case "a launcher" prints $'hello\nhello' preloaded run_mpi 2 echo hello
else
    echo "skip a launcher: built without MPI"
fi

plain=$("$late_load" "$libuct")
adds_only_ours() {
    local listed

    listed=$(preloaded "$late_load" "$libuct" 2>&1) && [[ $plain != *cuda_ipc_safe* ]] &&
        prints "$(sort <<<"$plain"$'\ncuda_ipc_safe')" sort <<<"$listed"
}
test_case "a program linked with UCX" exits 0 "Transport: cuda_safe" preloaded ucx_info -d
test_case "a late, private load" adds_only_ours
UCX_PLUGIN_PATH=$module_dir test_case "the plugin path as well" adds_only_ours
copy_build "$scratch/second"
LD_PRELOAD=$LD_PRELOAD:$scratch/second/${shim#"$CIS_BUILD_DIR"/} \
    test_case "two copies" adds_only_ours

stand_in=$CIS_BUILD_DIR/test/tools/.libs/other_dlsym.so
for order in "before:$stand_in:$shim" "after:$shim:$stand_in"; do
    test_case "a stand-in for dlsym ${order%%:*} us" exits 0 "cuda_safe/cuda" \
        env LD_PRELOAD="$LD_PRELOAD:${order#*:}" ucx_info -p -u t
done
LD_PRELOAD=$LD_PRELOAD:$stand_in test_case "the same with a late, private load" adds_only_ours

# stays_out LIBUCT REASON: one line, and then UCX's own modules as ever.
stays_out() {
    prints "cuda_ipc_safe is disabled: $2"$'\n'"$plain" preloaded "$late_load" "$1"
}

laid_out="but is laid out otherwise, as snapshots between releases are; use a release"
mkdir other
ln -s "$libdir"/{libuc[mst].so.0,ucx} other
test_case "a UCX of unknown version" stays_out "$scratch/other/libuct.so.0" \
    "no libucp beside libuct tells which UCX this is"
cp "$CIS_BUILD_DIR/test/tools/.libs/other_version.so" other/libucp.so.0
test_case "another series" stays_out "$scratch/other/libuct.so.0" \
    "this process runs UCX 1.9.7, and it knows 1.16 to 1.23"
for ((claimed = minor + 1; claimed <= 23; ++claimed)); do
    CIS_CLAIMED_MINOR=$claimed test_case "a snapshot that calls itself 1.$claimed" stays_out \
        "$scratch/other/libuct.so.0" "this UCX calls itself 1.$claimed, $laid_out"
done
((minor == 16)) || CIS_CLAIMED_MINOR=16 test_case "one that is newer than its number" stays_out \
    "$scratch/other/libuct.so.0" "this UCX calls itself 1.16, $laid_out"

if command -v patchelf >/dev/null; then
    make_wheel
    renamed=$scratch/wheel/libuct-12ab.so.0.0.0
    # The stock modules that are not renamed would bring the other UCX.
    export UCX_MODULE_DIR=$scratch/wheel/ucx
    all=$plain plain=$("$late_load" "$renamed")
    libuct=$renamed test_case "a renamed UCX" adds_only_ours
    unset UCX_MODULE_DIR
    plain=$all
else
    echo "skip a renamed UCX: patchelf is missing"
fi

cp "$shim" .
shim=$scratch/${shim##*/}
test_case "no module" stays_out "$libuct" "there is no libuct_cudaipcsafe.so.0 beside ${shim##*/}"
echo damaged >libuct_cudaipcsafe.so.0
test_case "a damaged module" stays_out "$libuct" "$scratch/libuct_cudaipcsafe.so.0: file too short"

end_script
