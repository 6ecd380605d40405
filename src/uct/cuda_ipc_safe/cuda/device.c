/* SPDX-License-Identifier: BSD-3-Clause
 * Facts about the GPUs.
 */
#include "device.h"
#include "ctx_list.h"
#include "nvlink.h"
#include "scope.h"

#include <ucs/algorithm/crc.h>
#include <ucs/sys/math.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static int attribute(int device, CUdevice_attribute which)
{
    int value;

    return (CIS_CU(DeviceGetAttribute, &value, which, device) == CUDA_SUCCESS)
               ? value
               : -1;
}

/* MIG instances and virtual GPUs can share an address, which then names none.
 */
static int find_device(ucs_sys_device_t sys_device)
{
    int found = CIS_ANY_DEVICE, matches = 0;
    ucs_sys_bus_id_t bus;

    if ((sys_device == UCS_SYS_DEVICE_ID_UNKNOWN) ||
        (ucs_topo_get_device_bus_id(sys_device, &bus) != UCS_OK)) {
        return CIS_ANY_DEVICE;
    }

    for (int i = 0; i < cis_driver.device_count; ++i) {
        if ((attribute(i, CU_DEVICE_ATTRIBUTE_PCI_DOMAIN_ID) == bus.domain) &&
            (attribute(i, CU_DEVICE_ATTRIBUTE_PCI_BUS_ID) == bus.bus) &&
            (attribute(i, CU_DEVICE_ATTRIBUTE_PCI_DEVICE_ID) == bus.slot)) {
            found = i;
            ++matches;
        }
    }

    return (matches == 1) ? found : CIS_ANY_DEVICE;
}

uint32_t cis_device_gpu(int device)
{
    /* Racing threads store the same answer. */
    static _Atomic uint32_t cache[64];
    bool fits    = (unsigned)device < ucs_static_array_size(cache);
    uint32_t gpu = fits ? cache[device] : 0;
    CUuuid uuid;

    if ((gpu == 0) && (CIS_CU(DeviceGetUuid, &uuid, device) == CUDA_SUCCESS)) {
        gpu = ucs_crc32(0, &uuid, sizeof(uuid));
        if (fits) {
            cache[device] = gpu;
        }
    }

    return gpu;
}

int cis_device_with(uint32_t gpu)
{
    for (int device = 0; device < cis_driver.device_count; ++device) {
        if (cis_device_gpu(device) == gpu) {
            return device;
        }
    }

    return CIS_ANY_DEVICE;
}

bool cis_device_may_reach(int device, uint32_t gpu)
{
    int other = cis_device_with(gpu), can;

    return (other == CIS_ANY_DEVICE) || (other == device) ||
           (CIS_CU(DeviceCanAccessPeer, &can, device, other) != CUDA_SUCCESS) ||
           can;
}

int cis_device_of(ucs_sys_device_t sys_device)
{
    /* Racing threads store the same answer. */
    static struct {
        atomic_int device;
        atomic_bool known;
    } cache[1 << (8 * sizeof(sys_device))];

    if (!cache[sys_device].known) {
        cache[sys_device].device = find_device(sys_device);
        cache[sys_device].known  = true;
    }

    return cache[sys_device].device;
}

/* The figures that stock cuda_ipc assumes, so that UCP ranks us against other
 * transports as it ranked stock. Any other generation takes the nearest one's:
 * with a figure for PCIe, UCP would stage large messages through the host. */
double cis_device_bandwidth(void)
{
    static const double megabytes[] = {80000, 250000, 300000, 400000, 800000};
    const int first = 6, last = 10;
    int major = attribute(0, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR);

    if ((major == 10) &&
        (attribute(0, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR) == 7)) {
        return 1800000.0 * UCS_MBYTE;
    }

    major = (major < first) ? first : major;
    return megabytes[ucs_min(major, last) - first] * UCS_MBYTE;
}

/* 0 if the kernel does not say. */
static size_t host_memory_available(void)
{
    static const char name[] = "MemAvailable:";
    FILE *file               = fopen("/proc/meminfo", "re");
    size_t kilobytes         = 0;
    char line[128];

    if (file == NULL) {
        return 0;
    }

    while (fgets(line, sizeof(line), file) != NULL) {
        if (strncmp(line, name, sizeof(name) - 1) == 0) {
            kilobytes = strtoull(line + sizeof(name) - 1, NULL, 10);
        }
    }

    fclose(file);
    return kilobytes * UCS_KBYTE;
}

bool cis_device_lacks(int device, size_t size)
{
    const size_t granule = 2 * UCS_MBYTE;
    cis_ctx_t *ctx       = cis_ctx_pick(device, NULL);
    cis_scope_t scope    = CIS_SCOPE_INIT;
    size_t available, total;
    bool lacks;

    if (ctx == NULL) {
        return false;
    }

    lacks = (cis_scope_enter(&scope, ctx) == CUDA_SUCCESS) &&
            (CIS_CU(MemGetInfo, &available, &total) == CUDA_SUCCESS) &&
            (available < ((size + granule - 1) & ~(granule - 1)));
    cis_scope_leave(&scope);
    cis_ctx_put(ctx);

    /* An integrated GPU counts the host's page cache as used. */
    return lacks && ((attribute(device, CU_DEVICE_ATTRIBUTE_INTEGRATED) != 1) ||
                     (host_memory_available() < size));
}

bool cis_device_has_nvlink_to(int device, uint32_t gpu)
{
    return cis_nvlink_joins(cis_device_gpu(device), gpu);
}

uint64_t cis_device_fabric(void)
{
    return (attribute(0, CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_FABRIC_SUPPORTED) == 1)
               ? cis_nvlink_fabric()
               : 0;
}
