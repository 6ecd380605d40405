/* SPDX-License-Identifier: BSD-3-Clause
 * What NVML says about this node's NVLink.
 */
#include "nvlink.h"

#include <ucs/algorithm/crc.h>
#include <ucs/debug/log_def.h>
#include <ucs/sys/math.h>

#include <dlfcn.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

/* These restate nvml.h, so that building needs no NVML. */
typedef struct {
    unsigned version;
    uint64_t cluster[2] __attribute__((packed, aligned(4)));
    int status;
    unsigned clique;
    unsigned char state;
    unsigned health;
} cis_nvml_fabric_t;

typedef struct {
    unsigned id, scope;
    long long timestamp, latency;
    int type, status;
    union {
        unsigned value;
        uint64_t widest;
    };
} cis_nvml_field_t;

enum {
    CIS_NVML_FABRIC_VERSION   = sizeof(cis_nvml_fabric_t) | (2U << 24),
    CIS_NVML_FABRIC_COMPLETED = 3,
    CIS_NVML_LINK_COUNT       = 91,
    CIS_NVML_UNSIGNED_INT     = 1,
    CIS_NVML_P2P_NVLINK       = 2,
    CIS_NVML_PCI_INFO_WORDS   = 17,
    CIS_NVML_UUID_SIZE        = 96
};

typedef struct {
    int (*start)(void);
    int (*stop)(void);
    int (*get_device)(unsigned, void **);
    int (*get_uuid)(void *, char *, unsigned);
    int (*get_fields)(void *, int, cis_nvml_field_t *);
    int (*get_far_end)(void *, unsigned, unsigned *);
    int (*get_p2p_status)(void *, void *, int, int *);
    int (*get_fabric)(void *, cis_nvml_fabric_t *); /* NULL in old drivers. */
} cis_nvml_t;

#define CIS_MOST_GPUS 32

static pthread_once_t once = PTHREAD_ONCE_INIT;

/* Constant after the survey. */
static struct {
    bool has_links;
    uint64_t fabric;
    unsigned count;
    uint32_t gpus[CIS_MOST_GPUS];
    bool joined[CIS_MOST_GPUS][CIS_MOST_GPUS];
} node;

static bool has_links(const cis_nvml_t *nvml, void *device)
{
    cis_nvml_field_t field = {.id = CIS_NVML_LINK_COUNT};
    unsigned far_end[CIS_NVML_PCI_INFO_WORDS];

    if ((nvml->get_fields(device, 1, &field) != 0) || (field.status != 0) ||
        (field.type != CIS_NVML_UNSIGNED_INT)) {
        return false;
    }

    /* A card without its bridge counts links that lead nowhere. */
    for (unsigned link = 0; link < field.value; ++link) {
        if (nvml->get_far_end(device, link, far_end) != 0) {
            return false;
        }
    }

    return field.value > 0;
}

static uint64_t fabric_of(const cis_nvml_t *nvml, void *device)
{
    cis_nvml_fabric_t info = {.version = CIS_NVML_FABRIC_VERSION};
    uint64_t cluster[2];

    if ((nvml->get_fabric == NULL) || (nvml->get_fabric(device, &info) != 0) ||
        (info.status != 0) || (info.state != CIS_NVML_FABRIC_COMPLETED) ||
        ((info.cluster[0] | info.cluster[1]) == 0)) {
        return 0;
    }

    /* UCP leaves a device address no room for the whole UUID. */
    cluster[0] = info.cluster[0];
    cluster[1] = info.cluster[1];
    return ((uint64_t)ucs_crc32(0, cluster, sizeof(cluster)) << 32) |
           (uint32_t)(info.clique + 1);
}

/* NVML writes a UUID as "GPU-" and pairs of hex digits, with some dashes. */
static uint32_t gpu_of(const cis_nvml_t *nvml, void *device)
{
    char text[CIS_NVML_UUID_SIZE] = "";
    const char *at                = text + strlen("GPU");
    uint8_t uuid[16];

    if (nvml->get_uuid(device, text, sizeof(text)) != 0) {
        return 0;
    }

    for (size_t i = 0; i < sizeof(uuid); ++i, at += 2) {
        at += *at == '-';
        uuid[i] = strtoul((char[]){at[0], at[1], '\0'}, NULL, 16);
    }

    return ucs_crc32(0, uuid, sizeof(uuid));
}

static void find_pairs(const cis_nvml_t *nvml)
{
    void *devices[CIS_MOST_GPUS];
    unsigned i;

    for (i = 0; (i < CIS_MOST_GPUS) && (nvml->get_device(i, &devices[i]) == 0);
         ++i) {
        node.gpus[i] = gpu_of(nvml, devices[i]);
        for (unsigned j = 0; j < i; ++j) {
            int status;

            node.joined[i][j] = node.joined[j][i] =
                (nvml->get_p2p_status(devices[i], devices[j],
                                      CIS_NVML_P2P_NVLINK, &status) == 0) &&
                (status == 0);
        }
    }

    node.count = i;
}

static bool find_calls(void *library, cis_nvml_t *nvml)
{
#define FIND(call, name)                                                       \
    (nvml->call = (__typeof__(nvml->call))dlsym(library, name))

    FIND(get_fabric, "nvmlDeviceGetGpuFabricInfoV");
    return FIND(start, "nvmlInit_v2") && FIND(stop, "nvmlShutdown") &&
           FIND(get_device, "nvmlDeviceGetHandleByIndex_v2") &&
           FIND(get_uuid, "nvmlDeviceGetUUID") &&
           FIND(get_fields, "nvmlDeviceGetFieldValues") &&
           FIND(get_far_end, "nvmlDeviceGetNvLinkRemotePciInfo_v2") &&
           FIND(get_p2p_status, "nvmlDeviceGetP2PStatus");
}

static void survey(void)
{
    void *library =
        dlopen("libnvidia-ml.so.1", RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
    cis_nvml_t nvml;
    void *first;

    if (library == NULL) {
        ucs_debug("cuda_safe: %s", dlerror());
        return;
    }

    if (find_calls(library, &nvml) && (nvml.start() == 0)) {
        if (nvml.get_device(0, &first) == 0) {
            node.has_links = has_links(&nvml, first);
            node.fabric    = fabric_of(&nvml, first);
        }

        if (node.has_links) {
            find_pairs(&nvml);
        }

        nvml.stop();
    }

    dlclose(library);
}

bool cis_nvlink_is_present(void)
{
    pthread_once(&once, survey);
    return node.has_links;
}

static unsigned index_of(uint32_t gpu)
{
    unsigned i = 0;

    while ((i < node.count) && (node.gpus[i] != gpu)) {
        ++i;
    }

    return i;
}

bool cis_nvlink_joins(uint32_t gpu, uint32_t other)
{
    unsigned i, j;

    pthread_once(&once, survey);
    i = index_of(gpu);
    j = index_of(other);
    return (i < node.count) && (j < node.count) && node.joined[i][j];
}

bool cis_nvlink_may_join(uint32_t gpu, uint32_t other)
{
    unsigned i, j;

    pthread_once(&once, survey);
    i = index_of(gpu);
    j = index_of(other);
    return node.has_links &&
           ((i == j) || (ucs_max(i, j) == node.count) || node.joined[i][j]);
}

uint64_t cis_nvlink_fabric(void)
{
    pthread_once(&once, survey);
    return node.fabric;
}
