/* SPDX-License-Identifier: BSD-3-Clause
 * The importer's end of the channel, answered by exporters that break its
 * rules. The test plays the exporter, with a key to a follower's memory. */

#include "line.h"

#include <unistd.h>

using namespace cis_test;

namespace
{

using Answer = std::function<void(const Line &, cis_message_t reply)>;

cis_message_t reply_to(cis_message_t request)
{
    request.type         = CIS_MESSAGE_REPLY;
    request.registration = 0;
    return request;
}

/* Runs `unpack` while `answer` deals with its first request. */
std::unique_ptr<Line> converse(const Listener &listener,
                               const std::function<void()> &unpack,
                               const Answer &answer)
{
    CUcontext context = current_context();
    std::unique_ptr<Line> line;

    in_threads(2, [&](int thread) {
        if (thread == 0) {
            const PushContext scope(context);

            unpack();
        } else {
            line = listener.accept();
            answer(*line, reply_to(line->receive()));
        }
    });
    return line;
}

/* Has `me` keep a key that it got by an honest exchange. */
std::unique_ptr<Line> import_from(const Listener &listener, Actor &me,
                                  const Offer &offer, Rkey **rkey)
{
    return converse(
        listener, [&] { *rkey = &me.keep(offer); },
        [](const Line &line, cis_message_t reply) { line.send(reply); });
}

cis_message_t notice(cis_message_type_t type, const Key &key)
{
    cis_message_t message = open_request(key);

    message.type = type;
    return message;
}

/* Confirms the key, and answers the request for its one descriptor with these
 * descriptors and this size. */
Answer hand_over(const std::vector<int> &fds, uint64_t size)
{
    return [=](const Line &line, cis_message_t reply) {
        line.send(reply);
        line.send(bytes_of(reply_to(line.receive())) +
                      bytes_of(cis_handle_t{size, {}}),
                  fds);
    };
}

} // namespace

TEST(Exporters, OfAnotherUserAreToldNothing)
{
    Stage stage;

    stage.allow_log("peer_unreachable").allow_log("no channel to a peer");
    stage.play([](Actor &me, const Remote &exporter) {
        std::optional<Listener> listener;
        Offer plain = exporter.offer();

        as_another_user([&] { listener.emplace(); });
        EXPECT_TRUE(
            falls_back(listener->claim(exporter.offer(Memory::VMM_FD).key),
                       "peer_unreachable"));
        EXPECT_EQ(0U, counter("opens"));

        /* Plain memory needs no channel. */
        plain.key = listener->claim(plain.key);
        EXPECT_TRUE(me.reads(plain));
        EXPECT_TRUE(listener->accept()->hangs_up_in_silence());
    });
}

TEST(Exporters, ThatAreStoppedCostOneWaitAndThenWorkAgain)
{
    Stage stage;

    stage.rank(0)
        .setting("PEER_TIMEOUT", "200ms")
        .allow_log("peer_unreachable");
    stage.play([](Actor &me, const Remote &exporter) {
        const Offer offer = exporter.offer(Memory::VMM_FD);
        int attempts      = 0;

        me.rank.stop(exporter.id);
        for (; attempts < 20; ++attempts) {
            EXPECT_TRUE(falls_back(offer.key, "peer_unreachable"));
        }
        EXPECT_LT(counter("messages_sent"), uint64_t(attempts) / 2);

        me.rank.resume(exporter.id);
        EXPECT_TRUE(eventually([&] { return bool(me.reads(offer)); }));
    });
}

