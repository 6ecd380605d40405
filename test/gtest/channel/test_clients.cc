/* SPDX-License-Identifier: BSD-3-Clause
 * The exporter's end of the channel, called by clients that break its rules. */

#include "line.h"

#include <atomic>
#include <sys/resource.h>
#include <unistd.h>

using namespace cis_test;

namespace
{

/* The limits that docs/freed-memory.md states. */
constexpr size_t MAX_CLIENTS           = 1024;
constexpr size_t MAX_STRANGERS         = 128;
constexpr size_t MAX_STRANGER_REQUESTS = 64;

constexpr unsigned CHUNKS = 1;

/* Far more messages than a socket and the exporter's queue hold together. */
constexpr size_t FLOOD = 100000;

size_t descriptors_of(const Remote &remote)
{
    return remote.call([](Actor &) { return open_descriptors(); });
}

/* The misdeed returns how many clients the exporter must have dropped. Before,
 * during and after it the script's own process is an honest importer, which
 * must come to no harm. */
void expect_harmless(
    Stage &stage,
    const std::function<uint64_t(Actor &, const Offer &)> &misdeed)
{
    stage.play([=](Actor &me, const Remote &exporter) {
        const Offer held = exporter.offer(Memory::PLAIN, KiB);
        const Rkey rkey(held.key);
        const Offer target       = exporter.offer(Memory::VMM_FD, UNIT, CHUNKS);
        const size_t descriptors = descriptors_of(exporter);
        const uint64_t dropped   = misdeed(me, target);

        EXPECT_TRUE(eventually(
            [&] { return descriptors_of(exporter) == descriptors; }));
        EXPECT_EQ(dropped, exporter.counter("clients_dropped"));
        EXPECT_TRUE(me.reads(held, rkey));
        EXPECT_TRUE(me.reads(target));
        exporter.free(target);
        EXPECT_EQ(1U, counter("revocations"));
        EXPECT_EQ(0U, exporter.counter("revoke_timeouts"));
    });
}

void expect_harmless(
    const std::function<uint64_t(Actor &, const Offer &)> &misdeed)
{
    Stage stage;

    expect_harmless(stage, misdeed);
}

testing::AssertionResult is_served(const Line &line, const Key &key,
                                   unsigned count = CHUNKS)
{
    size_t fd_count = 0;

    line.send(open_request(key, count));
    const cis_message_t reply = line.receive(&fd_count);
    return testing::AssertionResult((reply.reason == CIS_USABLE) &&
                                    (fd_count == count))
           << "reason " << int(reply.reason) << ", descriptors " << fd_count;
}

std::vector<Bytes> malformed_messages(const Key &key)
{
    const cis_message_t good = open_request(key, CHUNKS);
    const auto changed       = [&](void (*change)(cis_message_t &)) {
        cis_message_t message = good;

        change(message);
        return bytes_of(message);
    };

    return {
        "x",
        bytes_of(good).substr(0, sizeof(good) - 1),
        bytes_of(good) + "x",
        bytes_of(good) + Bytes(64 * KiB, 'x'),
        pattern(1, sizeof(good)),
        changed([](cis_message_t &m) { m.magic ^= 1; }),
        changed([](cis_message_t &m) { ++m.version; }),
        changed([](cis_message_t &m) { --m.version; }),
        changed([](cis_message_t &m) { m.type = 0; }),
        changed([](cis_message_t &m) { m.type = CIS_MESSAGE_LAST; }),
        changed([](cis_message_t &m) { m.handle_type = 3; }),
        changed([](cis_message_t &m) { m.handle_type = CIS_HANDLE_FABRIC; }),
        changed([](cis_message_t &m) { ++m.count; }),
        changed([](cis_message_t &m) { m.count = UINT32_MAX; }),
        changed([](cis_message_t &m) { m.first = UINT32_MAX - 1; }),
        changed([](cis_message_t &m) { m.type = CIS_MESSAGE_LIST; }),
        bytes_of(cis_message_make(CIS_MESSAGE_REPLY, 1)),
        bytes_of(cis_message_make(CIS_MESSAGE_REVOKE, 1)),
        bytes_of(cis_message_make(CIS_MESSAGE_INVALIDATE, 1)),
        bytes_of(cis_message_make(CIS_MESSAGE_DONE, 1))};
}

void allow_descriptors(rlim_t count)
{
    rlimit limit = {};

    getrlimit(RLIMIT_NOFILE, &limit);
    limit.rlim_cur = count;
    if (setrlimit(RLIMIT_NOFILE, &limit) != 0) {
        throw Skip("needs " + std::to_string(count) + " descriptors");
    }
}

} // namespace

