/* SPDX-License-Identifier: BSD-3-Clause
 * What tune measures, and which mover it takes from the times. */
#ifndef CIS_TOOLS_CHOOSE_H
#define CIS_TOOLS_CHOOSE_H

#include <stddef.h>

typedef enum {
    CIS_MOVER_BATCH, /* The default */
    CIS_MOVER_LOOP,
    CIS_MOVER_KERNEL,
    CIS_MOVERS
} cis_mover_t;

/* Rows up to CIS_TUNE_PIVOT have ever more pieces, and those after it ever
 * larger ones. */
enum {
    CIS_TUNE_PIVOT = 4,
    CIS_TUNE_ROWS  = 8
};

typedef struct {
    const char *op;
    size_t size;
    unsigned window;
} cis_tune_row_t;

extern const cis_tune_row_t cis_tune_rows[CIS_TUNE_ROWS];

/* Seconds per operation; 0 throughout for a mover that failed. */
typedef struct {
    double of[CIS_MOVERS][CIS_TUNE_ROWS];
} cis_tune_times_t;

typedef struct {
    cis_mover_t copies; /* Never the kernel. */
    /* Where the kernel beats that one; 0 if it does not clearly. */
    unsigned min_pieces;
    size_t max_size;
} cis_choice_t;

/* The default must not have failed. */
cis_choice_t cis_choose(const cis_tune_times_t *times);

#endif
