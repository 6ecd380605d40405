/* SPDX-License-Identifier: BSD-3-Clause
 * The types of memory that UCP may give us, and what it is told that they cost.
 */
#include "memory_types.h"
#include "abi/setting.h"
#include "import/importer.h"

#include <ucs/sys/math.h>

#include <stdlib.h>
#include <strings.h>

/* In bytes per second, and above UCX's 12.2e9 for cuda_copy to the host, so
 * that one copy beats a pipeline through the GPU. */
#define CIS_GET_TO_HOST 25e9

/* Only just above its 8.7e9 from the host. A put into a receiver's staging then
 * beats no route that stock's pipeline does not beat already. */
#define CIS_PUT_FROM_HOST 9e9

/* What cuda_copy's step in stock's pipeline from the managed type costs, less a
 * trifle in each term, since UCP divides only bandwidths among a node's
 * processes. So a sender skips that staging, and a receiver's choices move
 * little. */
#define CIS_PUT_FROM_MANAGED 10.486e9
#define CIS_STAGING_OVERHEAD 4e-6
#define CIS_STAGING_LATENCY  1.79e-6

/* Below every network. UCP then takes us for ucp_put, which prefers any real
 * put to its emulation, but never for a message. */
#define CIS_LAST_RESORT 1e6

static bool setting_is(const char *name, const char *value)
{
    char *found = cis_setting_read(name);
    bool is_so  = (found != NULL) && (strcasecmp(found, value) == 0);

    free(found);
    return is_so;
}

/* A forced put heeds no estimate, so a message to memory that cannot be shared
 * would lose its pipeline. */
bool cis_memory_types_include_managed(void)
{
    return cis_abi_series->estimates_name_memory &&
           !setting_is("CUDA_COPY_ASYNC_MEM_TYPE", "cuda") &&
           !setting_is("RNDV_SCHEME", "put_zcopy");
}

void cis_memory_types_offer(bool with_managed, cis_abi_md_attr_t *attr)
{
    const uint64_t types =
        UCS_BIT(UCS_MEMORY_TYPE_CUDA) |
        (with_managed ? UCS_BIT(UCS_MEMORY_TYPE_CUDA_MANAGED) : 0);

    attr->reg_mem_types    = types;
    attr->cache_mem_types  = types;
    attr->access_mem_types = types;
    if (cis_abi_series->estimates_name_memory) {
        attr->access_mem_types |= UCS_BIT(UCS_MEMORY_TYPE_HOST);
    }
}

bool cis_memory_types_estimate(const cis_abi_copy_t *copy, cis_abi_perf_t *perf)
{
    double *bandwidth = &perf->bandwidth.shared;

    /* A program can also force a put by a call, which we do not see. A ucp_put
     * to a pool is planned only after that pool's key has been unpacked. */
    if (copy->is_put && (copy->remote == UCS_MEMORY_TYPE_CUDA_MANAGED) &&
        !cis_importer_has_met_a_pool()) {
        return false;
    }

    /* A receiver chooses a put by type alone, before any key exists, so it
     * would also choose one for memory that cannot be shared. It chooses a get
     * with the sender's key in hand. */
    if (copy->is_put && (copy->remote == UCS_MEMORY_TYPE_CUDA_MANAGED)) {
        *bandwidth = CIS_LAST_RESORT;
    } else if (copy->is_put && (copy->local == UCS_MEMORY_TYPE_CUDA_MANAGED)) {
        *bandwidth = ucs_min(*bandwidth, CIS_PUT_FROM_MANAGED);
        perf->send_pre_overhead += CIS_STAGING_OVERHEAD;
        perf->latency.c += CIS_STAGING_LATENCY;
    } else if (copy->local == UCS_MEMORY_TYPE_HOST) {
        *bandwidth = ucs_min(*bandwidth, copy->is_put ? CIS_PUT_FROM_HOST
                                                      : CIS_GET_TO_HOST);
    }

    return true;
}
