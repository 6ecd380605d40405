/* SPDX-License-Identifier: BSD-3-Clause
 * A census of everything that could leak. */

#include "interpose.h"
#include "observe.h"
#include "sim.h"

#include <algorithm>

namespace cis_test
{
namespace
{

constexpr std::pair<const char *, cudasim_counter_t> DRIVER_OBJECTS[] = {
    {"contexts", CUDASIM_CONTEXTS},
    {"primary_refs", CUDASIM_PRIMARY_REFS},
    {"streams", CUDASIM_STREAMS},
    {"events", CUDASIM_EVENTS},
    {"allocations", CUDASIM_ALLOCATIONS},
    {"host_allocations", CUDASIM_HOST_ALLOCATIONS},
    {"ipc_mappings", CUDASIM_IPC_MAPPINGS},
    {"vmm_handles", CUDASIM_VMM_HANDLES},
    {"vmm_mappings", CUDASIM_VMM_MAPPINGS},
    {"vmm_reservations", CUDASIM_VMM_RESERVATIONS},
    {"pools", CUDASIM_POOLS},
    {"pool_imports", CUDASIM_POOL_IMPORTS},
    {"pending_copies", CUDASIM_PENDING_COPIES}};

} // namespace

Footprint::Footprint(Scope scope) : m_scope(scope)
{
    /* Gauges first: reading one waits for the module's lock, under which its
     * threads answer a peer and only then free what the answer was about. */
    for (const char *gauge : GAUGES) {
        m_counts[gauge] = int64_t(counter(gauge));
    }

    m_counts["heap_blocks"] = module_heap_blocks();
    m_counts["descriptors"] = int64_t(open_descriptors());
    m_counts["sockets"]     = int64_t(open_sockets());
    m_counts["threads"]     = int64_t(running_threads());

    if ((scope == ALL) && on_sim()) {
        for (const auto &[name, object] : DRIVER_OBJECTS) {
            m_counts[name] = int64_t(sim().counter(object));
        }
    }
}

testing::AssertionResult
Footprint::restored(const std::set<std::string> &ignored) const
{
    std::string changes;

    /* A thread stays in /proc for a moment after it has been joined. */
    eventually(
        [&] { return int64_t(running_threads()) <= m_counts.at("threads"); },
        nullptr, 5);
    for (const auto &[name, count] : Footprint(m_scope).m_counts) {
        if ((count != m_counts.at(name)) && (ignored.count(name) == 0)) {
            changes += " " + name + " " + std::to_string(m_counts.at(name)) +
                       " -> " + std::to_string(count);
        }
    }

    return testing::AssertionResult(changes.empty()) << "changed:" << changes;
}

testing::AssertionResult Footprint::not_exceeded(int64_t batches) const
{
    const bool is_within = eventually([&] {
        const Footprint now(m_scope);

        return std::all_of(m_counts.begin(), m_counts.end(), [&](auto &then) {
            const bool per_batch =
                (then.first == "events") || (then.first == "heap_blocks");

            return now.count(then.first) <=
                   then.second + (per_batch ? batches : 0);
        });
    });

    return is_within ? testing::AssertionSuccess() : restored();
}

std::string Footprint::text() const
{
    std::string all;

    for (const auto &[name, count] : m_counts) {
        if (count != 0) {
            all +=
                (all.empty() ? "" : " ") + name + "=" + std::to_string(count);
        }
    }

    return all;
}

} // namespace cis_test
