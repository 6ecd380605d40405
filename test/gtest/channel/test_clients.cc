/* SPDX-License-Identifier: BSD-3-Clause
 * The exporter's end of the channel, called by clients that break its rules. */

#include "line.h"

#include <atomic>
#include <sys/resource.h>
#include <unistd.h>

using namespace cis_test;

namespace
{

/* The limits of export/client.c and channel/channel.c. */
constexpr size_t MAX_CLIENTS   = 1024;
constexpr size_t MAX_STRANGERS = 128;
constexpr size_t MAX_UNREAD    = 262144;

/* Far more messages than a socket and the exporter's queue hold together. */
constexpr size_t FLOOD = 400000;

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
        const Offer target       = exporter.offer(Memory::VMM_FD);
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
                                   uint64_t flags = CIS_ASK_HANDLES)
{
    size_t fd_count = 0;

    line.send(question_about(key, flags));
    const cis_answer_t answer = line.receive(&fd_count).answer;

    return testing::AssertionResult((answer.reason == CIS_USABLE) &&
                                    (answer.count == 1) &&
                                    (fd_count == ((flags == 0) ? 0 : 1)))
           << "reason " << int(answer.reason) << ", descriptors " << fd_count;
}

std::vector<Bytes> malformed_messages(const Key &key)
{
    using Question      = cis_question_msg_t;
    const Question good = question_about(key, CIS_ASK_HANDLES);
    const auto changed  = [&](void (*change)(Question &)) {
        Question message = good;

        change(message);
        return bytes_of(message);
    };

    return {"x",
            bytes_of(good).substr(0, sizeof(good) - 1),
            bytes_of(good) + "x",
            bytes_of(good) + Bytes(64 * KiB, 'x'),
            pattern(1, sizeof(good)),
            changed([](Question &m) { m.head.magic ^= 1; }),
            changed([](Question &m) { ++m.head.version; }),
            changed([](Question &m) { --m.head.version; }),
            changed([](Question &m) { m.head.type = 0; }),
            changed([](Question &m) { m.head.type = CIS_MESSAGE_LAST; }),
            changed([](Question &m) { m.head.type = CIS_MESSAGE_CLOSED; }),
            changed([](Question &m) { m.end = m.start; }),
            changed([](Question &m) { m.flags = CIS_ASK_READ; }),
            changed([](Question &m) {
                m.flags = CIS_ASK_WRITE;
                m.end   = m.start + 1;
            }),
            bytes_of(cis_head(CIS_MESSAGE_KNOCK)),
            bytes_of(cis_head(CIS_MESSAGE_WORDS)),
            bytes_of(cis_head(CIS_MESSAGE_ANSWER)) + Bytes(24, '\0'),
            bytes_of(cis_revoke_t{cis_head(CIS_MESSAGE_REVOKE), 1, 1, 1}),
            bytes_of(cis_drain_t{cis_head(CIS_MESSAGE_DRAIN), 1})};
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

TEST(Clients, OfAnotherUserGetNothingEvenWithTheSecret)
{
    expect_harmless([](Actor &, const Offer &target) {
        as_another_user([&] {
            const Line line(target.key);

            line.greet(target.key)
                .send(question_about(target.key, CIS_ASK_HANDLES));
            EXPECT_TRUE(line.hangs_up_in_silence());
        });
        EXPECT_TRUE(is_served(Line(target.key).greet(target.key), target.key));
        return 1;
    });
}

TEST(Clients, NeedEveryBitOfTheSecret)
{
    expect_harmless([](Actor &, const Offer &target) {
        for (int bit = 0; bit < 64; ++bit) {
            cis_key_t changed = contents(target.key);
            const Line line(target.key);

            changed.owner.secret ^= uint64_t(1) << bit;
            line.greet(resealed(target.key, changed))
                .send(question_about(target.key, CIS_ASK_HANDLES));
            EXPECT_TRUE(line.hangs_up_in_silence());
        }

        const Line ungreeted(target.key);

        ungreeted.send(question_about(target.key, CIS_ASK_HANDLES));
        EXPECT_TRUE(ungreeted.hangs_up_in_silence());
        return 65;
    });
}

/* A counter, a time or an address would leave most bits the same. */
TEST(Clients, CannotInferOneSecretFromAnother)
{
    Stage().run(1, [](Rank &r) {
        const auto secret = [&] {
            return contents(Actor(r).offer().key).owner.secret;
        };
        const uint64_t first = secret();
        uint64_t varied      = 0;

        for (int i = 0; i < 40; ++i) {
            varied |= secret() ^ first;
        }
        EXPECT_EQ(UINT64_MAX, varied);
    });
}

TEST(Clients, ThatSubscribeToNothingWithoutEndAreDropped)
{
    expect_harmless([](Actor &, const Offer &target) {
        const Line line(target.key);
        size_t sent = 0;

        line.greet(target.key);
        while ((sent < FLOOD) &&
               line.send(cis_subscribe_t{cis_head(CIS_MESSAGE_SUBSCRIBE),
                                         sent + 1, 1})) {
            ++sent;
        }
        EXPECT_GE(sent, MAX_UNREAD);
        EXPECT_LT(sent, FLOOD);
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

            EXPECT_TRUE(is_served(known.greet(target.key), target.key));
            for (const Line *line : {&stranger, &known}) {
                EXPECT_TRUE(line->send(messages[i]));
                EXPECT_TRUE(line->hangs_up_in_silence()) << "message " << i;
            }
        }
        return 2 * messages.size();
    });
}

