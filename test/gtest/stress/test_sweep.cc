/* SPDX-License-Identifier: BSD-3-Clause
 * Fails the nth driver call, allocation or system call of a full life cycle,
 * for every n, on one side and then the other: the data is right or there is a
 * clean error, and nothing is left over. */

#include "common/fixture.h"
#include "common/interpose.h"

#include <sys/wait.h>
#include <unistd.h>

using namespace cis_test;

namespace
{

constexpr size_t PUTS = 4;
constexpr size_t SIZE = Window::span(PUTS);

/* One way of failing. */
struct Fault {
    std::function<void(uint64_t nth)> arm;
    /* Disarms it, and returns the function that failed, or "". */
    std::function<std::string()> disarm;
    /* Nothing fails after the nth call, so the driver's objects must go too. */
    bool passing = true;
};

Fault driver_fault(CUresult error, bool lasting)
{
    return {[=](uint64_t nth) {
                sim().reset();
                sim().fail("*", nth, lasting ? 1 : 0, error);
            },
            [] {
                sim().fail_clear();
                return (sim().counter(CUDASIM_INJECTED) == 0)
                           ? ""
                           : sim().last_failed();
            },
            !lasting};
}

Fault request_fault(Request kind, bool lasting)
{
    return {[=](uint64_t nth) { fail_request(kind, nth, lasting); },
            [=] {
                const char *name = failed_request();

                fail_request(kind, 0);
                return name;
            }};
}

/* If the driver refuses to take something back, that thing is still there. */
std::set<std::string> stranded_by(const std::string &call)
{
    const std::map<std::string, std::set<std::string>> objects = {
        {"cuStreamDestroy", {"streams"}},
        {"cuEventDestroy", {"events"}},
        {"cuMemFreeHost", {"host_allocations"}},
        {"cuDevicePrimaryCtxRelease", {"primary_refs"}},
        {"cuIpcCloseMemHandle", {"ipc_mappings"}},
        {"cuMemRelease", {"vmm_handles"}},
        {"cuMemUnmap", {"vmm_mappings", "vmm_reservations"}},
        {"cuMemAddressFree", {"vmm_reservations"}},
        {"cuMemFree", {"pool_imports", "pools"}},
        {"cuMemPoolDestroy", {"pools"}}};
    const auto found = objects.find(call);

    return (found == objects.end()) ? std::set<std::string>() : found->second;
}

/* Returns false where UCT gave an error, which the fixture throws. */
bool attempt(const std::function<void()> &step)
{
    try {
        step();
        return true;
    } catch (const Abandoned &) {
        throw;
    } catch (const Error &error) {
        EXPECT_FALSE(contains(error.what(), "timed out")) << error.what();
        return false;
    }
}

/* These two return whether every step succeeded. */
bool export_once(Rank &r, Memory kind)
{
    Buffer buffer(SIZE, kind, 2);
    std::optional<Actor> me;
    std::optional<Offer> offer;

    buffer.fill(1);
    attempt([&] { offer = me.emplace(r).share(buffer, 1); });
    r.send(1, offer);

    /* A put that failed may have run, or not; nothing else may change. */
    const Bytes without = r.recv_bytes(1);
    const Bytes with    = r.recv_bytes(1);
    const Bytes actual  = buffer.read();
    for (size_t i = 0; i < SIZE; ++i) {
        if ((actual[i] != without[i]) && (actual[i] != with[i])) {
            ADD_FAILURE() << "byte " << i << " is wrong";
            break;
        }
    }

    buffer.free();
    r.barrier();
    return offer.has_value();
}

bool transfer(Actor &me, const Offer &offer, const Buffer &local,
              Bytes &without, Bytes &with)
{
    const Ep &ep = me.ep(offer);
    Rkey rkey(offer.key, std::nothrow);
    Completion got;

    if (rkey.status != UCS_OK) {
        EXPECT_EQ(UCS_ERR_UNREACHABLE, rkey.status);
        return false;
    }

    ucs_status_t status =
        ep.getv({{local, 0, 100}, {local, 100, SIZE - 100}}, rkey, 0, &got);
    const ucs_status_t armed = me.iface.arm();
    EXPECT_TRUE((armed == UCS_OK) || (armed == UCS_ERR_BUSY)) << armed;
    if (status == UCS_INPROGRESS) {
        status = got.wait(me.iface);
    }
    EXPECT_TRUE((status != UCS_OK) || local.holds(1));

    local.fill(2);
    const Window window(ep, local, rkey, PUTS);
    const ucs_status_t flushed = ep.flush();
    window.wait(me.iface);
    window.model(pattern(2, SIZE), without);
    for (size_t at = 0; at < SIZE; at += Window::span(1)) {
        with.replace(at, Window::PIECE, pattern(2, Window::PIECE, at));
    }

    const bool pointed = attempt([&] {
        EXPECT_TRUE(same_bytes(pattern(1, 8, Window::PIECE),
                               read_memory(rkey.ptr(Window::PIECE), 8)));
    });
    return (status == UCS_OK) && (window.failed() == 0) &&
           (flushed == UCS_OK) && pointed;
}

bool import_once(Rank &r, const Fault &fault, const Buffer &local)
{
    const auto offer = r.recv<std::optional<Offer>>(0);
    Bytes without    = pattern(1, SIZE);
    Bytes with       = without;
    std::optional<Actor> me;

    local.fill(3);
    const bool whole = offer && attempt([&] { me.emplace(r).ep(*offer); }) &&
                       transfer(*me, *offer, local, without, with);
    if (!fault.passing) {
        CHECK_CU(cuCtxSynchronize()); /* A driver that is gone has no work. */
    }

    r.send_bytes(0, without);
    r.send_bytes(0, with);
    r.barrier();
    return whole;
}

/* An arena of three chunks has a hole at its end when it is shared. Then the
 * second chunk is replaced, and the hole filled. */

bool export_arena(Rank &r)
{
    Buffer arena(3 * UNIT, Memory::VMM_FD, 3);
    std::optional<Actor> me;
    std::optional<Offer> offer;

    arena.write(UNIT - KiB, pattern(1, 2 * KiB));
    arena.unmap_chunk(2);
    attempt([&] { offer = me.emplace(r).share(arena); });
    r.send(1, offer);
    r.barrier();

    arena.unmap_chunk(1);
    arena.map_chunk(1);
    arena.map_chunk(2);
    arena.write(UNIT, pattern(2, KiB));
    arena.write((2 * UNIT) - KiB, pattern(3, 2 * KiB));
    r.barrier();
    r.barrier();
    return offer.has_value();
}

bool import_arena(Rank &r)
{
    const Buffer local(2 * KiB);
    const auto offer = r.recv<std::optional<Offer>>(0);
    std::optional<Actor> me;
    std::optional<Rkey> rkey;
    const bool ready =
        offer && attempt([&] { me.emplace(r).ep(*offer); }) &&
        (rkey.emplace(offer->key, std::nothrow).status == UCS_OK);
    const auto reads = [&](size_t boundary, const Bytes &expected) {
        const bool got =
            ready &&
            (me->ep(*offer).get_sync(local, *rkey, boundary - KiB) == UCS_OK);

        EXPECT_TRUE(!got || same_bytes(expected, local.read()));
        CHECK_CU(cuCtxSynchronize()); /* A get that failed may still run. */
        return got;
    };
    bool whole = reads(UNIT, pattern(1, 2 * KiB));

    r.barrier();
    r.barrier();
    whole &= reads(UNIT, pattern(1, KiB) + pattern(2, KiB));
    whole &= reads(2 * UNIT, pattern(3, 2 * KiB));
    r.barrier();
    return whole;
}

/* One rank's part. Returns whether every step succeeded. */
using Life = bool (*)(Rank &r, Memory kind, const Fault &fault);

bool life_of_buffer(Rank &r, Memory kind, const Fault &fault)
{
    return (r.id() == 0) ? export_once(r, kind)
                         : import_once(r, fault, Buffer(SIZE));
}

/* The local buffer's GPU has no access to the owner's. */
bool life_by_relay(Rank &r, Memory kind, const Fault &fault)
{
    if (r.id() == 0) {
        return export_once(r, kind);
    }

    CUcontext first       = current_context();
    const uint64_t before = counter("relayed_bytes");
    const Context second(1);
    const Buffer local(SIZE, Memory::VMM_FD);
    const PushContext scope(first);

    return import_once(r, fault, local) && (counter("relayed_bytes") > before);
}

bool life_of_arena(Rank &r, Memory, const Fault &)
{
    return (r.id() == 0) ? export_arena(r) : import_arena(r);
}

/* Returns whether the victim's nth call was reached. */
bool run_cycle(Rank &r, Life life, Memory kind, const Fault &fault, int victim,
               uint64_t nth)
{
    /* A context of its own takes with it what a refused call stranded. */
    const Context context(0, (kind == Memory::VMM_FD) ? Context::USER
                                                      : Context::PRIMARY);
    const Footprint before(fault.passing ? Footprint::ALL : Footprint::HOST);
    std::set<std::string> stranded;
    std::string failed;

    if (r.id() == victim) {
        fault.arm(nth);
    }

    const bool whole = life(r, kind, fault);
    if (r.id() == victim) {
        failed   = fault.disarm();
        stranded = stranded_by(failed);
    }

    if (!stranded.empty() || !fault.passing) {
        stranded.insert("descriptors"); /* The simulated driver's own. */
    }

    EXPECT_TRUE(before.restored(stranded)) << failed;
    if (kind != Memory::VMM_FD) {
        CHECK_CU(cuDevicePrimaryCtxReset(0));
    }

    const bool reached = r.sum(failed.empty() ? 0 : 1) != 0;
    EXPECT_TRUE(whole || reached);
    return reached;
}

void sweep(Memory kind, const Fault &fault, Life life = life_of_buffer)
{
    Job job;

    job.no_context()
        .sim("STEPPED", "1")
        .sim("NO_PEERS", "all")
        .allow_log("cuda_safe: ");
    job.time_limit(120).setting("PEER_TIMEOUT", "500ms");
    job.add(2, [&](Rank &r) {
        std::optional<Context> second; /* A refused release would strand it. */

        if (life == life_by_relay) {
            second.emplace(1);
        }

        run_cycle(r, life, kind, fault, -1, 0);
        for (const int victim : {0, 1}) {
            uint64_t nth = 1;

            for (bool more = true; more; nth += more ? 1 : 0) {
                SCOPED_TRACE("rank " + std::to_string(victim) + ", call " +
                             std::to_string(nth));
                more = run_cycle(r, life, kind, fault, victim, nth) &&
                       (r.sum(testing::Test::HasFailure() ? 1 : 0) == 0);
            }

            EXPECT_GT(nth, 3U);
            r.publish("calls" + std::to_string(victim), nth - 1);
        }
    });
    if (job.run()) {
        printf("swept %zu calls of the exporter and %zu of the importer\n",
               size_t(job.result(0, "calls0")),
               size_t(job.result(0, "calls1")));
    }
}

/* In a child of a process that has touched neither CUDA nor the module. Returns
 * whether the nth call was reached. */
bool fails_first_open(const Fault &fault, uint64_t nth)
{
    constexpr int not_reached = 2;
    int status                = 0;

    sim();
    const pid_t pid = fork();
    if (pid == 0) {
        fault.arm(nth);
        const bool opened  = attempt([] { const Md md; });
        const bool reached = !fault.disarm().empty();

        EXPECT_TRUE(opened || reached);
        EXPECT_EQ(UCS_ERR_UNREACHABLE, Rkey(Key{}, std::nothrow).status);
        EXPECT_EQ(0U, sim().counter(CUDASIM_CONTEXTS_CREATED));
        _exit(reached ? EXIT_SUCCESS : not_reached);
    }

    EXPECT_EQ(pid, waitpid(pid, &status, 0));
    EXPECT_TRUE(WIFEXITED(status)) << "call " << nth;
    return (pid > 0) && (status == 0);
}

FOR_NODE_KINDS(Sweep);

} // namespace

