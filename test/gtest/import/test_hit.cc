/* SPDX-License-Identifier: BSD-3-Clause
 * A cache hit sends no message and makes no system call. */

#include "common/fixture.h"

#include <algorithm>
#include <atomic>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <thread>
#include <unistd.h>

/* The headers that go with glibc 2.28 predate this part of the kernel's ABI. */
#ifndef SECCOMP_RET_USER_NOTIF
namespace
{

struct seccomp_notif {
    uint64_t id;
    uint32_t pid;
    uint32_t flags;
    seccomp_data data;
};

struct seccomp_notif_resp {
    uint64_t id;
    int64_t value;
    int32_t error;
    uint32_t flags;
};

} // namespace

#define SECCOMP_RET_USER_NOTIF           0x7fc00000U
#define SECCOMP_FILTER_FLAG_NEW_LISTENER 8UL
#define SECCOMP_IOCTL_NOTIF_RECV         _IOWR('!', 0, seccomp_notif)
#define SECCOMP_IOCTL_NOTIF_SEND         _IOWR('!', 1, seccomp_notif_resp)
#endif
#ifndef SECCOMP_USER_NOTIF_FLAG_CONTINUE
#define SECCOMP_USER_NOTIF_FLAG_CONTINUE 1U
#endif

using namespace cis_test;

namespace
{

FOR_SHAREABLE_KINDS(CacheHit);

constexpr int NOT_YET = -2;

/* From now on, each system call of this thread waits for an answer on the
 * returned descriptor. */
int report_system_calls()
{
    sock_filter report = BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_USER_NOTIF);
    const sock_fprog program = {1, &report};

    prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
    return int(syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER,
                       SECCOMP_FILTER_FLAG_NEW_LISTENER, &program));
}

/* Lets a thread's calls go on until it ends, and adds those that it makes while
 * `watching`. It may wait for an answer with a sanitizer's lock held, so
 * nothing here goes through a function that a sanitizer intercepts. */
void pass_system_calls(const std::atomic<int> &listener,
                       const std::atomic<bool> &watching,
                       std::vector<int> &numbers)
{
    while (listener == NOT_YET) {
        syscall(SYS_sched_yield);
    }

    for (int number = -1; (listener >= 0) && (number != SYS_exit);) {
        seccomp_notif call = {};

        if (syscall(SYS_ioctl, int(listener), SECCOMP_IOCTL_NOTIF_RECV,
                    &call) != 0) {
            continue;
        }

        number = call.data.nr;
        if (watching && (numbers.size() < numbers.capacity())) {
            numbers.push_back(number);
        }

        seccomp_notif_resp answer = {call.id, 0, 0,
                                     SECCOMP_USER_NOTIF_FLAG_CONTINUE};
        syscall(SYS_ioctl, int(listener), SECCOMP_IOCTL_NOTIF_SEND, &answer);
    }
}

/* Runs the action in a new thread, first to warm up, then again, and returns
 * the numbers of the first system calls of the second run. */
std::vector<int> system_calls_of(const std::function<void()> &action)
{
    CUcontext context           = current_context();
    std::atomic<int> listener   = NOT_YET;
    std::atomic<bool> answering = false, watching = false;
    std::vector<int> numbers;

    numbers.reserve(KiB);
    std::thread thread([&] {
        const PushContext scope(context);

        action();
        wait_until("the answering thread", [&] { return answering.load(); });
        listener = report_system_calls();
        watching = true;
        action();
        watching = false;
    });

    answering = true;
    pass_system_calls(listener, watching, numbers);
    thread.join();
    if (listener < 0) {
        throw Skip("seccomp cannot report system calls here");
    }

    close(listener);
    return numbers;
}

/* A sanitizer's allocator maps memory now and then. */
std::vector<int> without_sanitizer(std::vector<int> numbers)
{
    if (has_sanitizer()) {
        numbers.erase(std::remove(numbers.begin(), numbers.end(), SYS_mmap),
                      numbers.end());
    }

    return numbers;
}

} // namespace

TEST_P(CacheHit, SendsNoMessageAndMakesNoSystemCall)
{
    constexpr int HITS    = 100;
    constexpr size_t SIZE = 4 * KiB;
    const Memory kind     = GetParam();
    Stage stage(kind);

    /* The plugin's threads could meet us at a lock, which is a system call: in
     * the periodic check, or in a first turn that a busy machine delays. */
    stage.sim("STEPPED", "1").setting("CHECK_INTERVAL", "1000s");
    stage.play([=](Actor &me, const Remote &exporter) {
        const Offer offer = exporter.offer(kind, SIZE);
        const Buffer local(SIZE);
        const Ep &ep = me.ep(offer);

        ASSERT_EQ(std::vector<int>{SYS_getppid},
                  system_calls_of([] { syscall(SYS_getppid); }));
        EXPECT_TRUE(me.reads(offer));
        ASSERT_TRUE(eventually(threads_sleep));

        const uint64_t messages =
            counter("messages_sent") + counter("messages_received");
        const Route route;
        EXPECT_EQ(std::vector<int>{}, without_sanitizer(system_calls_of([&] {
                      for (int i = 0; i < HITS; ++i) {
                          const Rkey rkey(offer.key);
                          Completion done;

                          ASSERT_EQ(UCS_INPROGRESS,
                                    ep.get(local, rkey, 0, &done));
                          while (done.calls == 0) {
                              me.iface.progress();
                          }
                      }
                  })));
        EXPECT_TRUE(route.carried(2 * HITS * SIZE));
        EXPECT_TRUE(local.holds(offer.seed));
        EXPECT_EQ(2U * HITS, counter("cache_hits"));

        exporter.call([=](Actor &it) {
            void *address = it.buffer(offer).ptr();

            ASSERT_TRUE(eventually(threads_sleep));
            EXPECT_EQ(std::vector<int>{},
                      without_sanitizer(system_calls_of([&] {
                          for (int i = 0; i < HITS; ++i) {
                              uct_mem_h memh = it.md.reg(address, SIZE);

                              it.md.pack(memh, address, SIZE);
                              it.md.dereg(memh);
                          }
                      })));
        });
        EXPECT_EQ(messages,
                  counter("messages_sent") + counter("messages_received"));
    });
}
