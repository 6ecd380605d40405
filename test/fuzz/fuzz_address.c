/* SPDX-License-Identifier: BSD-3-Clause
 * Device and interface addresses: accepted exactly when whole and of our
 * version, and never read past their end.
 */
#include "base/wire.h"
#include "fuzz.h"

static void check(bool accepted, const void *address, size_t address_size,
                  const uint8_t *data, size_t size)
{
    REQUIRE(accepted ==
            ((size >= address_size) && (data[0] == CIS_WIRE_VERSION)));
    REQUIRE(!accepted || (memcmp(address, data, address_size) == 0));
}

static void parse_both(const uint8_t *data, size_t size, size_t claimed)
{
    cis_device_address_t device;
    cis_iface_address_t iface;
    cis_id_t process = {{0}};
    bool accepted    = cis_iface_address_parse(data, claimed, &process);

    iface = (cis_iface_address_t){CIS_WIRE_VERSION, process};
    check(accepted, &iface, sizeof(iface), data, size);
    check(cis_device_address_parse(data, claimed, &device), &device,
          sizeof(device), data, size);
    REQUIRE(!cis_device_address_parse(NULL, claimed, &device));
    REQUIRE(!cis_iface_address_parse(NULL, claimed, &process));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    parse_both(data, size, size);

    /* Older UCX gives no length, and another version's may be shorter. */
    if ((size > 0) && (data[0] != CIS_WIRE_VERSION)) {
        parse_both(data, size, SIZE_MAX);
    }

    return 0;
}