TEST(Clients, CannotWritePastTheirRegion)
{
    Stage().play([](Actor &, const Remote &exporter) {
        const Offer offer           = exporter.offer(Memory::PLAIN, 512),
                    neighbour       = exporter.offer(Memory::PLAIN, 512);
        cis_question_msg_t question = question_about(offer.key, CIS_ASK_WRITE);
        const Line line(offer.key);

        ASSERT_EQ(question.end, neighbour.key.address);
        question.end += 512;
        line.greet(offer.key).send(bytes_of(question) + pattern(1, KiB));
        EXPECT_EQ(neighbour.key.address, line.receive().answer.next);
        EXPECT_TRUE(same_bytes(pattern(1, 512), exporter.contents(offer)));
        EXPECT_TRUE(same_bytes(pattern(neighbour.seed, 512),
                               exporter.contents(neighbour)));
    });
}

TEST(Clients, CannotPlantDescriptors)
{
    expect_harmless([](Actor &, const Offer &target) {
        for (const size_t count : {1, 64, 253}) {
            const Line line(target.key);

            EXPECT_TRUE(line.greet(target.key)
                            .send(bytes_of(question_about(target.key)),
                                  std::vector<int>(count, STDOUT_FILENO)));
            EXPECT_TRUE(line.hangs_up_in_silence());
        }
        return 3;
    });
}

