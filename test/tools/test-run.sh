#!/usr/bin/env bash
# SPDX-License-Identifier: BSD-3-Clause
# ucx-cuda-safe run and env: the settings, the command, and bad input.
# shellcheck disable=SC2016 # Inner shells expand what is in single quotes.
# shellcheck disable=SC2329 # test_case calls the functions.
set -euo pipefail
# shellcheck source=test/tools/common.sh
source "$(dirname "$0")/common.sh"

# sets NAME VALUE [SETTING...]: and a second run inside the first keeps it.
sets() {
    prints "$2" env "${@:3}" "$tool" run ${option:+"$option"} printenv "$1" &&
        prints "$2" env "${@:3}" "$tool" run ${option:+"$option"} \
            "$tool" run ${option:+"$option"} printenv "$1"
}

leaves_unset() {
    exits 1 '^$' env "${@:2}" "$tool" run "$(type -P printenv)" "$1"
}

# keeps_and_says NAME VALUE MESSAGE
keeps_and_says() {
    prints "ucx-cuda-safe: $1=$2 $3"$'\n'"$2" env "$1=$2" "$tool" run printenv "$1"
}

test_case "UCX_TLS unset" leaves_unset UCX_TLS
while read -r given expected; do
    test_case "UCX_TLS=$given" sets UCX_TLS "$expected" UCX_TLS="$given"
done <<EOF
all                       all
^tcp,ib                   ^tcp,ib
^cuda_ipc,tcp             ^cuda_ipc,tcp
rc,sm                     rc,sm,cuda_copy,cuda_ipc
\\cuda_ipc,\\cuda_copy    \\cuda_ipc,\\cuda_copy
sm,cuda,ud:aux            sm,cuda,ud:aux
cuda_safe,,sm,            cuda_safe,sm,cuda_copy,cuda_ipc
sm,cuda_ipc_safe          sm,cuda_safe,cuda_copy,cuda_ipc
cuda_ipc2,xcuda           cuda_ipc2,xcuda,cuda_copy,cuda_ipc
EOF
for name in cuda cuda_copy cuda_safe; do
    test_case "UCX_TLS=^$name" keeps_and_says UCX_TLS "^tcp,$name" \
        "turns off $name, so cuda_safe will not be used"
done
test_case "required, but turned off" exits 125 "turns off cuda," \
    env UCX_TLS=^cuda "$tool" run --require true

option=--keep-stock test_case "keep stock" sets CUDA_SAFE_RUN replace,keep-stock

loaded=$(realpath "$shim")
test_case "the module is loaded" sets LD_PRELOAD "$loaded" LD_PRELOAD=
test_case "beside the user's own" sets LD_PRELOAD "libm.so.6:$loaded" LD_PRELOAD=libm.so.6
test_case "a program with ASan may start" sets ASAN_OPTIONS a=1:verify_asan_link_order=0 \
    ASAN_OPTIONS=a=1
test_case "a plugin path in ucx.conf is not hidden" leaves_unset UCX_PLUGIN_PATH
test_case "NIXL's deep binding" sets UCX_MODULES cuda,cudaipcsafe UCX_MODULES=cuda \
    NIXL_UCX_DEEPBIND=1

away="keeps Open MPI away from UCX, and so from cuda_safe"
mpi_variables() {
    env "${@:2}" "$tool" run ${1:+"$1"} env | grep -E '^(OMPI|PMIX|MPI)' | cut -d= -f1 | sort | xargs
}
unset "${!OMPI@}" "${!PMIX@}" "${!MPI@}"
forwarding=PMIX_MCA_pmdl_ompi_include_envars
test_case "UCX is preferred, and nothing is forced" prints \
    "OMPI_MCA_opal_common_ucx_devices OMPI_MCA_opal_common_ucx_tls $forwarding" mpi_variables ""
test_case "--no-mpi" prints OMPI_MCA_pml mpi_variables --no-mpi OMPI_MCA_pml=ob1
test_case "pml, a list" sets OMPI_MCA_pml ucx,ob1 OMPI_MCA_pml=ucx,ob1
test_case "pml, another denied" sets OMPI_MCA_pml ^ob1 OMPI_MCA_pml=^ob1
test_case "pml, another chosen" keeps_and_says OMPI_MCA_pml ob1 "$away"
test_case "osc, denied" keeps_and_says OMPI_MCA_osc ^rdma,ucx "$away"
test_case "a synonym is respected" leaves_unset OMPI_MCA_opal_common_ucx_devices \
    OMPI_MCA_pml_ucx_devices=mlx5_0

mkdir -p site/{bin,etc} user/.openmpi
touch site/bin/ompi_info
printf '# pml = ucx\r\n pml\t=  ob1 \r\npml_ucx_tls=rc_mlx5' |
    tee site/etc/openmpi-mca-params.conf user/.openmpi/mca-params.conf >named.conf