/* The driver is loaded once in a process, so here each n needs its own. */
TEST(FirstOpen, SurvivesEachFailure)
{
    NEEDS_SIM();
    Job job;

    job.no_context().allow_log("cannot count its devices");
    job.run(1, [](Rank &) {
        for (const Fault &fault : {driver_fault(CUDA_ERROR_UNKNOWN, false),
                                   request_fault(Request::SYSTEM, false)}) {
            uint64_t nth = 1;

            while (fails_first_open(fault, nth)) {
                ++nth;
            }
            EXPECT_GT(nth, 1U);
            printf("swept %zu calls\n", size_t(nth - 1));
        }
    });
}

TEST_P(Sweep, OneDriverCallFails)
{
    sweep(GetParam(), driver_fault(CUDA_ERROR_OUT_OF_MEMORY, false));
}

TEST_P(Sweep, TheDriverIsGoneFromOneCallOn)
{
    sweep(GetParam(), driver_fault(CUDA_ERROR_DEINITIALIZED, true));
}

TEST_P(Sweep, OneAllocationFails)
{
    sweep(GetParam(), request_fault(Request::MEMORY, false));
}

TEST_P(Sweep, AllAllocationsFailFromOneOn)
{
    sweep(GetParam(), request_fault(Request::MEMORY, true));
}

TEST_P(Sweep, OneSystemCallFails)
{
    sweep(GetParam(), request_fault(Request::SYSTEM, false));
}

TEST(ArenaSweep, OneDriverCallFails)
{
    sweep(Memory::VMM_FD, driver_fault(CUDA_ERROR_OUT_OF_MEMORY, false),
          life_of_arena);
}

TEST(ArenaSweep, OneAllocationFails)
{
    sweep(Memory::VMM_FD, request_fault(Request::MEMORY, false), life_of_arena);
}

TEST(ArenaSweep, OneSystemCallFails)
{
    sweep(Memory::VMM_FD, request_fault(Request::SYSTEM, false), life_of_arena);
}

TEST(RelaySweep, OneDriverCallFails)
{
    sweep(Memory::PLAIN, driver_fault(CUDA_ERROR_OUT_OF_MEMORY, false),
          life_by_relay);
}

TEST(RelaySweep, OneAllocationFails)
{
    sweep(Memory::PLAIN, request_fault(Request::MEMORY, false), life_by_relay);
}
