/* SPDX-License-Identifier: BSD-3-Clause
 * Reads the plugin's counters, and judges the route of a transfer. */

#include "gpu.h"
#include "observe.h"
#include "sim.h"

#include <ucs/vfs/base/vfs_obj.h>

namespace cis_test
{

uint64_t counter(const std::string &name)
{
    const std::string dir    = "/uct/cuda_ipc_safe";
    ucs_vfs_path_info_t info = {};
    ucs_string_buffer_t text;

    if (is_stock()) {
        throw Skip("needs the plugin's counters");
    }

    ucs_string_buffer_init(&text);
    const ucs_status_t status =
        ucs_vfs_path_read_file((dir + "/" + name).c_str(), &text);
    const uint64_t value = strtoull(ucs_string_buffer_cstr(&text), nullptr, 10);
    ucs_string_buffer_cleanup(&text);

    if ((status != UCS_OK) &&
        (ucs_vfs_path_get_info(dir.c_str(), &info) == UCS_OK)) {
        throw Error("the plugin has no counter " + name);
    }

    return value;
}

testing::AssertionResult reaches(const std::string &name, uint64_t value)
{
    const bool reached = eventually([&] { return counter(name) == value; });

    return testing::AssertionResult(reached)
           << name << " is " << counter(name) << ", not " << value;
}

testing::AssertionResult imports_nothing()
{
    const uint64_t mappings = counter("mappings");
    const uint64_t unclosed = counter("opens") - counter("closes");
    const uint64_t bytes = on_sim() ? sim().counter(CUDASIM_IMPORTED_BYTES) : 0;

    return testing::AssertionResult((mappings | unclosed | bytes) == 0)
           << mappings << " mappings, " << unclosed << " opens not closed, "
           << bytes << " bytes imported from the simulated driver";
}

Route::Route() : m_start(totals())
{
}

Route::Totals Route::totals()
{
    Totals all;

    if (!is_stock()) {
        all.transport = counter("put_bytes") + counter("get_bytes");
        all.fallbacks = counter("fallbacks");
        all.failures  = counter("failed_ops");
    }

    if (is_stock() || on_sim()) {
        all.imported = sim().counter(CUDASIM_BYTES_IMPORTED);
        all.copied   = all.imported + sim().counter(CUDASIM_BYTES_HOST) +
                       sim().counter(CUDASIM_BYTES_LOCAL) -
                       bytes_moved_by_fixture() -
                       (is_stock() ? 0 : counter("own_bytes"));
    }

    return all;
}

Route::Totals Route::moved() const
{
    const Totals end = totals();

    return {end.transport - m_start.transport, end.imported - m_start.imported,
            end.copied - m_start.copied, end.fallbacks - m_start.fallbacks,
            end.failures - m_start.failures};
}

testing::AssertionResult Route::judge(const Totals &moved, uint64_t bytes)
{
    /* The fixture's own reads through rkey_ptr count as imported, too. */
    const bool driver_agrees =
        !on_sim() || ((moved.copied == bytes) && (moved.imported >= bytes));
    const bool plugin_agrees =
        is_stock() || ((moved.transport == bytes) && (moved.fallbacks == 0) &&
                       (moved.failures == 0));

    return testing::AssertionResult(driver_agrees && plugin_agrees)
           << "expected " << bytes << " bytes; the plugin moved "
           << moved.transport << " with " << moved.fallbacks
           << " fallbacks and " << moved.failures
           << " failures; the simulated driver copied " << moved.copied << ", "
           << moved.imported << " through imported memory";
}

testing::AssertionResult Route::carried(uint64_t bytes) const
{
    return judge(moved(), bytes);
}

testing::AssertionResult Route::carried_overall(Rank &rank, uint64_t bytes,
                                                Pollable *worker) const
{
    rank.barrier(worker);

    Totals all = moved();
    for (uint64_t *total : {&all.transport, &all.imported, &all.copied,
                            &all.fallbacks, &all.failures}) {
        *total = rank.sum(*total, worker);
    }

    return judge(all, bytes);
}

testing::AssertionResult Route::bypassed() const
{
    const uint64_t bytes = is_stock() ? moved().imported : moved().transport;

    return testing::AssertionResult(bytes == 0)
           << "the transport moved " << bytes << " bytes";
}

} // namespace cis_test
