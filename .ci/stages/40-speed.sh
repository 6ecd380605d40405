# SPDX-License-Identifier: BSD-3-Clause
# shellcheck shell=bash
# The copy kernel, without a GPU.

add_stage ptx "the copy kernel: regenerated, assembled, interpreted and sanitized"
stage_ptx() {
    local prefix=$CIS_WORK_DIR/ptxas architecture

    use_environment test ci
    contrib/make-ptx --check
    python3 -B test/kernel/interpret.py

    conda_install "$prefix" cuda-nvcc-tools=12.9
    python3 -B test/kernel/interpret.py --print >"$prefix/copy.ptx"
    for architecture in 50 60 70 75 80 86 89 90 100 103 120; do
        "$prefix/bin/ptxas" --warning-as-error --warn-on-local-memory-usage \
            --gpu-name "sm_$architecture" --output-file /dev/null "$prefix/copy.ptx"
    done

    gcc -O1 -g -Wall -Wextra -Werror -fsanitize=address,undefined \
        -fno-sanitize-recover=all -o "$prefix/on_host" test/kernel/on_host.c
    "$prefix/on_host"

    gcc -Wall -Wextra -Werror -o "$prefix/choices" test/kernel/choices.c \
        src/tools/compare/choose.c
    "$prefix/choices"
}

add_stage kernel "the model, the sweeps and the fault tests with the copy kernel on"
stage_kernel() {
    use_environment test
    configure_test_build
    run_make tests
    UCX_CUDA_IPC_SAFE_KERNEL=force UCX_CUDA_IPC_SAFE_KERNEL_MIN_PIECES=1 \
        UCX_CUDA_IPC_SAFE_KERNEL_TIMEOUT=1000s \
        run_tests '^gtest/.*:(Model|(Arena)?Sweep|Faults|GpuFault)\.'
}
