/* SPDX-License-Identifier: BSD-3-Clause
 * libnvidia-ml.so.1: the few NVML calls that UCX and its clients make.
 *
 * The answers come from the simulated driver, which it opens. */

#include "identity.h"
#include "nvml_api.h"

#include <dlfcn.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CALLER __builtin_return_address(0)

static atomic_int inits;
static sim_nvml_enter_t *_Atomic driver_enter;

static int enter(const char *name, const void *caller, sim_identity_t *node)
{
    if (inits == 0) {
        return NVML_ERROR_UNINITIALIZED;
    }

    return driver_enter(name, caller, node) ? NVML_SUCCESS : NVML_ERROR_UNKNOWN;
}

static int enter_device(const char *name, const void *caller, device_t device,
                        sim_identity_t *node)
{
    int status = enter(name, caller, node);

    return (!status && (device - 1 >= node->device_count))
               ? NVML_ERROR_INVALID_ARGUMENT
               : status;
}

const char *nvmlErrorString(int result)
{
    switch (result) {
    case NVML_SUCCESS:
        return "success";
    case NVML_ERROR_UNINITIALIZED:
        return "not initialized";
    case NVML_ERROR_INVALID_ARGUMENT:
        return "invalid argument";
    case NVML_ERROR_NOT_SUPPORTED:
        return "not supported";
    case NVML_ERROR_NOT_FOUND:
        return "not found";
    default:
        return "unknown error";
    }
}

static int init(const void *caller)
{
    void *driver = dlopen("libcuda.so.1", RTLD_NOW);
    sim_identity_t node;

    driver_enter =
        driver ? (sim_nvml_enter_t *)dlsym(driver, "cudasim_nvml_enter") : NULL;
    if (driver_enter == NULL) {
        return NVML_ERROR_DRIVER_NOT_LOADED;
    }

    if (!driver_enter("nvmlInit", caller, &node)) {
        return NVML_ERROR_UNKNOWN;
    }

    inits++;
    return NVML_SUCCESS;
}

int nvmlInit_v2(void)
{
    return init(CALLER);
}

int nvmlInitWithFlags(unsigned flags)
{
    (void)flags;
    return init(CALLER);
}

int nvmlShutdown(void)
{
    sim_identity_t node;
    int status = enter("nvmlShutdown", CALLER, &node);

    inits -= (status == NVML_SUCCESS);
    return status;
}

int nvmlDeviceGetCount_v2(unsigned *count)
{
    sim_identity_t node;
    int status = enter("nvmlDeviceGetCount", CALLER, &node);

    if (status == NVML_SUCCESS) {
        *count = node.device_count;
    }

    return status;
}

int nvmlDeviceGetHandleByIndex(unsigned index, device_t *device)
{
    sim_identity_t node;

    *device = (device_t)index + 1;
    return enter_device("nvmlDeviceGetHandleByIndex", CALLER, *device, &node);
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, device_t *device)
    __attribute__((alias("nvmlDeviceGetHandleByIndex")));

int nvmlDeviceGetHandleByUUID(const char *uuid, device_t *device)
{
    sim_identity_t node;
    int status = enter("nvmlDeviceGetHandleByUUID", CALLER, &node);

    if (status != NVML_SUCCESS) {
        return status;
    }

    for (unsigned index = 0; index < node.device_count; index++) {
        if (!strcmp(uuid, node.uuids[index])) {
            *device = (device_t)index + 1;
            return NVML_SUCCESS;
        }
    }

    return NVML_ERROR_NOT_FOUND;
}

int nvmlDeviceGetHandleByPciBusId_v2(const char *bus_id, device_t *device)
{
    const char *colon = strchr(bus_id, ':');
    sim_identity_t node;
    int status = enter("nvmlDeviceGetHandleByPciBusId", CALLER, &node);

    if (status != NVML_SUCCESS) {
        return status;
    }

    for (unsigned index = 0; colon && (index < node.device_count); index++) {
        if (node.pci_buses[index] == strtoul(colon + 1, NULL, 16)) {
            *device = (device_t)index + 1;
            return NVML_SUCCESS;
        }
    }

    return NVML_ERROR_INVALID_ARGUMENT;
}

int nvmlDeviceGetP2PStatus(device_t device, device_t other, int kind,
                           int *answer)
{
    sim_identity_t node;
    int status = enter_device("nvmlDeviceGetP2PStatus", CALLER, device, &node);

    if (status != NVML_SUCCESS) {
        return status;
    }

    if ((kind != NVML_P2P_CAPS_INDEX_NVLINK) ||
        (other - 1 >= node.device_count)) {
        return NVML_ERROR_NOT_SUPPORTED;
    }

    *answer = ((node.nvlinks == 0) ||
               (node.no_nvlink[device - 1] & (1U << (other - 1))))
                  ? NVML_P2P_STATUS_NOT_SUPPORTED
                  : 0;
    return NVML_SUCCESS;
}

int nvmlDeviceGetUUID(device_t device, char *uuid, unsigned length)
{
    sim_identity_t node;
    int status = enter_device("nvmlDeviceGetUUID", CALLER, device, &node);

    if (status != NVML_SUCCESS) {
        return status;
    }

    if (length < SIM_UUID_TEXT_SIZE) {
        return NVML_ERROR_INSUFFICIENT_SIZE;
    }

    memcpy(uuid, node.uuids[device - 1], SIM_UUID_TEXT_SIZE);
    return NVML_SUCCESS;
}

