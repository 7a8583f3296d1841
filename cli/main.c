/* Finds the command, runs it, prints its result, and turns signals into a clean stop. */
#include "command.h"
#include "ranks.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/time.h>
#include <unistd.h>

/* A signal handler has no other way to reach the context. */
static snug_context *volatile interruptible;
static volatile sig_atomic_t caught;

static void end_by_caught_signal(void) {
    signal(caught, SIG_DFL);
    raise(caught);
}

static void stop_waiting(int unused) {
    static const char MESSAGE[] = "\nsnug: interrupted\n";
    (void)unused, (void)!write(STDERR_FILENO, MESSAGE, sizeof MESSAGE - 1);
    end_by_caught_signal();
}

/* One call into another library may run for minutes. Ending within it is as safe as a kill. */
static void set_deadline(void) {
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = stop_waiting}, NULL);
    setitimer(ITIMER_REAL, &(struct itimerval){.it_value = {.tv_sec = 1, .tv_usec = 250000}}, NULL);
}

static void interrupt(int signal_number) {
    if (signal_number == SIGINT && !caught)
        set_deadline();
    caught = signal_number;
    if (interruptible)
        snug_cancel(interruptible);
}

static void catch_signals(snug_context *context) {
    crashes_explain();
    interruptible = context;
    struct sigaction action = {.sa_handler = interrupt};
    sigaction(SIGINT, &action, NULL);
    sigaction(SIGTERM, &action, NULL);
    /* Under nohup a hang-up is ignored, and stays so. */
    struct sigaction hang_up;
    if (sigaction(SIGHUP, NULL, &hang_up) == 0 && hang_up.sa_handler != SIG_IGN)
        sigaction(SIGHUP, &action, NULL);
    /* These two then arrive as failed writes, with a message. */
    signal(SIGXFSZ, SIG_IGN);
    signal(SIGPIPE, SIG_IGN);
}

static int print_result(const snug_result *result, bool json) {
    char *printed = json ? snug_result_json(result) : snug_result_text(result);
    bool ok = printed && printf("%s%s", printed, json ? "\n" : "") >= 0 && fflush(stdout) == 0;
    if (!ok && errno != EPIPE)
        complain("cannot print the result: %s", strerror(errno));
    free(printed);
    return ok ? (int)snug_result_status(result) : SNUG_ERROR;
}

/* Someone who saves the JSON still wants to see the verdict, or the command that serves the file. */
static void show_saved_result(const snug_result *result) {
    struct stat out;
    if (!isatty(STDERR_FILENO) || fstat(STDOUT_FILENO, &out) != 0 || !S_ISREG(out.st_mode))
        return;
    char *printed = snug_result_text(result);
    fputs(printed ? printed : "", stderr);
    free(printed);
}

static int report(snug_context *context, const common_options *common, snug_result *result) {
    if (result && !snug_result_add_arguments(result, (snug_strings){common->own_words, common->own_word_count}))
        complain("out of memory: the result lacks its arguments");
    /* A command that parses further flags itself has already complained. */
    if ((!result || snug_result_status(result) == SNUG_ERROR) && *snug_error(context))
        fprintf(stderr, "snug: %s\n", snug_error(context));
    if (result && common->json && !common->quiet)
        show_saved_result(result);
    return result ? print_result(result, common->json) : SNUG_ERROR;
}

static int execute(ranks *job, const command *chosen, common_options *common, const void *options) {
    const snug_team *team = &job->team;
    snug_context *context = snug_context_new();
    if (!context) {
        complain("out of memory");
        return SNUG_ERROR;
    }
    progress_display display;
    progress_attach(&display, &common->settings);
    common->settings.team = team;
    if (common->quiet || team->rank != 0)
        common->settings.progress = NULL;
    if (team->rank != 0)
        common->settings.note = NULL;
    catch_signals(context);
    bool ready = ranks_are_ready(job, snug_configure(context, &common->settings) ? "" : snug_error(context));
    snug_result *result = ready ? chosen->run(context, options) : NULL;
    progress_clear(&display);
    int status = ready && team->rank == 0 ? report(context, common, result) : SNUG_ERROR;
    snug_result_free(result);
    interruptible = NULL;
    snug_context_free(context);
    return status;
}

static int run(ranks *job, const command *chosen, int count, char **arguments) {
    common_options common = {.own_words = (const char **)calloc(count + 1, sizeof(char *))};
    void *options = calloc(1, chosen->options_size);
    bool ok = (options && common.own_words) || complain("out of memory");
    int status = ok && flags_parse(chosen, count, arguments, &common, options) ? SNUG_PASS : SNUG_ERROR;
    if (options && status == SNUG_PASS && chosen->words_offset)
        *(snug_strings *)((char *)options + chosen->words_offset) =
            (snug_strings){common.own_words, common.own_word_count};
    if (status == SNUG_PASS && common.help)
        help_command(stdout, chosen);
    else if (status == SNUG_PASS)
        status = ranks_start(job, chosen->name, chosen->splits) ? execute(job, chosen, &common, options) : SNUG_ERROR;
    if (options)
        flags_release(chosen, options);
    free((void *)common.own_words);
    free(options);
    return status;
}

static int show_help(int count, char **words) {
    int length = 0;
    const command *chosen = command_find(count, words, &length);
    if (count && !chosen)
        return command_explain_unknown(count, words);
    if (chosen)
        help_command(stdout, chosen);
    else
        help_overview(stdout);
    return SNUG_PASS;
}

static int dispatch(ranks *job, int count, char **arguments) {
    if (count < 2) {
        help_overview(stderr);
        return SNUG_ERROR;
    }
    const char *first = arguments[1];
    if (word_asks_for_help(first))
        return show_help(count - 2, arguments + 2);
    if (strcmp(first, "--version") == 0) {
        printf("snug %s, llama.cpp %s\n", snug_version(), snug_llama_version());
        return SNUG_PASS;
    }
    if (strcmp(first, "--man-page") == 0) {
        man_page(stdout);
        return fflush(stdout) == 0 ? SNUG_PASS : SNUG_ERROR;
    }
    if (strcmp(first, "--complete") == 0) {
        complete_words(stdout, count - 2, arguments + 2);
        return SNUG_PASS;
    }
    int length = 0;
    const command *chosen = command_find(count - 1, arguments + 1, &length);
    return chosen ? run(job, chosen, count - 1 - length, arguments + 1 + length)
                  : command_explain_unknown(count - 1, arguments + 1);
}

int main(int count, char **arguments) {
    ranks job;
    int status = SNUG_ERROR;
    if (ranks_join(&job, count, arguments, &status))
        status = dispatch(&job, count, arguments);
    status = ranks_leave(&job, status);
    /* Only then does a shell stop the script or the loop around this command. */
    if (caught && status == SNUG_ERROR)
        end_by_caught_signal();
    return status;
}
