/* SPDX-License-Identifier: BSD-3-Clause
 * Stands in for the libucp of a series that nothing is built for. Beside the
 * real libuct, it makes that UCX pass for another. */
#include <ucp/api/ucp.h>

void ucp_get_version(unsigned *major_version, unsigned *minor_version,
                     unsigned *release_number)
{
    *major_version  = 1;
    *minor_version  = 9;
    *release_number = 7;
}
