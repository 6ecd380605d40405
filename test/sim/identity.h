/* SPDX-License-Identifier: BSD-3-Clause
 * What the driver and its NVML must agree on about a node. */

#ifndef CUDASIM_IDENTITY_H
#define CUDASIM_IDENTITY_H

#include <stdbool.h>
#include <stdint.h>

#define SIM_DEVICE_NAME    "Simulated GPU"
#define SIM_MAX_DEVICES    16
#define SIM_FIRST_PCI_BUS  0xd0
#define SIM_UUID_TEXT_SIZE 41

typedef struct {
    unsigned device_count, nvlinks, cluster, clique;
    uint64_t capacity, used[SIM_MAX_DEVICES]; /* None used before cuInit() */
    uint32_t no_nvlink[SIM_MAX_DEVICES];      /* A mask of devices for each */
    unsigned char pci_buses[SIM_MAX_DEVICES];
    char uuids[SIM_MAX_DEVICES][SIM_UUID_TEXT_SIZE]; /* "GPU-..." */
} sim_identity_t;

/* Exported by the driver as "cudasim_nvml_enter". Counts the NVML call `name`
 * and describes the node. Returns false if the call is to fail. Takes the
 * driver's lock itself. */
typedef bool sim_nvml_enter_t(const char *name, const void *return_address,
                              sim_identity_t *identity);

#endif
