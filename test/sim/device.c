/* SPDX-License-Identifier: BSD-3-Clause
 * Starting and stopping the driver, and describing its devices. */

#include "memory.h"
#include "queue.h"

#include <stdio.h>

static int visible[SIM_MAX_DEVICES];
static int visible_count;

static CUuuid uuid_of(unsigned device)
{
    CUuuid uuid = {"..simulated GPU"};

    uuid.bytes[0] = (char)sim.settings.node;
    uuid.bytes[1] = (char)device;
    return uuid;
}

static void format_uuid(unsigned device, char *text)
{
    CUuuid uuid = uuid_of(device);

    text = stpcpy(text, "GPU");
    for (int i = 0; i < 16; i++) {
        if ((i == 0) || ((i >= 4) && (i <= 10) && (i % 2 == 0))) {
            *text++ = '-';
        }

        text += snprintf(text, 3, "%02x", (unsigned char)uuid.bytes[i]);
    }
}

static unsigned pci_bus_of(unsigned device)
{
    return SIM_FIRST_PCI_BUS +
           (sim.settings.shared_pci ? (device / 2) : device);
}

/* An index, or the start of a UUID. */
static int find_device(const char *word, size_t length)
{
    char text[SIM_UUID_TEXT_SIZE];

    for (unsigned device = 0; device < sim.settings.devices; device++) {
        if (((size_t)snprintf(text, sizeof(text), "%u", device) == length) &&
            !strncmp(word, text, length)) {
            return (int)device;
        }

        format_uuid(device, text);
        if ((length > 4) && !strncmp(word, text, length)) {
            return (int)device;
        }
    }

    return -1;
}

/* As in the real driver, the list ends at its first invalid entry. */
static void select_visible(void)
{
    const char *list = getenv("CUDA_VISIBLE_DEVICES");

    visible_count = 0;
    while (visible_count < (int)sim.settings.devices) {
        int device = visible_count;

        if (list != NULL) {
            const char *end = strchrnul(list, ',');

            device = find_device(list, (size_t)(end - list));
            list   = *end ? (end + 1) : end;
        }

        if ((device < 0) || (sim_device_to_ordinal(device) >= 0)) {
            break;
        }

        visible[visible_count++] = device;
    }
}

int sim_device_from_ordinal(int ordinal)
{
    return ((ordinal >= 0) && (ordinal < visible_count)) ? visible[ordinal]
                                                         : -1;
}

int sim_device_to_ordinal(int device)
{
    for (int ordinal = 0; ordinal < visible_count; ordinal++) {
        if (visible[ordinal] == device) {
            return ordinal;
        }
    }

    return -1;
}

bool sim_device_reaches(int device, int other)
{
    return (device == other) ||
           !(sim.settings.no_peers[device] & (1U << other));
}

void sim_shutdown(void)
{
    bool was_running = (sim.phase == SIM_RUNNING);

    sim.phase = SIM_SHUT_DOWN;
    sim_wake();
    if (was_running) {
        sim_queue_stop();
    }
}

static void shut_down_at_exit(void)
{
    sim_lock();
    if (sim.phase == SIM_FORKED) {
        sim.settings.report = 0; /* The counters are the parent's */
    }

    sim_shutdown();
    sim_unlock();
}

static void after_fork_in_child(void)
{
    /* Its waiters were the parent's threads. */
    pthread_cond_init(&sim.changed, NULL);
    sim_world_disown();
    if (sim.phase == SIM_RUNNING) {
        sim.phase = SIM_FORKED;
    }

    sim_unlock();
}

static CUresult start(void)
{
    CUresult status;

    select_visible();
    status = (visible_count > 0) ? sim_world_join() : CUDA_ERROR_NO_DEVICE;
    if (status != CUDA_SUCCESS) {
        return status;
    }

    sim_address_init();
    sim.phase = SIM_RUNNING;
    sim_queue_start();
    if ((pthread_atfork(sim_lock, sim_unlock, after_fork_in_child) != 0) ||
        (atexit(shut_down_at_exit) != 0)) {
        sim_fatal("cannot register the fork and exit handlers");
    }

    return CUDA_SUCCESS;
}

CUresult cuInit(unsigned Flags)
{
    SIM_CALL(cuInit);

    if (call.status != CUDA_SUCCESS) {
        return call.status;
    }

    if (Flags != 0) {
        return CUDA_ERROR_INVALID_VALUE;
    }

    switch (sim.phase) {
    case SIM_LOADED:
        return start();
    case SIM_RUNNING:
        return CUDA_SUCCESS;
    case SIM_FORKED:
        sim_misuse("cuInit in a child forked after cuInit");
        return CUDA_ERROR_NOT_INITIALIZED;
    default:
        return CUDA_ERROR_DEINITIALIZED;
    }
}

CUresult sim_device_check(const sim_call_t *call, CUdevice ordinal)
{
    if (call->status != CUDA_SUCCESS) {
        return call->status;
    }

    return (sim_device_from_ordinal(ordinal) < 0) ? CUDA_ERROR_INVALID_DEVICE
                                                  : CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int *count)
{
    SIM_CALL(cuDeviceGetCount);

    if (call.status == CUDA_SUCCESS) {
        *count = visible_count;
    }

    return call.status;
}

