/* SPDX-License-Identifier: BSD-3-Clause
 * For the coverage build: gcov writes its counts at exit(), so a process that
 * ends with _exit() would lose them.
 */
#ifndef CIS_COUNT_AT_EXIT_H
#define CIS_COUNT_AT_EXIT_H

#include <stdlib.h>
#include <unistd.h>

/* NOLINTBEGIN(bugprone-reserved-identifier) */
#ifdef __cplusplus
extern "C" void __gcov_dump(void);
#else
void __gcov_dump(void);
#endif

#define _exit(status) (__gcov_dump(), _Exit(status))
/* NOLINTEND(bugprone-reserved-identifier) */

#endif
