/* SPDX-License-Identifier: BSD-3-Clause
 * Says what the figures were measured on. */
#include "jobs.h"
#include "pair.h"

#include <ucp/api/ucp.h>

#include <dlfcn.h>

/* From nvml.h, which not every toolkit has. */
enum {
    NVML_P2P_CAPS_INDEX_NVLINK = 2
};

/* Returns NULL if NVML does not say. */
static const char *ask_nvml_for_link(void)
{
    void *nvml        = dlopen("libnvidia-ml.so.1", RTLD_NOW);
    int (*init)(void) = nvml ? dlsym(nvml, "nvmlInit_v2") : NULL;
    int (*find)(const char *, void **);
    int (*ask)(void *, void *, int, int *);
    void *devices[2];
    int status;

    if (init == NULL || init() != 0) {
        return NULL;
    }

    find = dlsym(nvml, "nvmlDeviceGetHandleByPciBusId_v2");
    ask  = dlsym(nvml, "nvmlDeviceGetP2PStatus");
    for (int rank = 0; rank < 2; ++rank) {
        char bus_id[32];

        CIS_CUDA(
            DeviceGetPCIBusId(bus_id, sizeof(bus_id), cis_pair_device(rank)));
        if (find == NULL || find(bus_id, &devices[rank]) != 0) {
            return NULL;
        }
    }

    if (ask == NULL ||
        ask(devices[0], devices[1], NVML_P2P_CAPS_INDEX_NVLINK, &status) != 0) {
        return NULL;
    }
    return (status == 0) ? "NVLink" : "PCIe";
}

static const char *describe_link(void)
{
    const char *link;
    int reaches;

    if (cis_pair_device(1) == 0) {
        return "none";
    }

    CIS_CUDA(DeviceCanAccessPeer(&reaches, 0, 1));
    link = reaches ? ask_nvml_for_link() : "no peer access";
    return (link == NULL) ? "unknown" : link;
}

void cis_job_machine(char **words)
{
    char names[2][128], release[CIS_GPU_RELEASE_MAX];
    int version;

    if (cis_pair_rank != 0) {
        return;
    }

    for (int rank = 0; rank < 2; ++rank) {
        CIS_CUDA(DeviceGetName(names[rank], sizeof(names[rank]),
                               cis_pair_device(rank)));
    }
    CIS_CUDA(DriverGetVersion(&version));
    cis_gpu_release(release);

    cis_answer("card=%s\tother_card=%s\tcards=%d\tlink=%s\tdriver=%s\t"
               "cuda=%d.%d\tucx=%s\tsimulated=%d",
               names[0], names[1], cis_pair_device(1) + 1, describe_link(),
               release, version / 1000, version % 1000 / 10,
               ucp_get_version_string(), cis_gpu_is_simulated());
}
