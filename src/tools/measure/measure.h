/* SPDX-License-Identifier: BSD-3-Clause
 * The measuring program: the part of the probe behind `compare` and bench/run.
 *
 * A request is words between spaces. TRANSPORT is cuda_safe or cuda_ipc; the
 * caller's environment must make UCX choose it, and that is checked.
 *
 *   machine                    cards, driver, UCX and link
 *   speed TRANSPORT|bare WORKLOAD...
 *                              an answer for each; see workload.h
 *   freed TRANSPORT            memory that its owner frees after a peer read it
 *   killed TRANSPORT           the same, when the owner is killed
 *   stale TRANSPORT            a read with a key to freed memory
 *   closing                    a close behind a kernel, and the other threads
 *   idle                       keeps the driver awake until it is killed
 *
 * Each answer is a line on CIS_PROBE_FD, of NAME=value between tabs. A question
 * that this machine cannot answer gets note=why. After a failure, the last line
 * is error=why.
 */
#ifndef CIS_MEASURE_H
#define CIS_MEASURE_H

/* Returns an exit status. Call it before any use of the driver. */
int cis_measure(const char *request);

#endif
