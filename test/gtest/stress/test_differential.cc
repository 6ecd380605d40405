/* SPDX-License-Identifier: BSD-3-Clause
 * Never worse than stock: a random UCP program runs on stock cuda_ipc and then
 * on the plugin, which must deliver what stock delivered, by IPC where stock
 * used it, and without waiting for what stock did not wait for.
 *
 * A wait is judged by what ends it. Kernels, stops and spells without progress
 * last until a call needs them to end. Where stock got by, they stay, so a call
 * of ours that needs them to end never returns.
 *
 * CIS_TEST_SEED picks other programs. CIS_TEST_VERBOSE=1 lists their calls. */

#include "program.h"

#include <algorithm>
#include <fstream>

using namespace cis_test;

namespace
{

constexpr int PROGRAMS     = 6;
constexpr int MAX_FINDINGS = 4; /* in one of them */

/* In seconds. If a busy machine makes stock seem to wait, that only excuses one
 * call. */
constexpr double SEEMS_TO_WAIT = 0.03;
constexpr double NEVER_RETURNS = 10;

/* Where stock waited, we get the time to give up instead, which would show. */
constexpr double GIVES_UP = 0.08;

struct Outcome {
    enum Ending {
        DONE,
        FAILED,
        HUNG,
        DIED
    } ending;
    bool waited;
    bool by_ipc; /* the whole transfer that this call ends */
};

/* Carries out calls one at a time, and keeps the players in their states. */
class Director
{
public:
    Director(Rank &rank, const Job &job)
        : m_rank(rank), m_switches(Switches::of(job))
    {
        rank.barrier();
    }

    /* If the call takes longer than `patience`, or `ease` is set, every player
     * progresses and no kernel runs until it has returned. */
    Outcome perform(const Call &call, double patience, bool ease);

    /* In order if all is well. */
    void end(bool well);

private:
    Reply take_reply(int id);
    void put_in(int id, State state);
    void put_all(bool eased);
    bool is_alive(int id) const;
    bool has_busy_thread(int id) const;
    bool has_answered(int id, double seconds) const;

