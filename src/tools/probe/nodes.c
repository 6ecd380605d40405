/* SPDX-License-Identifier: BSD-3-Clause
 * Whether this node can take part in a fabric. Two of its processes take the
 * route that two nodes would: fabric handles, a table of chunks, no channel. */
#include "nodes.h"

#include "../measure/pair.h"
#include "../measure/route.h"
#include "link.h"
#include "probe.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#define IMEX_FIX                                                               \
    "run nvidia-imex, and give the job a channel from "                        \
    "/dev/nvidia-caps-imex-channels"

static void judge(const char *verdicts)
{
    char *keepalive = cis_probe_setting("KEEPALIVE_INTERVAL");

    if (strchr(verdicts, CIS_LINK_LOST) != NULL) {
        cis_probe_row("nodes", CIS_FAIL, "see the links row",
                      "wrong bytes arrived from fabric memory");
    } else if (verdicts[0] != CIS_LINK_DIRECT ||
               verdicts[1] != CIS_LINK_DIRECT) {
        cis_probe_row("nodes", CIS_WARN, "leave UCX's hooks on; " IMEX_FIX,
                      "fabric chunks arrived, but not over cuda_safe");
    } else if (strcasecmp(keepalive, "inf") == 0) {
        cis_probe_row("nodes", CIS_WARN, "unset UCX_KEEPALIVE_INTERVAL",
                      "with no keepalive, the memory of a peer whose node is "
                      "lost stays occupied");
    } else {
        cis_probe_row("nodes", CIS_OK, "",
                      "fabric %016" PRIx64 "; put and get of its chunks with "
                      "no channel, over cuda_safe",
                      cis_route_fabric());
    }
    free(keepalive);
}

static void take_part(char **words)
{
    char verdicts[3] = "";
    cis_buffer_t buffer;
    cis_lane_t lane;
    CUresult result;

    cis_route_watch("cuda_safe");
    cis_pair_enter();
    result = cis_buffer_alloc(CIS_KIND_FABRIC, &buffer);
    if (cis_pair_agree(result == CUDA_SUCCESS)) {
        cis_check_ucx(cis_lane_connect(&lane, cis_lane_context_create()),
                      "connecting");
        cis_probe_put_and_get(&lane, &buffer, false, verdicts);
        cis_lane_close(&lane);
        ucp_cleanup(lane.context);
    }

    if (cis_pair_rank == 0 && *verdicts != '\0') {
        judge(verdicts);
    } else if (cis_pair_rank == 0) {
        cis_probe_row("nodes", CIS_WARN, IMEX_FIX,
                      "no fabric memory, so other nodes are reached by the "
                      "network: %s",
                      (result != CUDA_SUCCESS) ? cis_gpu_error(result)
                                               : "the second GPU refuses it");
    }

    cis_buffer_free(&buffer);
    cis_gpu_leave();
}

int cis_probe_nodes(void)
{
    if (!cis_ucx_since(18)) {
        cis_probe_row("nodes", CIS_SKIP, "", "it needs UCX 1.18");
        return EXIT_SUCCESS;
    }

    /* UCP's older protocols have no put or get of GPU memory. */
    setenv("UCX_PROTO_ENABLE", "y", 1);
    setenv("UCX_CUDA_IPC_SAFE_CHANNEL", "n", 1);
    return cis_pair_run(take_part, NULL);
}