TEST(Clients, ThatFloodAndNeverReadAreDropped)
{
    expect_harmless([](Actor &, const Offer &target) {
        for (const uint64_t flags : {0, int(CIS_ASK_HANDLES)}) {
            const Line line(target.key);
            size_t sent = 0;

            line.greet(target.key);
            while ((sent < FLOOD) &&
                   line.send(question_about(target.key, flags))) {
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

                line.greet(target.key);
                for (int ahead = 0; !done; ++ahead) {
                    ASSERT_TRUE(
                        line.send(question_about(target.key, CIS_ASK_HANDLES)));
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

TEST(Clients, ThatStaySilentAreDroppedUnlessTheyHaveGreeted)
{
    Stage stage;

    stage.rank(1).setting("PEER_TIMEOUT", std::to_string(scaled(1)) + "s");
    stage.play([](Actor &, const Remote &exporter) {
        const Offer offer = exporter.offer(Memory::VMM_FD);
        const Line known(offer.key);

        EXPECT_TRUE(is_served(known.greet(offer.key), offer.key));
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

        EXPECT_TRUE(is_served(Line(target.key).greet(target.key), target.key));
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
                is_served(crowd.emplace_back(target.key).greet(target.key),
                          target.key, 0));
        }

        EXPECT_TRUE(Line(target.key).hangs_up_in_silence());
        EXPECT_FALSE(crowd.front().has_hung_up());
        return 1;
    });
}

TEST(Clients, CannotAnswerForEachOther)
{
    Stage().play([](Actor &, const Remote &exporter) {
        const Offer offer = exporter.offer(), second = exporter.offer();
        const Line importer(offer.key);
        const Line other(offer.key);

        EXPECT_TRUE(is_served(importer.greet(offer.key), offer.key, 0));
        exporter.start([=](Actor &it) { it.free(offer); });

        const cis_revoke_t revoke = importer.receive().revoke;
        const cis_closed_t closed = {cis_head(CIS_MESSAGE_CLOSED),
                                     revoke.receipt, 1};

        EXPECT_EQ(CIS_MESSAGE_REVOKE, revoke.head.type);
        other.greet(offer.key).send(closed);
        EXPECT_TRUE(is_served(other, second.key, 0));
        EXPECT_FALSE(exporter.finished());
        importer.send(closed);
        exporter.finish();
        EXPECT_EQ(0U, exporter.counter("revoke_timeouts"));
    });
}

TEST(Clients, CannotEndAWaitWithALateAnswer)
{
    Stage stage;

    stage.rank(1).setting("REVOKE_TIMEOUT", std::to_string(scaled(1)) + "s");
    stage.play([](Actor &, const Remote &exporter) {
        const Offer first = exporter.offer(), second = exporter.offer(),
                    third = exporter.offer();
        const Line line(first.key);
        const auto answer_to = [](const cis_message_t &message) {
            return cis_closed_t{cis_head(CIS_MESSAGE_CLOSED),
                                message.revoke.receipt, 1};
        };

        EXPECT_TRUE(is_served(line.greet(first.key), first.key, 0));
        exporter.free(first);
        const cis_closed_t late = answer_to(line.receive());
        line.send(late);
        EXPECT_TRUE(is_served(line, second.key, 0));

        exporter.start([=](Actor &it) { it.free(second); });
        const cis_closed_t due = answer_to(line.receive());
        line.send(late);
        EXPECT_TRUE(is_served(line, third.key, 0));
        EXPECT_FALSE(
            eventually([&] { return exporter.finished(); }, nullptr, 0.05));
        line.send(due);
        exporter.finish();
        EXPECT_EQ(1U, exporter.counter("revoke_timeouts"));
    });
}

TEST(Clients, ThatComeAndGoLeaveOthersABitOfTheirOwn)
{
    Stage().play([](Actor &me, const Remote &exporter) {
        const Offer own = exporter.offer();

        EXPECT_TRUE(me.reads(own, me.keep(own)));
        const uint64_t received  = counter("messages_received");
        const size_t descriptors = descriptors_of(exporter);
        for (int i = 0; i < 70; ++i) {
            const Offer offer = exporter.offer(Memory::PLAIN, KiB);

            EXPECT_TRUE(
                is_served(Line(offer.key).greet(offer.key), offer.key, 0));
            EXPECT_TRUE(eventually(
                [&] { return descriptors_of(exporter) == descriptors; }));
            exporter.free(offer);
        }

        EXPECT_EQ(received, counter("messages_received"));
    });
}

/* An export has 64 bits for its subscribers. */
TEST(Clients, ThatShareABitAreBothToldAndOneWithNoMappingAnswersAtOnce)
{
    Stage().play([](Actor &me, const Remote &exporter) {
        const Offer own = exporter.offer(), offer = exporter.offer();
        std::list<Line> crowd;

        EXPECT_TRUE(me.reads(own, me.keep(own)));
        for (int i = 1; i < 64; ++i) {
            EXPECT_TRUE(is_served(crowd.emplace_back(own.key).greet(own.key),
                                  own.key, 0));
        }

        const Line twin(offer.key);
        const uint64_t sent = counter("messages_sent");
        EXPECT_TRUE(is_served(twin.greet(offer.key), offer.key, 0));
        exporter.start([=](Actor &it) { it.free(offer); });
        twin.send(cis_closed_t{cis_head(CIS_MESSAGE_CLOSED),
                               twin.receive().revoke.receipt, 1});
        exporter.finish();

        EXPECT_EQ(sent + 1, counter("messages_sent"));
        EXPECT_EQ(0U, exporter.counter("revoke_timeouts"));
        EXPECT_EQ(0U, counter("closes"));
        EXPECT_TRUE(me.reads(own));
    });
}