    Rank &m_rank;
    Switches &m_switches;
    State m_states[1 + PLAYERS] = {};
    uint64_t m_imported         = 0;
};

bool Director::is_alive(int id) const
{
    return !read_file("/proc/" + std::to_string(m_rank.pid(id)) + "/stat")
                .empty();
}

/* One that is stopped inside the simulator could block the other processes. */
bool Director::has_busy_thread(int id) const
{
    for (const std::string &line : thread_status("State:", m_rank.pid(id))) {
        if (!contains(line, "State:\tS")) {
            return true;
        }
    }

    return false;
}

bool Director::has_answered(int id, double seconds) const
{
    return eventually([&] { return m_rank.can_recv(id) || !is_alive(id); },
                      nullptr, seconds);
}

/* Beside a kernel a relay may stand in for IPC, which would have to wait. */
Reply Director::take_reply(int id)
{
    const auto reply = m_rank.recv<Reply>(id);

    m_imported += reply.imported +
                  ((m_states[id] == State::IN_KERNEL) ? reply.relayed : 0);
    return reply;
}

void Director::put_in(int id, State state)
{
    const State old = m_switches.wanted[id].exchange(state);

    if ((old == state) || !is_alive(id)) {
        return;
    }

    if (old == State::STOPPED) {
        m_rank.resume(id);
    }

    wait_until("the kernel", [&] {
        return (m_switches.in_kernel[id] == (state == State::IN_KERNEL)) ||
               !is_alive(id);
    });

    /* Once it has replied it is outside UCX, so it blocks no shared queue. */
    if ((state == State::STOPPED) || (state == State::COMPUTING)) {
        m_rank.send(id, Call{Call::BECOME, id});
        take_reply(id);
    }

    if (state == State::STOPPED) {
        wait_until("idle threads", [&] { return !has_busy_thread(id); });
        m_rank.stop(id);
    }
}

void Director::put_all(bool eased)
{
    for (int id = 1; id <= PLAYERS; ++id) {
        put_in(id, eased ? State::PROGRESSING : m_states[id]);
    }
}

Outcome Director::perform(const Call &call, double patience, bool ease)
{
    Outcome outcome = {Outcome::DONE, false, false};

    if (call.verb == Call::BECOME) {
        m_states[call.rank] = call.state;
        return outcome;
    }

    put_all(false);
    if (m_states[call.rank] == State::STOPPED) {
        put_in(call.rank, State::COMPUTING);
    }

    m_rank.send(call.rank, call);
    outcome.waited = !has_answered(call.rank, patience);
    if (outcome.waited || ease) {
        put_all(true);
    }

    if (!has_answered(call.rank, NEVER_RETURNS)) {
        outcome.ending = Outcome::HUNG;
    } else if (m_rank.can_recv(call.rank)) {
        outcome.ending =
            take_reply(call.rank).done ? Outcome::DONE : Outcome::FAILED;
    } else if (call.verb != Call::EXIT) {
        outcome.ending = Outcome::DIED;
    }

    if ((call.verb == Call::FINISH) || (call.verb == Call::PUT) ||
        (call.verb == Call::GET)) {
        outcome.by_ipc = std::exchange(m_imported, 0) >=
                         call.pieces.count * call.pieces.length;
    }

    return outcome;
}

void Director::end(bool well)
{
    put_all(true);
    for (int id = 1; id <= PLAYERS; ++id) {
        if (well) {
            m_rank.send(id, Call{Call::QUIT, id});
        } else if (is_alive(id)) {
            m_rank.kill(id);
        }
    }
}

/* Writes down how each call went, until one goes wrong. */
void record_stock(Director &director, const Program &program,
                  const std::string &path)
{
    std::ofstream file(path);

    for (const Call &call : program.calls) {
        const Outcome outcome = director.perform(call, SEEMS_TO_WAIT, false);

        if (outcome.ending != Outcome::DONE) {
            break;
        }

        file << char('0' + (outcome.waited ? 1 : 0) + (outcome.by_ipc ? 2 : 0))
             << std::flush;
    }

    director.end(false);
}

/* As far as stock left nothing in flight. */
std::vector<Outcome> read_stock(const Program &program, const std::string &path)
{
    std::vector<Outcome> outcomes;

    for (const char code : read_file(path)) {
        outcomes.push_back({Outcome::DONE, (code & 1) != 0, (code & 2) != 0});
    }

    while (!outcomes.empty() && !program.calls[outcomes.size() - 1].may_end) {
        outcomes.pop_back();
    }

    /* Stock opens a handle in the first transfer, and we when it is unpacked.
     */
    bool transfer_waited = false;
    for (size_t i = outcomes.size(); i-- > 0;) {
        const Call::Verb verb = program.calls[i].verb;

        if ((verb == Call::PUT) || (verb == Call::GET)) {
            transfer_waited = outcomes[i].waited;
        } else if (verb == Call::UNPACK) {
            outcomes[i].waited |= transfer_waited;
        }
    }

    return outcomes;
}

void compare_with_stock(Director &director, const Program &program,
                        const std::vector<Outcome> &stock)
{
    static const char *const endings[] = {"", "fails", "hangs", "crashes"};
    int findings                       = 0;

    for (size_t i = 0; (i < stock.size()) && (findings < MAX_FINDINGS); ++i) {
        const Call &call    = program.calls[i];
        const bool may_wait = call.may_wait || stock[i].waited;

        std::cout << i << " " << call << (stock[i].waited ? " stock waits" : "")
                  << (stock[i].by_ipc ? " IPC" : "") << "\n";
        const Outcome ours = director.perform(
            call, may_wait ? GIVES_UP : NEVER_RETURNS, stock[i].waited);
        const bool lost_ipc = stock[i].by_ipc && !ours.by_ipc;
        const bool stalled  = ours.waited && !may_wait;

        if (ours.ending != Outcome::DONE) {
            ADD_FAILURE() << "unlike stock, it " << endings[ours.ending]
                          << " in call " << i << ", " << call;
            findings = MAX_FINDINGS;
        } else if (lost_ipc || stalled) {
            ADD_FAILURE() << "unlike stock, it "
                          << (lost_ipc ? "has no IPC" : "waits") << " in call "
                          << i << ", " << call;
            ++findings;
        }
    }

    director.end(findings == 0);
}

void cast(Job &job, const Program &program,
          const std::function<void(Director &)> &direct)
{
    /* With no threshold, both transports are given the same protocols. */
    job.env("UCX_RNDV_THRESH", "0").env("UCX_RNDV_SCHEME", program.scheme);
    job.env("UCX_RCACHE_ENABLE", program.caches_registrations ? "try" : "n");
    job.env("UCX_POSIX_ERROR_HANDLING", "y")
        .env("UCX_KEEPALIVE_INTERVAL", "20ms");
    job.env("UCX_CUDA_COPY_ASYNC_MEM_TYPE", program.pool_type).allow_log("");
    job.time_limit(120).rank(0).no_context();
    if (program.mode != UCP_ERR_HANDLING_MODE_NONE) {
        job.rank(2).env("LSAN_OPTIONS", "detect_leaks=0"); /* It just exits. */
    }

    job.add([&job, direct](Rank &r) {
        Director director(r, job);

        direct(director);
    });
    for (int id = 1; id <= PLAYERS; ++id) {
        job.add([&](Rank &r) { run_player(r, job, program); })
            .device(program.two_devices ? id % 2 : 0);
    }
}

Job &on_stock(Job &job)
{
    job.env("CIS_TEST_TRANSPORT", "cuda_ipc")
        .env("UCX_MODULES", "^cudaipcsafe");
    job.env("UCX_TLS", "self,posix,sysv,cuda_copy,cuda_ipc");
    return job;
}

class Differential : public testing::TestWithParam<int>
{
};

INSTANTIATE_TEST_SUITE_P(, Differential, testing::Range(0, PROGRAMS));

} // namespace

