/* A damaged model can crash libllama or ggml where no error can be caught: on a worker thread, in a division, past the
 * end of an array. The process is lost then, but it can still say why. Outputs take their names only once whole, so a
 * crash leaves what a kill leaves. */
#include "command.h"

#include <dlfcn.h>
#include <execinfo.h>
#include <signal.h>
#include <stdatomic.h>
#include <string.h>
#include <unistd.h>

enum { MOST_FRAMES = 64, SPARE_STACK_BYTES = 1 << 17 };

/* A signal handler has no other way to reach these. */
static struct fault {
    int signal_number;
    const char *cause;
    struct sigaction earlier;
} faults[] = {{.signal_number = SIGSEGV, .cause = "a bad address"},
              {.signal_number = SIGBUS, .cause = "a bad address"},
              {.signal_number = SIGFPE, .cause = "a division by zero"},
              {.signal_number = SIGILL, .cause = "an illegal instruction"},
              {.signal_number = SIGABRT, .cause = "a failed check"}};

static void say(const char *first, const char *second, const char *third) {
    char line[256] = "snug: ";
    stpcpy(stpcpy(stpcpy(line + strlen(line), first), second), third);
    if (write(STDERR_FILENO, line, strlen(line)) < 0)
        return;
}

static bool is_within_llama_cpp(void) {
    void *frames[MOST_FRAMES];
    for (int i = 0, count = backtrace(frames, MOST_FRAMES); i < count; i++) {
        Dl_info library;
        const char *name = dladdr(frames[i], &library) ? strrchr(library.dli_fname, '/') : NULL;
        if (name && (strstr(name, "/libllama") || strstr(name, "/libggml")))
            return true;
    }
    return false;
}

static void explain(int signal_number, siginfo_t *details, void *state) {
    (void)state;
    static atomic_flag heard = ATOMIC_FLAG_INIT;
    const struct fault *fault = faults;
    while (fault->signal_number != signal_number)
        fault++;
    /* Threads that share work often fail together. */
    while (atomic_flag_test_and_set(&heard))
        pause();
    /* Whoever crashed may hold a lock that is needed below. */
    alarm(5);
    if (signal_number == SIGBUS && details->si_code == BUS_ADRERR) {
        say("a file that was being read has shrunk, or its disk has failed or is full\n", "", "");
        _exit(SNUG_ERROR);
    }
    if (is_within_llama_cpp()) {
        say("llama.cpp crashed with ", fault->cause,
            ": the model is probably damaged, or does not work with these settings\n");
        _exit(SNUG_ERROR);
    }
    /* For a debugger, a sanitizer or a core file. A fault happens again on return. */
    say("crashed with ", fault->cause, "; that is a bug in snug, so please report it\n");
    alarm(0);
    sigaction(signal_number, &fault->earlier, NULL);
    if (details->si_code <= 0)
        raise(signal_number);
}

void crashes_explain(void) {
    /* Deep recursion leaves no room on the usual stack. */
    static char spare[SPARE_STACK_BYTES];
    stack_t present;
    if (sigaltstack(NULL, &present) == 0 && present.ss_flags & SS_DISABLE)
        sigaltstack(&(stack_t){.ss_sp = spare, .ss_size = sizeof spare}, NULL);
    /* Its first call loads a library, which a handler must not do. */
    backtrace((void *[1]){0}, 1);
    struct sigaction action = {.sa_sigaction = explain, .sa_flags = SA_SIGINFO | SA_ONSTACK};
    sigfillset(&action.sa_mask);
    sigdelset(&action.sa_mask, SIGALRM);
    for (size_t i = 0; i < sizeof faults / sizeof *faults; i++)
        sigaction(faults[i].signal_number, &action, &faults[i].earlier);
}