for place in PATH="$scratch/site/bin:$PATH" HOME="$scratch/user" OPAL_SYSCONFDIR=site/etc \
    OMPI_MCA_mca_base_param_files=missing,named.conf; do
    test_case "a parameter file by ${place%%=*}" leaves_unset OMPI_MCA_opal_common_ucx_tls "$place"
done
cp "$(type -P true)" site/bin/mpirun
test_case "a file that keeps UCX out" prints \
    "ucx-cuda-safe: pml=ob1 in $scratch/site/etc/openmpi-mca-params.conf $away" "$tool" run site/bin/mpirun

awkward=("" " a  b " '*' '$HOME' "it's" '"' $'x\ny' -- --help $'\xff')
test_case "arguments" prints "$(printf '[%s]' "${awkward[@]}")" \
    "$tool" run -- printf '[%s]' "${awkward[@]}"
test_case "exit status" exits 42 '^$' "$tool" run sh -c 'exit 42'
test_case "input" prints hello sh -c 'echo hello | "$0" run cat' "$tool"
test_case "closed descriptors" prints replace sh -c '"$0" run printenv CUDA_SAFE_RUN <&- 2>&-' "$tool"

# A launcher hands its ranks descriptors, and signals them by process id.
same_as_direct() {
    prints "$(env --ignore-signal=CHLD,HUP "$@" 3</dev/null)" \
        env --ignore-signal=CHLD,HUP "$tool" run "$@" 3</dev/null
}
test_case "descriptors" same_as_direct ls /proc/self/fd
test_case "signal dispositions" same_as_direct grep -E '^Sig(Ign|Blk)' /proc/self/status

receives_signal() {
    local pid status=0

    mkfifo started
    "$tool" run sh -c 'echo $$ >started; exec sleep 200' &
    read -r pid <started
    kill -s TERM $!
    wait $! || status=$?
    ((pid == $! && status == 128 + 15))
}
test_case "signals" receives_signal

same_environment() {
    local show='env -u _ -u SHLVL | sort'

    export ASAN_OPTIONS=$'it\'s $(false) `x`\n\\'
    prints "$("$tool" run sh -c "$show")" sh -c 'eval "$("$0" env)" && '"$show" "$tool"
}
test_case "env gives what run gives" same_environment

if [[ $CIS_DRIVER == sim ]]; then
    test_case "run on a login node" prints sm,cuda \
        without_driver UCX_TLS=sm,cuda "$tool" run printenv UCX_TLS
fi

copy_build "$scratch/moved"
ln -s moved/src/tools/ucx-cuda-safe link
test_case "moved, through a link" exits 0 "LD_PRELOAD='[^']*$scratch/moved/src/" ./link env
rm moved/src/tools/ucx-cuda-safe-probe
test_case "without its probe" prints replace ./link run printenv CUDA_SAFE_RUN
mv moved "a b"
test_case "a space in its path" exits 0 "Transport: cuda_safe" "a b/src/tools/ucx-cuda-safe" run ucx_info -d
mv "a b" a:b
test_case "a colon in its path" exits 125 "without a colon" a:b/src/tools/ucx-cuda-safe env
cp "$tool" alone
test_case "without its module" exits 125 "no libuct_cudaipcsafe.so.0 in" ./alone run true

test_case "--version" exits 0 "^ucx-cuda-safe [0-9.]+ .for UCX 1.16 to 1.23.$" ./alone --version
test_case "--help" exits 0 "^Usage: " ./alone doctor --help
test_case "no verb" exits 2 "^Usage: " "$tool"
test_case "a wrong verb" exits 2 "'mpirun' is not run" "$tool" mpirun
test_case "no command" exits 2 "needs a command" "$tool" run --
test_case "a wrong option" exits 2 "run has no option '--json'" "$tool" run --json true
test_case "a stray argument" exits 2 "takes no argument 'x'" "$tool" env x
for seconds in "" 0 -1 1s 99999999999999999999; do
    test_case "--timeout=$seconds" exits 2 "not '$seconds'" "$tool" doctor --timeout="$seconds"
done
test_case "a missing command" exits 127 "cannot run './missing'" "$tool" run ./missing
test_case "not a program" exits 126 "Permission denied" "$tool" run site/bin/ompi_info
test_case "a full disk" exits 125 "cannot write" sh -c '"$0" env >/dev/full' "$tool"

manual_is_complete() {
    local word

    for word in $("$tool" --help | grep -oE -e '--[a-z-]+') \
        $("$tool" env | grep -oP '^export (OMPI_MCA_)?\K\w+'); do
        grep -qF -e "${word//-/\\-}" "$CIS_SOURCE_DIR/src/tools/ucx-cuda-safe.1" ||
            { echo "the man page lacks $word" && return 1; }
    done
}
test_case "the man page names every option and variable" manual_is_complete

end_script
