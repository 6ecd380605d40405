/* SPDX-License-Identifier: BSD-3-Clause
 * The jobs that measure.h lists. Each runs in both ranks, and gets the words
 * after its name, ended by NULL. */
#ifndef CIS_MEASURE_JOBS_H
#define CIS_MEASURE_JOBS_H

void cis_job_machine(char **words);
void cis_job_speed(char **words);
void cis_job_freed(char **words);
void cis_job_killed(char **words);
void cis_job_stale(char **words);
void cis_job_closing(char **words);

#endif
