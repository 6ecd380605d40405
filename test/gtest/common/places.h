/* SPDX-License-Identifier: BSD-3-Clause
 * Puts ranks on nodes and in containers of the test's own making. Where that is
 * not permitted, the test is skipped. */

#ifndef CIS_TEST_PLACES_H
#define CIS_TEST_PLACES_H

#include "job.h"

namespace cis_test
{

/* Puts a rank of the job on a node with its own boot id, network and simulated
 * GPUs, which is in a fabric unless `cluster` is 0. */
Options &on_node(Job &job, int rank, int node, int cluster, int clique = 0);

/* Collective: joins the network namespaces of ranks 0 and 1 with a veth pair,
 * whose ends both have this name. */
constexpr const char *CABLE = "cable";
void plug_cable(Rank &rank);

/* As in a default container: nobody may trace this process, and the calls with
 * which it could reach into another one fail with EPERM. */
void forbid_tracing();

} // namespace cis_test

#endif
