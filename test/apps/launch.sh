# SPDX-License-Identifier: BSD-3-Clause
# shellcheck shell=bash
# Runs ucx_perftest and MPI programs over cuda_safe, and checks their route.
#
# The caller provides a driver (contrib/sim, or a GPU), CIS_BUILD_DIR, and an
# environment in which UCX loads the module (use_built_module). Variables that
# it has set, such as UCX_TLS, win over the defaults here.

apps_dir=${CIS_BUILD_DIR:?}/test/apps
launch_library=${BASH_SOURCE[0]}

# Sets up the environment; call it once, before anything else here.
use_cuda_safe() {
    export UCX_TLS=${UCX_TLS:-self,posix,sysv,cuda_copy,cuda_safe}
    export UCX_NET_DEVICES=${UCX_NET_DEVICES:-lo}

    # UCM would spin for 50 ms at each hook. Older UCX warns about the variable.
    if [[ $(UCX_MEM_BISTRO_GRACE_DURATION=0 ucx_info -c) == *BISTRO_GRACE* ]]; then
        export UCX_MEM_BISTRO_GRACE_DURATION=0
    fi

    # There may be more ranks than cores.
    export OMPI_MCA_mpi_yield_when_idle=1
}

# isolated COMMAND...: runs it with loopback as its only network, where that is
# permitted, under a time limit. These servers listen on every address.
isolated() {
    local limit=(timeout --kill-after=5 "${CIS_APP_TIMEOUT:-200}")

    if "$apps_dir/loopback_only" true 2>/dev/null; then
        "${limit[@]}" "$apps_dir/loopback_only" "$@"
    else
        "${limit[@]}" "$@"
    fi
}

# run_mpi RANKS PROGRAM...: with Open MPI 5. Left alone, it would bypass UCX on
# a machine without InfiniBand, and conda's build would ignore device memory.
run_mpi() {
    local ranks=$1
    shift

    isolated mpirun -n "$ranks" --allow-run-as-root --oversubscribe \
        --bind-to none --mca pml ucx --mca osc ucx --mca btl self \
        --mca opal_common_ucx_tls any --mca opal_common_ucx_devices any \
        --mca opal_cuda_support 1 "$@"
}

# run_mpi_check RANKS OPTION...: mpi_check checks its own route. Without the
# threshold, UCP would rightly send small messages through the host.
run_mpi_check() {
    UCX_RNDV_THRESH=0 run_mpi "$1" "$apps_dir/mpi_check" "${@:2}"
}

is_listening() {
    grep -Eq ":$(printf %04X "$1") [0:]+ 0A " /proc/net/tcp
}

perftest_pair() {
    local port=$((20000 + RANDOM % 10000)) server status=0

    while is_listening "$port"; do
        ((++port))
    done

    ucx_perftest -p "$port" "$@" &
    server=$!
    until is_listening "$port"; do
        kill -0 "$server" 2>/dev/null || return 1
        sleep 0.02
    done

    ucx_perftest 127.0.0.1 -p "$port" "$@" || status=$?
    ((status == 0)) || kill "$server" 2>/dev/null
    wait "$server" && return "$status"
}

# run_perftest OPTION...: a server and a client, both with these options.
run_perftest() {
    # shellcheck disable=SC2016 # The inner shell expands these.
    isolated bash -c 'source "$0" && perftest_pair "$@"' "$launch_library" "$@"
}

# report_total PREFIX NAME OUTPUT: the sum of NAME over the report lines of the
# plugin (cuda_safe) or the simulator (cudasim).
report_total() {
    local line total=0

    while read -r line; do
        if [[ $line =~ $1\[[^]]*\]:.*\ $2=([0-9]+) ]]; then
            total=$((total + BASH_REMATCH[1]))
        fi
    done <<<"$3"
    echo "$total"
}

# check_route LEAST MOST OUTPUT: by the report lines in OUTPUT, the plugin
# carried that many bytes, with no fallback or failure. If the simulator reported
# too, its other copies must be too few to have staged the messages.
check_route() {
    local least=$1 most=$2 output=$3 carried trouble other

    carried=$(($(report_total cuda_safe put_bytes "$output") +
        $(report_total cuda_safe get_bytes "$output")))
    trouble=$(($(report_total cuda_safe fallbacks "$output") +
        $(report_total cuda_safe failed_ops "$output")))
    other=$(($(report_total cudasim bytes_host "$output") +
        $(report_total cudasim bytes_local "$output")))
    if ((carried < least || carried > most || trouble || other * 100 > least)); then
        echo "cuda_safe carried $carried of $least bytes, with $trouble" \
            "fallbacks and failures; $other bytes were copied otherwise" >&2
        return 1
    fi
}

# check_perftest TEST SIZE COUNT [OPTION...]: runs it on CUDA memory, prints its
# output, and checks its route. It does not look at the data; mpi_check does.
check_perftest() {
    local test=$1 size=$2 count=$3 output status=0 directions=1
    shift 3

    [[ $test != *_lat ]] || directions=2
    output=$(UCX_CUDA_IPC_SAFE_REPORT=y CUDASIM_REPORT=1 run_perftest \
        -m cuda -t "$test" -s "$size" -n "$count" -w 0 -f "$@" 2>&1) || status=$?
    grep -v '^cudasim\[[0-9]*\]:.* calls=' <<<"$output"

    # Some tests end with one more message, or with a flag.
    ((status == 0)) && check_route $((directions * size * count)) \
        $((directions * size * (count + 1) + 16)) "$output"
}

# For test scripts.

# The clients are not instrumented, so they cannot load a module that is.
start_script() {
    if [[ -n ${CIS_SANITIZE:-} ]]; then
        echo "a sanitized module needs a sanitized client"
        exit 77
    fi

    use_cuda_safe
    failures=0
}

need_mpi() {
    if [[ ! -x $apps_dir/mpi_check ]] || ! command -v mpirun >/dev/null; then
        echo "built without MPI"
        exit 77
    fi
}

# test_case NAME COMMAND...: prints its output and then its verdict. A warning
# or an error from UCX fails it.
test_case() {
    local name=$1 output status=0 start=$SECONDS
    shift

    output=$("$@" 2>&1) || status=$?
    echo "$output"
    echo "# $((SECONDS - start)) s"
    if ((status == 0)) && [[ ! $output =~ \ UCX\ +(WARN|ERROR) ]]; then
        echo "ok $name"
    else
        echo "not ok $name"
        ((++failures))
    fi
}

# fails_with TEXT COMMAND...: for showing that a check can fail.
fails_with() {
    local text=$1 output
    shift

    # An aborting mpirun prints a null byte, which bash would complain about.
    if output=$(set -o pipefail && "$@" 2>&1 | tr -d '\0') || [[ $output != *"$text"* ]]; then
        echo "$output"
        return 1
    fi
}

end_script() {
    exit $((failures != 0))
}