TEST(Clients, OfAnotherUserGetNothingEvenWithTheRightId)
{
    expect_harmless([](Actor &, const Offer &target) {
        as_another_user([&] {
            const Line line(target.key);

            line.send(open_request(target.key, CHUNKS));
            EXPECT_TRUE(line.hangs_up_in_silence());
        });
        EXPECT_TRUE(is_served(Line(target.key), target.key));
        return 1;
    });
}

TEST(Clients, NeedEveryBitOfAnExportsId)
{
    expect_harmless([](Actor &, const Offer &target) {
        const Line line(target.key);

        EXPECT_TRUE(is_served(line, target.key));
        for (int bit = 0; bit < 128; ++bit) {
            cis_message_t request = open_request(target.key, CHUNKS);
            size_t fd_count       = 0;

            request.export_id.word[bit / 64] ^= uint64_t(1) << (bit % 64);
            line.send(request);
            EXPECT_EQ(CIS_REASON_STALE_KEY, line.receive(&fd_count).reason);
            EXPECT_EQ(0U, fd_count);
        }
        return 0;
    });
}

/* A counter, a time or an address would leave most bits the same. */
TEST(Clients, CannotInferOneIdFromAnother)
{
    Stage().play([](Actor &me, const Remote &exporter) {
        const cis_key_body_t first = contents(me.offer().key).body;
        cis_id_t varied            = {};

        for (int i = 0; i < 64; ++i) {
            const cis_id_t id =
                contents(me.offer(Memory::PLAIN, 8).key).body.export_id;

            varied.word[0] |= id.word[0] ^ first.export_id.word[0];
            varied.word[1] |= id.word[1] ^ first.export_id.word[1];
        }

        EXPECT_EQ(UINT64_MAX, varied.word[0] & varied.word[1]);
        EXPECT_NE(bytes_of(first.process),
                  bytes_of(contents(exporter.offer().key).body.process));
    });
}

TEST(Clients, ThatKeepGuessingAreDropped)
{
    expect_harmless([](Actor &, const Offer &target) {
        const Line line(target.key);
        cis_message_t request = open_request(target.key);

        for (size_t i = 0; i < MAX_STRANGER_REQUESTS; ++i) {
            ++request.export_id.word[0];
            line.send(request);
            EXPECT_EQ(CIS_REASON_STALE_KEY, line.receive().reason);
        }

        line.send(request);
        EXPECT_TRUE(line.hangs_up_in_silence());
        return 1;
    });
}

TEST(Clients, ThatSendMalformedOrOversizedMessagesAreDropped)
{
    expect_harmless([](Actor &, const Offer &target) {
        const std::vector<Bytes> messages = malformed_messages(target.key);

        for (size_t i = 0; i < messages.size(); ++i) {
            const Line stranger(target.key);
            const Line known(target.key);

            EXPECT_TRUE(is_served(known, target.key));
            for (const Line *line : {&stranger, &known}) {
                EXPECT_TRUE(line->send(messages[i]));
                EXPECT_TRUE(line->hangs_up_in_silence()) << "message " << i;
            }
        }
        return 2 * messages.size();
    });
}

TEST(Clients, CannotPlantDescriptors)
{
    expect_harmless([](Actor &, const Offer &target) {
        for (const size_t count : {1, 32, 253}) {
            const Line line(target.key);

            EXPECT_TRUE(line.send(bytes_of(open_request(target.key)),
                                  std::vector<int>(count, STDOUT_FILENO)));
            EXPECT_TRUE(line.hangs_up_in_silence());
        }
        return 3;
    });
}

