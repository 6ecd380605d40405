/* SPDX-License-Identifier: BSD-3-Clause
 * Where the parts lie relative to each other, so that a tree can be moved.
 *
 * Installed, $libdir/ucx-cuda-safe holds the preload library, the probe, and
 * links to the module. That directory is the plugin path, not $libdir/ucx: the
 * latter may also hold a whole UCX's modules, which must not be offered to a
 * program that runs another UCX.
 */
#ifndef CIS_TOOLS_LAYOUT_H
#define CIS_TOOLS_LAYOUT_H

#include "abi/run.h"

#define CIS_MODULE_FILE     "libuct_" CIS_MODULE_NAME ".so.0"
#define CIS_PRELOAD_FILE    "libucx_cuda_safe_preload.so"
#define CIS_PROBE_FILE      "ucx-cuda-safe-probe"
#define CIS_PROBE_BODY_FILE "libucx_cuda_safe_probe.so"

/* In a build tree, from the directory of the command. */
#define CIS_BUILT_MODULE_DIR  "../uct/cuda_ipc_safe/.libs"
#define CIS_BUILT_LIBRARY_DIR ".libs"

/* Absolute paths. */
typedef struct {
    char *command_dir;
    char *plugin_dir;
    char *module;
    char *preload;
    char *probe;
} cis_layout_t;

/* The parts that belong to the running command; ends it if the module is
 * missing. The result lives until exit. */
const cis_layout_t *cis_layout(void);

#endif
