/* SPDX-License-Identifier: BSD-3-Clause
 * The parts of mpi_check. It has one thread, and any failure ends the job. */

#ifndef MPI_CHECK_H
#define MPI_CHECK_H

#include <cuda.h>
#include <mpi.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define KIB ((size_t)1024)
#define MIB (1024 * KIB)

typedef enum {
    MEMORY_PLAIN,
    MEMORY_VMM,
    MEMORY_POOL,
    MEMORY_VMM_FABRIC,
    MEMORY_POOL_FABRIC
} memory_kind_t;

typedef struct {
    int rank;
    int size;
    int next; /* neighbours in a ring of all ranks */
    int previous;
    memory_kind_t memory;
    size_t max_size;
    size_t direct_from; /* smaller messages may take any route */
    size_t count;       /* of the soak's messages */
} job_t;

/* Set by main() before any check runs. */
extern job_t job;

__attribute__((noreturn, format(printf, 1, 2))) void fail(const char *format,
                                                          ...);

/* Prints on rank 0 only. */
__attribute__((format(printf, 1, 2))) void say(const char *format, ...);

#define CU(call) check_cu(call, #call)
void check_cu(CUresult result, const char *call);

/* device.c */

typedef struct {
    char *base; /* not readable by the host */
    size_t size;
    size_t chunk_size; /* of VMM memory */
} buffer_t;

/* Enters the primary context of a GPU, taking them in turn by rank. */
void device_open(void);
void device_close(void);
size_t device_capacity(void);

/* Memory of the job's kind. The size is rounded up. */
buffer_t buffer_alloc(size_t size);
void buffer_free(buffer_t *buffer);

/* Maps or unmaps at the end of a VMM buffer that has so many chunks. */
void buffer_resize(const buffer_t *buffer, size_t chunks, size_t wanted);

/* pattern.c */

/* Writes, or checks, every byte of the pattern with this seed. */
void pattern_write(char *device, size_t length, uint64_t seed);
void pattern_check(const char *device, size_t length, uint64_t seed);

/* What those two have copied to or from the host. */
uint64_t pattern_bytes_copied(void);

/* route.c */

/* One of the plugin's counters in this process. */
uint64_t plugin_counter(const char *name);

/* Both are collective. Between them, the plugin must have moved `direct` bytes
 * for each rank, with no fallback. On the simulator, the driver must have made
 * no other copy than of the `own` bytes that each rank sends to itself. */
void route_begin(void);
void route_end(uint64_t direct, uint64_t own);

/* transfers.c: each runs over all sizes */

void check_sendrecv(void);
void check_persistent(void);
void check_window(void);
void check_alltoall(void);

/* slices.c */

void check_slices(void);

/* endurance.c */

void check_churn(void);
void check_soak(void);

#endif
