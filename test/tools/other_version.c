/* SPDX-License-Identifier: BSD-3-Clause
 * Stands in for the libucp of the series CIS_CLAIMED_MINOR, or else of one that
 * nothing is built for. Beside the real libuct, it makes that UCX pass for
 * another. */
#include <ucp/api/ucp.h>

#include <stdlib.h>

void ucp_get_version(unsigned *major_version, unsigned *minor_version,
                     unsigned *release_number)
{
    const char *claimed = getenv("CIS_CLAIMED_MINOR");

    *major_version  = 1;
    *minor_version  = (claimed == NULL) ? 9 : strtoul(claimed, NULL, 10);
    *release_number = 7;
}
