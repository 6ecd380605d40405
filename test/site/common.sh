# SPDX-License-Identifier: BSD-3-Clause
# shellcheck shell=bash
# What the scripts of .ci/stages/37-site.sh share.

# shellcheck source=test/clients/common.sh
source "$CIS_SOURCE_DIR/test/clients/common.sh"

size=3000001
# shellcheck disable=SC2034 # For the scripts.
exchange=(python -B "$CIS_SOURCE_DIR/test/clients/cuda_array.py" "$size")

# module_of SYSTEM VERB: acts on the file modules/cuda-safe.
module_of() {
    local program=$CIS_TCL_MODULES/bin/modulecmd commands

    [[ $1 != Lmod ]] || program=$CIS_SITE_TOOLS/lmod/lmod/libexec/lmod
    commands=$(MODULEPATH=$scratch/modules "$program" bash "$2" cuda-safe) &&
        eval "$commands"
}

write_module() {
    mkdir -p "$scratch/modules"
    "$tool" env --modulefile >"$scratch/modules/cuda-safe"
}

# loaded SYSTEM COMMAND...
loaded() (
    module_of "$1" load && "${@:2}"
)