TEST(Clients, ThatFloodAndNeverReadAreDropped)
{
    expect_harmless([](Actor &, const Offer &target) {
        for (const unsigned count : {0U, CHUNKS}) {
            const Line line(target.key);
            size_t sent = 0;

            while ((sent < FLOOD) &&
                   line.send(open_request(target.key, count))) {
                ++sent;
            }
            EXPECT_LT(sent, FLOOD);
        }
        return 2;
    });
}

/* It breaks no rule, so it stays, but it has to take turns. */
TEST(Clients, ThatAskWithoutPauseOnAnotherThreadStarveNobody)
{
    expect_harmless([](Actor &me, const Offer &target) {
        const Remote exporter(me.rank, 1);
        std::atomic<bool> done = false;
        CUcontext context      = current_context();

        in_threads(2, [&](int thread) {
            if (thread == 0) {
                const Line line(target.key);

                for (int ahead = 0; !done; ++ahead) {
                    ASSERT_TRUE(line.send(open_request(target.key, CHUNKS)));
                    if (ahead >= 64) {
                        line.receive();
                    }
                }
                return;
            }

            const PushContext scope(context);
            for (int i = 0; i < 10; ++i) {
                EXPECT_TRUE(me.reads(exporter.offer(Memory::PLAIN, KiB)));
            }
            done = true;
        });
        return 0;
    });
}

TEST(Clients, ThatStaySilentAreDroppedUnlessTheyNamedAnExport)
{
    Stage stage;

    stage.rank(1).setting("PEER_TIMEOUT", std::to_string(scaled(1)) + "s");
    stage.play([](Actor &, const Remote &exporter) {
        const Offer offer = exporter.offer(Memory::VMM_FD, UNIT + 1, CHUNKS);
        const Line known(offer.key);

        EXPECT_TRUE(is_served(known, offer.key));
        EXPECT_TRUE(Line(offer.key).hangs_up_in_silence());
        EXPECT_TRUE(is_served(known, offer.key));
        exporter.call(
            [](Actor &) { EXPECT_TRUE(reaches("clients_dropped", 1)); });
    });
}

TEST(Clients, InASilentCrowdGiveWayToAnImporter)
{
    constexpr size_t EXCESS = 50;

    expect_harmless([](Actor &, const Offer &target) {
        std::list<Line> crowd;

        for (size_t i = 0; i < MAX_STRANGERS + EXCESS; ++i) {
            crowd.emplace_back(target.key);
        }

        EXPECT_TRUE(is_served(Line(target.key), target.key));
        EXPECT_TRUE(crowd.front().has_hung_up());
        EXPECT_FALSE(crowd.back().has_hung_up());
        return EXCESS + 1;
    });
}

TEST(Clients, BeyondTheLimitAreTurnedAway)
{
    expect_harmless([](Actor &me, const Offer &target) {
        std::list<Line> crowd;

        allow_descriptors(2 * MAX_CLIENTS);
        Remote(me.rank, 1).call([](Actor &) {
            allow_descriptors(2 * MAX_CLIENTS);
        });
        /* This process's own connection is the first. */
        for (size_t i = 1; i < MAX_CLIENTS; ++i) {
            EXPECT_TRUE(
                is_served(crowd.emplace_back(target.key), target.key, 0));
        }

        EXPECT_TRUE(Line(target.key).hangs_up_in_silence());
        EXPECT_FALSE(crowd.front().has_hung_up());
        return 1;
    });
}

TEST(Clients, CannotAnswerForEachOther)
{
    Stage().play([](Actor &, const Remote &exporter) {
        const Offer offer = exporter.offer();
        const Line importer(offer.key);
        const Line other(offer.key);

        EXPECT_TRUE(is_served(importer, offer.key, 0));
        exporter.start([=](Actor &it) { it.free(offer); });
        const cis_message_t revoke = importer.receive();
        const cis_message_t done =
            cis_message_make(CIS_MESSAGE_DONE, revoke.sequence);

        EXPECT_EQ(CIS_MESSAGE_REVOKE, revoke.type);
        other.send(done);
        EXPECT_TRUE(other.hangs_up_in_silence());
        EXPECT_FALSE(exporter.finished());
        importer.send(done);
        exporter.finish();
        EXPECT_EQ(0U, exporter.counter("revoke_timeouts"));
    });
}