CUresult cuDeviceGet(CUdevice *device, int ordinal)
{
    SIM_CALL(cuDeviceGet);
    CUresult status = sim_device_check(&call, ordinal);

    if (status == CUDA_SUCCESS) {
        *device = ordinal;
    }

    return status;
}

CUresult cuDeviceGetName(char *name, int len, CUdevice dev)
{
    SIM_CALL(cuDeviceGetName);
    CUresult status = sim_device_check(&call, dev);

    if (status == CUDA_SUCCESS) {
        snprintf(name, (size_t)len, SIM_DEVICE_NAME);
    }

    return status;
}

static CUresult get_uuid(const sim_call_t *call, CUuuid *uuid, CUdevice dev)
{
    CUresult status = sim_device_check(call, dev);

    if (status == CUDA_SUCCESS) {
        *uuid = uuid_of((unsigned)visible[dev]);
    }

    return status;
}

CUresult cuDeviceGetUuid(CUuuid *uuid, CUdevice dev)
{
    SIM_CALL(cuDeviceGetUuid);
    return get_uuid(&call, uuid, dev);
}

CUresult cuDeviceGetUuid_v2(CUuuid *uuid, CUdevice dev)
{
    SIM_CALL(cuDeviceGetUuid);
    return get_uuid(&call, uuid, dev);
}

CUresult cuDeviceGetPCIBusId(char *pciBusId, int len, CUdevice dev)
{
    SIM_CALL(cuDeviceGetPCIBusId);
    CUresult status = sim_device_check(&call, dev);

    if (status == CUDA_SUCCESS) {
        snprintf(pciBusId, (size_t)len, "0000:%02X:00.0",
                 pci_bus_of((unsigned)visible[dev]));
    }

    return status;
}

CUresult cuDeviceTotalMem(size_t *bytes, CUdevice dev)
{
    SIM_CALL(cuDeviceTotalMem);
    CUresult status = sim_device_check(&call, dev);

    if (status == CUDA_SUCCESS) {
        *bytes = sim.settings.capacity;
    }

    return status;
}

/* An H100, as far as it is simulated. Every other feature reads as absent. */
static int attribute_of(int device, CUdevice_attribute attribute)
{
    switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR:
        return (int)sim.settings.capability / 10;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR:
        return (int)sim.settings.capability % 10;
    case CU_DEVICE_ATTRIBUTE_INTEGRATED:
        return sim.settings.integrated != 0;
    case CU_DEVICE_ATTRIBUTE_MPS_ENABLED:
        return (int)sim.settings.mps;
    case CU_DEVICE_ATTRIBUTE_PCI_BUS_ID:
        return (int)pci_bus_of((unsigned)device);
    case CU_DEVICE_ATTRIBUTE_MEMPOOL_SUPPORTED_HANDLE_TYPES:
        return SIM_SHAREABLE_TYPES;
    case CU_DEVICE_ATTRIBUTE_CAN_MAP_HOST_MEMORY:
    case CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS:
    case CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_FABRIC_SUPPORTED:
    case CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED:
    case CU_DEVICE_ATTRIBUTE_HOST_REGISTER_SUPPORTED:
    case CU_DEVICE_ATTRIBUTE_IPC_EVENT_SUPPORTED:
    case CU_DEVICE_ATTRIBUTE_MANAGED_MEMORY:
    case CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED:
    case CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING:
    case CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED:
        return 1;
    default:
        return 0;
    }
}

CUresult cuDeviceGetAttribute(int *pi, CUdevice_attribute attrib, CUdevice dev)
{
    SIM_CALL(cuDeviceGetAttribute);
    CUresult status = sim_device_check(&call, dev);

    if (status == CUDA_SUCCESS) {
        *pi = attribute_of(visible[dev], attrib);
    }

    return status;
}

CUresult cuDeviceCanAccessPeer(int *canAccessPeer, CUdevice dev,
                               CUdevice peerDev)
{
    SIM_CALL(cuDeviceCanAccessPeer);
    CUresult status = sim_device_check(&call, dev);

    if (status == CUDA_SUCCESS) {
        status = sim_device_check(&call, peerDev);
    }

    if (status == CUDA_SUCCESS) {
        *canAccessPeer = (dev != peerDev) &&
                         sim_device_reaches(visible[dev], visible[peerDev]);
    }

    return status;
}

bool cudasim_nvml_enter(const char *name, const void *return_address,
                        sim_identity_t *identity)
{
    int id = SIM_ID_nvmlInit;
    sim_call_t call;

    while (strcmp(name, sim_call_name((sim_call_id_t)id)) != 0) {
        id++;
    }

    call                   = sim_enter((sim_call_id_t)id, return_address);
    identity->device_count = (unsigned)sim.settings.devices;
    identity->nvlinks      = (unsigned)sim.settings.nvlinks;
    identity->cluster      = (unsigned)sim.settings.cluster;
    identity->clique       = (unsigned)sim.settings.clique;
    identity->capacity     = sim.settings.capacity;
    for (unsigned device = 0; device < identity->device_count; device++) {
        identity->used[device] =
            (sim.phase == SIM_RUNNING) ? sim_world_used((int)device) : 0;
        identity->no_nvlink[device] = sim.settings.no_nvlink[device];
        identity->pci_buses[device] = (unsigned char)pci_bus_of(device);
        format_uuid(device, identity->uuids[device]);
    }

    sim_leave(&call);
    return call.status == CUDA_SUCCESS;
}
