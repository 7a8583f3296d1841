/* Finds the command, runs it, prints its result, and turns signals into a clean stop. */
#include "command.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>

/* A signal handler has no other way to reach the context. */
static snug_context *volatile interruptible;

static void interrupt(int signal_number) {
    (void)signal_number;
    if (interruptible)
        snug_cancel(interruptible);
}

static void catch_signals(snug_context *context) {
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
        fprintf(stderr, "snug: cannot print the result: %s\n", strerror(errno));
    free(printed);
    return ok ? (int)snug_result_status(result) : SNUG_ERROR;
}

static int execute(const command *chosen, common_options *common, const void *options) {
    snug_context *context = snug_context_new();
    if (!context) {
        fputs("snug: out of memory\n", stderr);
        return SNUG_ERROR;
    }
    progress_display display;
    progress_attach(&display, &common->settings);
    if (common->quiet)
        common->settings.progress = NULL;
    catch_signals(context);
    snug_result *result = snug_configure(context, &common->settings) ? chosen->run(context, options) : NULL;
    progress_clear(&display);
    if (!result || snug_result_status(result) == SNUG_ERROR)
        fprintf(stderr, "snug: %s\n", snug_error(context));
    int status = result ? print_result(result, common->json) : SNUG_ERROR;
    snug_result_free(result);
    interruptible = NULL;
    snug_context_free(context);
    return status;
}

static int run(const command *chosen, int count, char **arguments) {
    common_options common = {0};
    void *options = calloc(1, chosen->options_size);
    if (!options)
        return SNUG_ERROR;
    int status = flags_parse(chosen, count, arguments, &common, options) ? SNUG_PASS : SNUG_ERROR;
    if (status == SNUG_PASS && common.help)
        help_command(stdout, chosen);
    else if (status == SNUG_PASS)
        status = execute(chosen, &common, options);
    flags_release(chosen, options);
    free(options);
    return status;
}

static bool asks_for_help(const char *word) {
    return strcmp(word, "--help") == 0 || strcmp(word, "-h") == 0 || strcmp(word, "help") == 0;
}

/* `word` may be the first half of several commands, as "panel" is. */
static int explain_unknown(const char *word, bool wants_help) {
    const char *names[64];
    size_t count = 0, relatives = 0, length = strlen(word);
    FILE *out = wants_help ? stdout : stderr;
    for (const command *const *item = COMMANDS; *item && count < 64; item++) {
        names[count++] = (*item)->name;
        if (strncmp((*item)->name, word, length) != 0 || (*item)->name[length] != ' ')
            continue;
        if (!relatives++)
            fprintf(out, "snug: %s needs a second word:\n", word);
        fprintf(out, "  %-16s %s\n%19s%s\n", (*item)->name, (*item)->summary, "", (*item)->example);
    }
    if (relatives)
        return wants_help ? SNUG_PASS : SNUG_ERROR;
    const char *nearest = snug_nearest_word(word, (snug_strings){names, count});
    if (nearest)
        fprintf(stderr, "snug: there is no command '%s'; did you mean %s?\n", word, nearest);
    else
        fprintf(stderr, "snug: there is no command '%s'; see snug --help\n", word);
    return SNUG_ERROR;
}

int main(int count, char **arguments) {
    if (count < 2 || asks_for_help(arguments[1])) {
        help_overview(count < 2 ? stderr : stdout);
        return count < 2 ? SNUG_ERROR : SNUG_PASS;
    }
    if (strcmp(arguments[1], "--version") == 0) {
        printf("snug %s, llama.cpp %s\n", snug_version(), snug_llama_version());
        return SNUG_PASS;
    }
    char two_words[64];
    snprintf(two_words, sizeof two_words, "%s %s", arguments[1], count > 2 ? arguments[2] : "");
    for (const command *const *item = COMMANDS; *item; item++) {
        if (strcmp((*item)->name, arguments[1]) == 0)
            return run(*item, count - 2, arguments + 2);
        if (strcmp((*item)->name, two_words) == 0)
            return run(*item, count - 3, arguments + 3);
    }
    return explain_unknown(arguments[1], count > 2 && asks_for_help(arguments[2]));
}
