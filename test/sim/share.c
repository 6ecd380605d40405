/* SPDX-License-Identifier: BSD-3-Clause
 * Shareable handles and access rights, for both VMM and pools. */

#include "memory.h"

CUresult sim_share_check_create(const CUmemLocation *location,
                                unsigned handle_types, int *device_p)
{
    if ((location->type != CU_MEM_LOCATION_TYPE_DEVICE) ||
        (handle_types & ~(unsigned)SIM_SHAREABLE_TYPES)) {
        return CUDA_ERROR_NOT_SUPPORTED;
    }

    if ((handle_types & CU_MEM_HANDLE_TYPE_FABRIC) && !sim.settings.imex) {
        return CUDA_ERROR_NOT_PERMITTED;
    }

    *device_p = sim_device_from_ordinal(location->id);
    return (*device_p < 0) ? CUDA_ERROR_INVALID_DEVICE : CUDA_SUCCESS;
}

static bool allows(const sim_object_t *object, unsigned type)
{
    return (object != NULL) && (object->handle_types & type) &&
           (type != SIM_SHAREABLE_TYPES);
}

CUresult sim_share_export(sim_object_t *object, unsigned type, void *out)
{
    int fd;

    if (!allows(object, type)) {
        return CUDA_ERROR_INVALID_VALUE;
    }

    if (type == CU_MEM_HANDLE_TYPE_FABRIC) {
        sim_object_encode(object, out, sizeof(CUmemFabricHandle));
        return CUDA_SUCCESS;
    }

    fd = sim_object_export_fd(object);
    if (fd < 0) {
        return CUDA_ERROR_OPERATING_SYSTEM;
    }

    *(int *)out = fd;
    return CUDA_SUCCESS;
}

static bool in_our_fabric(const sim_object_t *object)
{
    return (object->cluster != 0) &&
           (object->cluster == sim.settings.cluster) &&
           (object->clique == sim.settings.clique);
}

CUresult sim_share_import(void *in, unsigned type, sim_object_kind_t kind,
                          sim_object_t **object_p)
{
    bool fabric = (type == CU_MEM_HANDLE_TYPE_FABRIC);
    sim_object_t *object;

    if (fabric && !sim.settings.imex) {
        return CUDA_ERROR_NOT_PERMITTED;
    }

    object = fabric ? sim_object_decode(in, sizeof(CUmemFabricHandle), kind)
                    : sim_object_open_fd((int)(intptr_t)in, kind);
    if (object == NULL) {
        return CUDA_ERROR_INVALID_VALUE;
    }

    if (!allows(object, type) || ((object->node != sim.settings.node) &&
                                  !(fabric && in_our_fabric(object)))) {
        sim_object_put(object);
        return CUDA_ERROR_INVALID_VALUE;
    }

    *object_p = object;
    return CUDA_SUCCESS;
}

static int device_at(const CUmemLocation *location)
{
    return (location->type == CU_MEM_LOCATION_TYPE_DEVICE)
               ? sim_device_from_ordinal(location->id)
               : -1;
}

CUresult sim_access_set(sim_access_t *access, const CUmemAccessDesc *descs,
                        size_t count, const sim_object_t *object, int owner)
{
    bool remote = object && (object->node != sim.settings.node);

    for (size_t i = 0; i < count; i++) {
        int device     = device_at(&descs[i].location);
        unsigned flags = descs[i].flags;
        uint32_t bit;

        if ((device < 0) || (!remote && !sim_device_reaches(device, owner))) {
            return CUDA_ERROR_INVALID_DEVICE;
        }

        bit           = 1U << device;
        access->read  = (access->read & ~bit) | ((flags & 1) ? bit : 0);
        access->write = (access->write & ~bit) | ((flags & 2) ? bit : 0);
    }

    return (count > 0) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult sim_access_get(const sim_access_t *access,
                        const CUmemLocation *location, CUmemAccess_flags *flags)
{
    int device = device_at(location);

    if (device < 0) {
        return CUDA_ERROR_INVALID_DEVICE;
    }

    *flags = (CUmemAccess_flags)(((access->read >> device) & 1) |
                                 (((access->write >> device) & 1) << 1));
    return CUDA_SUCCESS;
}