TEST(ExporterThreads, BadAnswersFallBackAndLeakNothing)
{
    NEEDS_SIM();
    const int fd           = STDOUT_FILENO;
    const Answer answers[] = {
        [](const Line &line, cis_message_t) { line.send("x"); },
        [](const Line &line, cis_message_t reply) {
            line.send(bytes_of(reply) + Bytes(64 * KiB, 'x'));
        },
        [](const Line &line, cis_message_t reply) {
            ++reply.version;
            line.send(reply);
        },
        [](const Line &line, cis_message_t reply) {
            reply.type = CIS_MESSAGE_OPEN;
            line.send(reply);
        },
        [](const Line &line, cis_message_t reply) {
            reply.reason = UINT8_MAX;
            line.send(reply);
        },
        [](const Line &line, cis_message_t reply) {
            line.send(bytes_of(reply), {fd});
        },
        [](const Line &line, cis_message_t reply) {
            reply.handle_type = CIS_HANDLE_FD;
            reply.count       = 1;
            line.send(bytes_of(reply) + bytes_of(cis_handle_t{UNIT, {}}), {fd});
        },
        hand_over({}, UNIT),
        hand_over({fd, fd}, UNIT),
        hand_over(std::vector<int>(253, fd), UNIT),
        hand_over({fd}, UNIT),
        hand_over({fd}, 0),
        hand_over({fd}, UINT64_MAX)};
    Stage stage;

    stage.allow_log("falling back");
    stage.play([&](Actor &me, const Remote &exporter) {
        const Offer offer = exporter.offer(Memory::VMM_FD);
        const Rkey honest(offer.key);
        const size_t descriptors = open_descriptors();

        for (const Answer &answer : answers) {
            const Listener listener;

            converse(
                listener,
                [&] {
                    EXPECT_EQ(
                        UCS_ERR_UNREACHABLE,
                        Rkey(listener.claim(offer.key), std::nothrow).status)
                        << "answer " << (&answer - answers);
                },
                answer);
        }

        EXPECT_EQ(std::size(answers), counter("fallbacks"));
        EXPECT_TRUE(reaches("peers", 1));
        EXPECT_EQ(descriptors, open_descriptors());
        EXPECT_EQ(1U, sim().counter(CUDASIM_VMM_RESERVATIONS));
        EXPECT_TRUE(me.reads(offer, honest));
    });
}

TEST(ExporterThreads, WithAFullSocketAreAskedAgain)
{
    Stage().play([](Actor &me, const Remote &exporter) {
        const Listener listener;
        Offer offer = exporter.offer();

        offer.key = listener.claim(offer.key);
        converse(
            listener, [&] { EXPECT_TRUE(me.reads(offer)); },
            [](const Line &line, cis_message_t reply) {
                reply.reason = CIS_REASON_PEER_UNREACHABLE;
                line.send(reply);
                line.send(reply_to(line.receive()));
            });
    });
}

TEST(ExporterThreads, CanRevokeOnlyTheirOwn)
{
    Stage().play([](Actor &me, const Remote &exporter) {
        const Listener listener;
        const Offer others = exporter.offer();
        const Rkey others_rkey(others.key);
        Offer own  = exporter.offer();
        Rkey *rkey = nullptr;

        own.key         = listener.claim(own.key);
        const auto line = import_from(listener, me, own, &rkey);
        for (const auto type : {CIS_MESSAGE_INVALIDATE, CIS_MESSAGE_REVOKE}) {
            line->send(notice(type, others.key));
            EXPECT_EQ(CIS_MESSAGE_DONE, line->receive().type);
        }
        EXPECT_TRUE(me.reads(others, others_rkey));
        EXPECT_TRUE(me.reads(own, *rkey));

        line->send(notice(CIS_MESSAGE_REVOKE, own.key));
        EXPECT_EQ(CIS_MESSAGE_DONE, line->receive().type);
        EXPECT_EQ(1U, counter("closes"));
    });
}

/* It reads no answer; or a pointer keeps the answers from falling due. */
TEST(ExporterThreads, ThatFloodAreDropped)
{
    constexpr size_t FLOOD = 200000;
    Stage().play([](Actor &me, const Remote &exporter) {
        const Offer honest = exporter.offer();
        const Rkey honest_rkey(honest.key);

        for (const bool with_pointer : {false, true}) {
            const Listener listener;
            Offer offer = exporter.offer();
            Rkey *rkey  = nullptr;
            size_t sent = 0;

            offer.key       = listener.claim(offer.key);
            const auto line = import_from(listener, me, offer, &rkey);
            if (with_pointer) {
                rkey->ptr();
            }

            while ((sent < FLOOD) &&
                   line->send(notice(CIS_MESSAGE_INVALIDATE, offer.key))) {
                ++sent;
            }

            EXPECT_TRUE(line->has_hung_up())
                << "after " << sent << ", with pointer: " << with_pointer;
            me.release();
        }

        EXPECT_TRUE(reaches("mappings", 1));
        EXPECT_TRUE(me.reads(honest, honest_rkey));
    });
}
