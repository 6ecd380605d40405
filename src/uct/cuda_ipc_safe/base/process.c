/* SPDX-License-Identifier: BSD-3-Clause
 * Static, so that a key may be released at any time after the last close.
 */
#include "process.h"

cis_process_t cis_process;
