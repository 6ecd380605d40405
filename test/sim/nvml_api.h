/* SPDX-License-Identifier: BSD-3-Clause
 * The part of NVML's ABI that is simulated. Not every toolkit has nvml.h. */

#ifndef CUDASIM_NVML_API_H
#define CUDASIM_NVML_API_H

#include <stdint.h>

enum {
    NVML_SUCCESS                         = 0,
    NVML_ERROR_UNINITIALIZED             = 1,
    NVML_ERROR_INVALID_ARGUMENT          = 2,
    NVML_ERROR_NOT_SUPPORTED             = 3,
    NVML_ERROR_NOT_FOUND                 = 6,
    NVML_ERROR_INSUFFICIENT_SIZE         = 7,
    NVML_ERROR_DRIVER_NOT_LOADED         = 9,
    NVML_ERROR_ARGUMENT_VERSION_MISMATCH = 25,
    NVML_ERROR_UNKNOWN                   = 999
};

enum {
    NVML_FI_DEV_NVLINK_LINK_COUNT   = 91,
    NVML_P2P_CAPS_INDEX_NVLINK      = 2,
    NVML_P2P_STATUS_NOT_SUPPORTED   = 5,
    NVML_VALUE_TYPE_UNSIGNED_INT    = 1,
    NVML_GPU_FABRIC_STATE_COMPLETED = 3
};

typedef uintptr_t device_t; /* The index + 1 */

typedef struct {
    char legacy_bus_id[16];
    unsigned domain, bus, device, device_id, subsystem_id;
    char bus_id[32];
} pci_info_t;

typedef struct {
    unsigned long long total, free, used;
} memory_t;

typedef struct {
    unsigned id, scope;
    long long timestamp, latency;
    int type, status;
    uint64_t value;
} field_t;

typedef struct {
    unsigned char cluster[16];
    int status;
    unsigned clique;
    unsigned char state;
} fabric_t;

/* Later versions only add to the end. */
typedef struct {
    unsigned version; /* Its size, and the version in the top byte */
    fabric_t fabric;
} versioned_fabric_t;

const char *nvmlErrorString(int result);
int nvmlInit_v2(void);
int nvmlInitWithFlags(unsigned flags);
int nvmlShutdown(void);
int nvmlDeviceGetCount_v2(unsigned *count);
int nvmlDeviceGetHandleByIndex(unsigned index, device_t *device);
int nvmlDeviceGetHandleByIndex_v2(unsigned index, device_t *device);
int nvmlDeviceGetHandleByUUID(const char *uuid, device_t *device);
int nvmlDeviceGetHandleByPciBusId_v2(const char *bus_id, device_t *device);
int nvmlDeviceGetP2PStatus(device_t device, device_t other, int kind,
                           int *answer);
int nvmlDeviceGetUUID(device_t device, char *uuid, unsigned length);
int nvmlDeviceGetName(device_t device, char *name, unsigned length);
int nvmlDeviceGetMemoryInfo(device_t device, memory_t *memory);
int nvmlDeviceGetBAR1MemoryInfo(device_t device, memory_t *memory);
int nvmlDeviceGetPciInfo_v3(device_t device, pci_info_t *pci);
int nvmlDeviceGetNvLinkRemotePciInfo(device_t device, unsigned link,
                                     pci_info_t *pci);
int nvmlDeviceGetNvLinkRemotePciInfo_v2(device_t device, unsigned link,
                                        pci_info_t *pci);
int nvmlDeviceGetFieldValues(device_t device, int count, field_t *fields);
int nvmlDeviceGetGpuFabricInfo(device_t device, fabric_t *fabric);
int nvmlDeviceGetGpuFabricInfoV(device_t device, versioned_fabric_t *info);

#endif
