/* SPDX-License-Identifier: BSD-3-Clause
 * The bytes of the doctor's transfers. One thread, in the buffer's context. */
#ifndef CIS_PROBE_PATTERN_H
#define CIS_PROBE_PATTERN_H

#include "../measure/gpu.h"

/* Writes that message into its source, and zeros into any other buffer. */
CUresult cis_probe_fill(const cis_buffer_t *buffer, unsigned message,
                        bool is_source);

/* Sets *right if the buffer can be read, and holds all of that message. */
CUresult cis_probe_compare(const cis_buffer_t *buffer, unsigned message,
                           bool *right);

#endif
