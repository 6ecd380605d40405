/* SPDX-License-Identifier: BSD-3-Clause
 * Diverts UCX's log to a test. */

#include "observe.h"

#include <cstdarg>
#include <mutex>
#include <ucs/debug/log_def.h>

namespace cis_test
{
namespace
{

/* Guards `active` and its lines. */
std::mutex lock;
LogCapture *active = nullptr;

__attribute__((format(printf, 6, 0))) ucs_log_func_rc_t handle_line(
    const char * /* file */, unsigned /* line */, const char * /* function */,
    ucs_log_level_t level, const ucs_log_component_config_t * /* component */,
    const char *format, va_list arguments)
{
    const std::lock_guard<std::mutex> guard(lock);
    char text[2048];

    if ((active == nullptr) || (level == UCS_LOG_LEVEL_FATAL)) {
        return UCS_LOG_FUNC_RC_CONTINUE;
    }

    vsnprintf(text, sizeof(text), format, arguments);
    active->lines.push_back({level, text});
    return UCS_LOG_FUNC_RC_STOP;
}

} // namespace

void LogCapture::install()
{
    ucs_log_push_handler(handle_line);
}

LogCapture::LogCapture()
{
    const std::lock_guard<std::mutex> guard(lock);

    if (active != nullptr) {
        throw Error("the log is already being captured");
    }

    active = this;
}

LogCapture::~LogCapture()
{
    const std::lock_guard<std::mutex> guard(lock);

    active = nullptr;
    for (const Line &line : lines) {
        if (line.level <= UCS_LOG_LEVEL_WARN) {
            ADD_FAILURE() << "unexpected log line: " << line.text;
        }
    }
}

std::vector<LogCapture::Line> LogCapture::take(const std::string &text)
{
    const std::lock_guard<std::mutex> guard(lock);
    std::vector<Line> taken;
    std::vector<Line> kept;

    for (const Line &line : lines) {
        (contains(line.text, text) ? taken : kept).push_back(line);
    }

    lines.swap(kept);
    return taken;
}

} // namespace cis_test