TEST_P(Differential, IsNeverWorseThanStock)
{
    NEEDS_SIM();
    const Program program((test_seed() * PROGRAMS) + GetParam());
    Job stock;
    const std::string path = stock.dir() + "/outcomes";

    SCOPED_TRACE("CIS_TEST_SEED=" + std::to_string(test_seed()));
    on_stock(stock).env("UCX_CUDA_IPC_ENABLE_GET_ZCOPY", "on");
    cast(stock, program,
         [&](Director &director) { record_stock(director, program, path); });
    stock.run_for_failures();

    const std::vector<Outcome> outcomes = read_stock(program, path);
    Job ours;

    /* Half of the programs run with the defaults. In the others no limit ends a
     * wait for a peer, except the short one for a busy or stopped one. */
    if (GetParam() % 2 == 0) {
        ours.setting("REVOKE_TIMEOUT", "1000s");
    }

    cast(ours, program, [&](Director &director) {
        compare_with_stock(director, program, outcomes);
    });
    ours.run();

    const auto by_ipc =
        std::count_if(outcomes.begin(), outcomes.end(),
                      [](const Outcome &one) { return one.by_ipc; });
    printf("compared %zu of %zu calls, with %td transfers by IPC\n",
           outcomes.size(), program.calls.size(), by_ipc);
    EXPECT_NE(0, by_ipc) << "stock was no measure:\n"
                         << stock.output(1) << stock.output(2)
                         << stock.output(3);
}

/* Without NVLink stock reads nothing over the link, so it delivers there. We
 * wait for the owner at first contact, and then may not use the link at all. */
TEST(DifferentialOverPcie, DeliversLikeStockOverALinkThatDropsReads)
{
    NEEDS_SIM();
    Program program(test_seed() * PROGRAMS);
    Job stock, ours;
    const std::string path = stock.dir() + "/outcomes";

    SCOPED_TRACE("CIS_TEST_SEED=" + std::to_string(test_seed()));
    program.two_devices = true;
    for (Job *job : {&stock, &ours}) {
        job->sim("NVLINKS", "0").sim("DROP_READS", "0-1");
    }

    on_stock(stock);
    cast(stock, program,
         [&](Director &director) { record_stock(director, program, path); });
    stock.run_for_failures();

    std::vector<Outcome> outcomes = read_stock(program, path);
    for (size_t i = 0; i < outcomes.size(); ++i) {
        outcomes[i].by_ipc        = false;
        program.calls[i].may_wait = true;
    }

    cast(ours, program, [&](Director &director) {
        compare_with_stock(director, program, outcomes);
    });
    ours.run();
    printf("compared %zu of %zu calls\n", outcomes.size(),
           program.calls.size());
    EXPECT_TRUE(contains(ours.output(1) + ours.output(2) + ours.output(3),
                         "(bad_link)"));
}
