/* SPDX-License-Identifier: BSD-3-Clause
 * What a comparison found. The texts live until the command ends. */
#ifndef CIS_TOOLS_RESULTS_H
#define CIS_TOOLS_RESULTS_H

#include <stdbool.h>
#include <stddef.h>

enum {
    CIS_SAFE,
    CIS_STOCK,
    CIS_TRANSPORTS
};

enum {
    CIS_KERNEL =
        CIS_TRANSPORTS, /* cuda_safe with its copy kernel; speed only */
    CIS_COLUMNS
};

#define CIS_TRANSPORT_NAMES "cuda_safe", "cuda_ipc"
#define CIS_COLUMN_NAMES    CIS_TRANSPORT_NAMES, "kernel"

enum {
    CIS_SPEED_ROWS  = 7,
    CIS_SAFETY_ROWS = 3,
    CIS_MAX_TURNS   = 5
};

typedef enum {
    CIS_UNIT_LATENCY,
    CIS_UNIT_RATE,
    CIS_UNIT_BANDWIDTH
} cis_unit_t;

typedef struct {
    double seconds[CIS_MAX_TURNS]; /* Per operation, one for each turn */
    unsigned count;
    const char *failure; /* If set, the times do not count */
} cis_times_t;

typedef struct {
    const char *name;
    cis_unit_t unit;
    size_t size;
    cis_times_t times[CIS_COLUMNS];
} cis_speed_t;

/* Exactly one is set. */
typedef struct {
    const char *outcome;
    const char *failure;
} cis_outcome_t;

typedef struct {
    const char *name;
    const char *question;
    const char *promise; /* The outcome that cuda_safe must have */
    cis_outcome_t found[CIS_TRANSPORTS];
} cis_safety_t;

/* The fields of the answer to "machine"; see measure.h. */
typedef struct {
    const char *card, *other_card, *link, *driver, *cuda, *ucx;
    bool one_card, simulated;
} cis_machine_t;

typedef struct {
    cis_machine_t machine;
    bool quick;
    cis_speed_t speed[CIS_SPEED_ROWS];
    cis_safety_t safety[CIS_SAFETY_ROWS];
    cis_outcome_t closing;
    bool ok;
} cis_results_t;

#endif
