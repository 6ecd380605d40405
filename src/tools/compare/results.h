/* SPDX-License-Identifier: BSD-3-Clause
 * What a comparison found, and what follows from it. The texts and the arrays
 * live until the command ends. */
#ifndef CIS_TOOLS_RESULTS_H
#define CIS_TOOLS_RESULTS_H

#include <stdbool.h>
#include <stddef.h>

/* The columns. Those after the two transports have only speeds. */
enum {
    CIS_SAFE,
    CIS_STOCK,
    CIS_KERNEL,
    CIS_UNBATCHED,
    CIS_BARE,
    CIS_COLUMNS
};

enum {
    CIS_TRANSPORTS = CIS_STOCK + 1
};

typedef struct {
    const char *name;      /* In JSON and in a plan */
    const char *heading;   /* In the table */
    const char *transport; /* For the measuring program */
    char *setting;         /* That makes this variant of cuda_safe, or NULL */
} cis_column_t;

extern const cis_column_t cis_columns[CIS_COLUMNS];

typedef enum {
    CIS_UNIT_TIME,
    CIS_UNIT_RATE,
    CIS_UNIT_BANDWIDTH,
    CIS_UNITS
} cis_unit_t;

extern const char *const cis_unit_names[CIS_UNITS];

/* With a failure or a note, the seconds do not count. */
typedef struct {
    double *seconds; /* Per operation, one for each turn */
    unsigned count;
    bool wanted; /* It is to be measured. */
    const char *failure;
    const char *note; /* Why an optional column has no figure */
} cis_times_t;

/* plan.h explains the fields. */
typedef struct {
    const char *name, *group, *workload, *program, *curve;
    cis_unit_t unit;
    size_t size;
    unsigned turns;
    bool launches;
    cis_times_t times[CIS_COLUMNS];
} cis_speed_t;

/* Exactly one is set. */
typedef struct {
    const char *outcome;
    const char *failure;
    const char *note; /* Why the question could not be asked */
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
    cis_speed_t *speed;
    size_t speed_rows;
    cis_safety_t *safety;
    size_t safety_rows; /* If 0, `closing` was not asked either. */
    cis_outcome_t closing;
    bool ok;
} cis_results_t;

/* The spread is from the fastest turn to the slowest, over the median. */
typedef struct {
    double fastest, median, slowest, spread;
} cis_summary_t;

/* Above 1 where ours is the faster. `least` and `most` pair the extreme turns.
 * It is undecided if they lie on both sides of 1, or there is only one turn. */
typedef struct {
    double least, median, most;
    bool undecided;
} cis_ratio_t;

typedef struct {
    const char *outcome; /* Of the job "closing" */
    const char *meaning;
    const char *setting; /* For UCX_CUDA_IPC_SAFE_CLOSE */
    const char *remark;
} cis_advice_t;

void cis_times_add(cis_times_t *times, double seconds);

static inline bool cis_times_valid(const cis_times_t *times)
{
    return times->count > 0 && times->failure == NULL && times->note == NULL;
}

/* There must be a turn. */
cis_summary_t cis_summarise(const cis_times_t *times);

/* Seconds per operation, in the row's unit. */
double cis_figure(const cis_speed_t *row, double seconds);

/* Of a column to stock. False if either has no times that count. */
bool cis_ratio(const cis_speed_t *row, int column, cis_ratio_t *ratio_p);

/* NULL if that could not be measured. */
const cis_advice_t *cis_advise(const cis_outcome_t *closing);

/* One line, which the caller frees. */
char *cis_describe(const cis_machine_t *machine);

/* NULL if the figures mean what they say. */
const char *cis_caveat(const cis_machine_t *machine);

#endif
