/* SPDX-License-Identifier: BSD-3-Clause
 * What the command asks of the probe, and how the probe answers.
 *
 * The probe takes one argument and answers on a descriptor of its own, because
 * UCX logs to stdout:
 *
 *   UCX_<NAME>  that setting, from the environment or any ucx.conf
 *   system      rows for CIS_SYSTEM_CHECKS, in order
 *   transfer    rows for CIS_TRANSFER_CHECKS, in order; then the row "nodes",
 *               if there is no fabric to try
 *   nodes       that row
 *   link A B    a CIS_LINK letter for each of GPU A's put to and get from GPU
 *               B, and B's put and get; a space; and the number of GPUs
 *   measure ... see measure/measure.h
 *
 * A row is a line of four fields between tabs: check, status, detail and fix.
 */
#ifndef CIS_TOOLS_PROTOCOL_H
#define CIS_TOOLS_PROTOCOL_H

#define CIS_PROBE_FD 3

/* The path of the libucp that the probe is to use. */
#define CIS_UCP_VARIABLE "CIS_PROBE_UCP"

#define CIS_SYSTEM_CHECKS                                                      \
    "ucx", "driver", "gpus", "module", "hooks", "channel", "stock"
#define CIS_TRANSFER_CHECKS "plain", "vmm", "pool", "managed", "host"

#define CIS_LINK_DIRECT 'd'
#define CIS_LINK_STAGED 's'
#define CIS_LINK_LOST   'l'
#define CIS_LINK_BAD    'b' /* Staged, because the link loses bytes. */

#define CIS_OK   "ok"
#define CIS_WARN "warn" /* IPC works, with a loss */
#define CIS_FAIL "FAIL" /* IPC would not be used */
#define CIS_SKIP "skip"

#endif