int nvmlDeviceGetName(device_t device, char *name, unsigned length)
{
    sim_identity_t node;
    int status = enter_device("nvmlDeviceGetName", CALLER, device, &node);

    if (status == NVML_SUCCESS) {
        snprintf(name, length, SIM_DEVICE_NAME);
    }

    return status;
}

int nvmlDeviceGetMemoryInfo(device_t device, memory_t *memory)
{
    sim_identity_t node;
    int status = enter_device("nvmlDeviceGetMemoryInfo", CALLER, device, &node);

    if (status == NVML_SUCCESS) {
        uint64_t used = node.used[device - 1];

        *memory = (memory_t){node.capacity, node.capacity - used, used};
    }

    return status;
}

/* As on data-centre cards, it can hold all the memory. */
int nvmlDeviceGetBAR1MemoryInfo(device_t device, memory_t *memory)
{
    sim_identity_t node;
    int status =
        enter_device("nvmlDeviceGetBAR1MemoryInfo", CALLER, device, &node);

    if (status == NVML_SUCCESS) {
        *memory = (memory_t){.total = node.capacity, .free = node.capacity};
    }

    return status;
}

static void describe_pci(unsigned char bus, pci_info_t *pci)
{
    *pci = (pci_info_t){.bus = bus};
    snprintf(pci->legacy_bus_id, sizeof(pci->legacy_bus_id), "0000:%02X:00.0",
             bus);
    snprintf(pci->bus_id, sizeof(pci->bus_id), "00000000:%02X:00.0", bus);
}

int nvmlDeviceGetPciInfo_v3(device_t device, pci_info_t *pci)
{
    sim_identity_t node;
    int status = enter_device("nvmlDeviceGetPciInfo", CALLER, device, &node);

    if (status == NVML_SUCCESS) {
        describe_pci(node.pci_buses[device - 1], pci);
    }

    return status;
}

int nvmlDeviceGetNvLinkRemotePciInfo(device_t device, unsigned link,
                                     pci_info_t *pci)
{
    sim_identity_t node;
    int status =
        enter_device("nvmlDeviceGetNvLinkRemotePciInfo", CALLER, device, &node);

    if (status != NVML_SUCCESS) {
        return status;
    }

    describe_pci(SIM_FIRST_PCI_BUS - 1, pci); /* A switch */
    return (link < node.nvlinks) ? NVML_SUCCESS : NVML_ERROR_NOT_SUPPORTED;
}

int nvmlDeviceGetNvLinkRemotePciInfo_v2(device_t device, unsigned link,
                                        pci_info_t *pci)
    __attribute__((alias("nvmlDeviceGetNvLinkRemotePciInfo")));

int nvmlDeviceGetFieldValues(device_t device, int count, field_t *fields)
{
    sim_identity_t node;
    int status =
        enter_device("nvmlDeviceGetFieldValues", CALLER, device, &node);

    for (int i = 0; (status == NVML_SUCCESS) && (i < count); i++) {
        bool known = (fields[i].id == NVML_FI_DEV_NVLINK_LINK_COUNT);

        fields[i].status = known ? NVML_SUCCESS : NVML_ERROR_NOT_SUPPORTED;
        fields[i].type   = NVML_VALUE_TYPE_UNSIGNED_INT;
        fields[i].value  = known ? node.nvlinks : 0;
    }

    return status;
}

/* A lone H100 node also reports "completed", with a cluster of zeros. */
static int describe_fabric(const char *name, const void *caller,
                           device_t device, fabric_t *fabric)
{
    sim_identity_t node;
    int status = enter_device(name, caller, device, &node);

    if (status == NVML_SUCCESS) {
        *fabric = (fabric_t){.clique = node.clique,
                             .state  = NVML_GPU_FABRIC_STATE_COMPLETED};
        memcpy(fabric->cluster, &node.cluster, sizeof(node.cluster));
    }

    return status;
}

int nvmlDeviceGetGpuFabricInfo(device_t device, fabric_t *fabric)
{
    return describe_fabric("nvmlDeviceGetGpuFabricInfo", CALLER, device,
                           fabric);
}

int nvmlDeviceGetGpuFabricInfoV(device_t device, versioned_fabric_t *info)
{
    size_t size = info->version & 0xffffff;

    if (((info->version >> 24) < 2) || (size <= sizeof(*info))) {
        return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
    }

    memset(info + 1, 0, size - sizeof(*info));
    return describe_fabric("nvmlDeviceGetGpuFabricInfoV", CALLER, device,
                           &info->fabric);
}

/* PyTorch insists on finding these, but allocates without calling them. */
#define REFUSE(name)                                                           \
    int name(void);                                                            \
    int name(void)                                                             \
    {                                                                          \
        return NVML_ERROR_NOT_SUPPORTED;                                       \
    }

/* NOLINTBEGIN(misc-use-internal-linkage): these are exports */
REFUSE(nvmlDeviceGetComputeRunningProcesses)
REFUSE(nvmlDeviceGetNvLinkRemoteDeviceType)
REFUSE(nvmlSystemGetCudaDriverVersion_v2)
/* NOLINTEND(misc-use-internal-linkage) */
