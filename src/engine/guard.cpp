/* The only C++ in snug. An abort becomes an exception, so destructors run on the way out. It crosses C frames, which
 * therefore need unwind tables. */
#include "snug.h"

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <exception>
#include <new>
#include <omp.h>

extern "C" {
#include "engine/guard.h"
}

namespace {

/* No std::exception, which libllama would catch. */
struct aborted {};

struct guard {
    int parallel_level;
    bool is_on_device;
    fault found;
};

thread_local guard *active;

void note(fault_kind kind, const char *cause) {
    active->found.kind = kind;
    std::snprintf(active->found.cause, sizeof active->found.cause, "%s", cause);
}

/* ggml's status would read as a verdict. */
void hear_exit() {
    if (active && active->is_on_device)
        std::_Exit(SNUG_ERROR);
}

} // namespace

/* No exception may leave an OpenMP region, or a destructor that runs for another exception. */
void guard_hear_abort(const char *message) {
    if (active && omp_get_level() == active->parallel_level && !std::uncaught_exceptions()) {
        const char *source = std::strstr(message, "src/");
        note(FAULT_ABORT, source ? source : message);
        throw aborted();
    }
    std::fprintf(stderr, "%s\n", message); /* as ggml would, before it ends the process */
}

fault guard_run(void (*step)(void *user), void *user, bool is_on_device) {
    if (is_on_device) {
        [[maybe_unused]] static const int once = std::atexit(hear_exit);
    }
    guard own = {omp_get_level(), is_on_device, {}}, *outer = active;
    active = &own;
    try {
        step(user);
    } catch (const std::bad_alloc &) {
        note(FAULT_NO_MEMORY, "out of memory");
    } catch (const std::exception &error) {
        note(FAULT_EXCEPTION, error.what());
    } catch (...) {
        if (own.found.kind == FAULT_NONE)
            note(FAULT_EXCEPTION, "an unknown exception");
    }
    active = outer;
    return own.found;
}
