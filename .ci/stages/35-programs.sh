# SPDX-License-Identifier: BSD-3-Clause
# shellcheck shell=bash
# The examples, on real PyTorch, NIXL and Ray.

# shellcheck source=contrib/lib/wheel.sh
source "$CIS_SOURCE_DIR/contrib/lib/wheel.sh"
# shellcheck source=contrib/lib/pytorch.sh
source "$CIS_SOURCE_DIR/contrib/lib/pytorch.sh"

add_stage programs "examples/run, and more of PyTorch, NIXL and Ray through the wheel"
stage_programs() {
    local table=$CIS_WORK_DIR/example.txt

    examples/run | tee "$table"
    # With either allocator: our route, at least two blocks to a submission,
    # and nothing held.
    awk '$2 == "cuda_safe" && $3 == "cuda_safe" && $4 <= 512 && $5 == 0 { good++ }
        END { exit good != 2 }' "$table" || die "the example's table is wrong"
    echo "1 passed, 0 failed, 0 skipped"

    use_wheel_and_simulator
    use_pytorch
    run_client "$CIS_PYTORCH" pytorch.sh
}
