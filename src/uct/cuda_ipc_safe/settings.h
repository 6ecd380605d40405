/* SPDX-License-Identifier: BSD-3-Clause
 * The UCX_CUDA_IPC_SAFE_* settings. UCX parses them, and owns the structs.
 */
#ifndef CIS_SETTINGS_H
#define CIS_SETTINGS_H

#include "abi/abi.h"
#include "base/process.h"
#include "copy/queue.h"

#define CIS_SETTINGS_PREFIX "CUDA_IPC_SAFE_"

typedef struct {
    cis_settings_t shared;
    ucs_ternary_auto_value_t enable_mnnvl;
    int report;
} cis_md_config_t;

/* What the iface tells UCP about itself. */
typedef struct {
    ucs_on_off_auto_value_t enable_get;
    double bandwidth;
    double latency;
    double overhead;
} cis_iface_traits_t;

typedef struct {
    uct_iface_config_t super;
    cis_iface_traits_t traits;
    cis_copy_config_t copy;
} cis_iface_config_t;

extern ucs_config_field_t cis_md_config_table[];
extern ucs_config_field_t cis_iface_config_table[];

/* Each logs an error that names the first setting out of range. */
bool cis_md_config_check(const cis_md_config_t *config);
bool cis_iface_config_check(const cis_iface_config_t *config);

#endif
