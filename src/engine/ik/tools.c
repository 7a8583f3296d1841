#include "engine/ik/tools.h"

#include "os/process.h"

#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { POLL_MICROSECONDS = 10000, KEPT_OUTPUT_BYTES = 1 << 22, KEPT_ERROR_BYTES = 1 << 12 };

bool ik_refuse(snug_context *context, const model_file *model, const char *use) {
    return model->runtime != RUNTIME_IK ||
           fail(context, "%s has ik_llama.cpp's types, so libllama cannot %s", model->paths[0], use);
}

bool ik_has_tools(const snug_context *context) {
    return context->settings.runtime_tools;
}

/* The tools take flags from variables too, among them another model to download. */
static const char **environment_without_flags(pool *memory) {
    size_t count = 0, kept = 0;
    while (environ[count])
        count++;
    const char **variables = POOL_ARRAY(memory, const char *, count + 1);
    for (size_t i = 0; variables && i < count; i++)
        if (strncmp(environ[i], "LLAMA_", strlen("LLAMA_")) != 0)
            variables[kept++] = environ[i];
    return variables;
}

typedef struct {
    const char *tool;
    snug_strings flags;
    const model_file *model;  /* may be NULL */
    const output_file *input; /* a scratch file that the flags name, or NULL */
    bool may_fail;
} tool_call;

static const char **command_of(pool *memory, const tool_call *call) {
    snug_context *context = memory->context;
    const char *folder = context->settings.runtime_tools;
    const char *program = pool_format(memory, "%s/%s", *folder ? folder : ".", call->tool);
    if (program && access(program, X_OK) != 0)
        return fail_null(context, "--runtime-tools names no folder with ik_llama.cpp's %s", call->tool);
    const char *shared[] = {"-m",          call->model ? call->model->paths[0] : NULL,
                            "-t",          pool_format(memory, "%d", context->threads),
                            "-ngl",        "0",
                            "--no-warmup", "--log-disable"};
    const char **words = POOL_ARRAY(memory, const char *, 2 + call->flags.count + COUNT_OF(shared));
    if (memory->failed)
        return NULL;
    words[0] = program;
    memcpy(words + 1, call->flags.items, call->flags.count * sizeof *words);
    if (call->model)
        memcpy(words + 1 + call->flags.count, shared, sizeof shared);
    return words;
}

static bool fail_by_log(pool *memory, const char *tool, int status, int log) {
    char *said = process_read_log(memory, log, KEPT_ERROR_BYTES);
    return said && fail(memory->context, "ik_llama.cpp's %s %s: %.400s", tool,
                        status == PROCESS_KILLED ? "crashed or was killed" : "failed", process_last_line(said));
}

/* Gives its standard output. */
static char *run(pool *memory, const tool_call *call) {
    snug_context *context = memory->context;
    child_process child = {command_of(memory, call), environment_without_flags(memory),
                           .shared = call->input ? call->input->descriptor : 0};
    if (!child.words || !child.environment)
        return NULL;
    child.log = memory_file_open("tool-errors");
    child.output = memory_file_open("tool-output");
    int process = child.log < 0 || child.output < 0 ? -1 : process_start(&child);
    bool ok = process > 0 || fail(context, "cannot start ik_llama.cpp's %s: %s", call->tool, strerror(errno));
    while (ok && !process_has_ended(process) && (ok = context_running(context)))
        usleep(POLL_MICROSECONDS);
    int status = process > 0 ? process_stop(process) : 0;
    ok = ok && (status == 0 || (call->may_fail && status > 0 && status != PROCESS_CANNOT_RUN) ||
                fail_by_log(memory, call->tool, status, child.log));
    char *printed = ok ? process_read_log(memory, child.output, KEPT_OUTPUT_BYTES) : NULL;
    close(child.log);
    close(child.output);
    return printed;
}

bool ik_check_tools(snug_context *context) {
    if (!ik_has_tools(context))
        return true;
    pool memory = {.context = context};
    const char *help =
        run(&memory, &(tool_call){"llama-perplexity", {(const char *[]){"--help"}, 1}, .may_fail = true});
    bool ok = help && (strstr(help, "--run-time-repack") ||
                       fail(context, "the llama-perplexity in %s is not ik_llama.cpp's, which --runtime-tools needs",
                            context->settings.runtime_tools));
    pool_free(&memory);
    return ok;
}

/* After each chunk comes a line of its number and running means, each with its error: the perplexity, the logarithm
 * of its ratio, the KLD. The summary is left out of short runs. */
static bool read_kld(char *printed, int64_t chunks, double *kld) {
    for (char *line; (line = strsep(&printed, "\n"));) {
        char *at = NULL, *end = NULL;
        if (strtoll(line, &at, 10) != chunks || *at != ' ')
            continue;
        for (int skipped = 0; at && skipped < 2; skipped++)
            if ((at = strstr(at, "±")))
                (void)strtod(at + strlen("±"), &at);
        *kld = at ? strtod(at, &end) : NAN;
        if (end != at)
            return true;
    }
    return false;
}

bool ik_measure_kld(const model_file *model, const output_file *base, base_file_shape shape, double *kld) {
    pool memory = {.context = base->memory.context};
    const char *flags[] = {"--kl-divergence", "--kl-divergence-base", base->partial_path, "-c",
                           pool_format(&memory, "%" PRId64, shape.row_length)};
    char *printed = run(&memory, &(tool_call){"llama-perplexity", {flags, COUNT_OF(flags)}, model, .input = base});
    bool ok = printed && (read_kld(printed, shape.rows, kld) ||
                          fail(memory.context, "ik_llama.cpp's llama-perplexity gave no KLD for its last row"));
    if (ok && !isfinite(*kld))
        *kld = INFINITY;
    pool_free(&memory);
    return ok;
}

/* The tool reads text, and puts BOS before it. */
static bool write_prompt(const tokenizer *words, token_row prompt, output_file *file) {
    int skipped = prompt.tokens[0] == tokenizer_bos(words);
    text spelled = {0};
    tokenizer_decode(words, prompt.tokens + skipped, prompt.length - skipped, &spelled);
    bool ok = (!spelled.failed || fail_out_of_memory(tokenizer_context(words))) &&
              output_open_scratch(tokenizer_context(words), NULL, file) &&
              output_write(file, spelled.bytes, spelled.length);
    text_free(&spelled);
    return ok;
}

/* The tool prints text, with the token that ends it spelled out, so the tokens are those of that text. */
static bool read_reply(pool *memory, const tokenizer *words, const char *printed, generated_reply *out) {
    size_t length = 0, whole = strlen(printed);
    bool stopped = false;
    while (!stopped && length < whole) {
        control_token found = tokenizer_find_control(words, printed + length, whole - length);
        stopped = found.start && tokenizer_ends_generation(words, found.id);
        length = !found.start ? whole : (size_t)(found.start - printed) + (stopped ? 0 : found.length);
    }
    char *valid = pool_string(memory, printed, length);
    for (size_t at = 0, step = 0; valid && at < length; at += MAX(step, 1))
        if (!(step = utf8_character_length(valid + at, length - at)))
            valid[at] = '?';
    token_list list = {0};
    bool ok = valid && tokenizer_encode(words, valid, length, SPECIALS_AS_TOKENS, &list);
    if (ok)
        *out = (generated_reply){{pool_copy(memory, list.ids, list.count * sizeof *list.ids), list.count},
                                 pool_string(memory, printed, length),
                                 length,
                                 stopped};
    token_list_free(&list);
    return ok && !memory->failed;
}

static bool generate_reply(pool *memory, const model_file *model, const tokenizer *words, generation_prompt prompt,
                           generated_reply *out) {
    pool scratch = {.context = memory->context};
    output_file file = {0};
    bool ok = write_prompt(words, prompt.tokens, &file);
    /* It spells the prompt in its own tokens, which may be more. */
    const char *flags[] = {"--binary-file",
                           file.partial_path,
                           "-n",
                           pool_format(&scratch, "%" PRId64, prompt.most_tokens),
                           "-c",
                           pool_format(&scratch, "%" PRId64, prompt.tokens.length + prompt.most_tokens + 64),
                           "--temp",
                           "0",
                           "--no-escape",
                           "--special",
                           "--no-display-prompt",
                           "--simple-io"};
    const char *printed =
        ok ? run(&scratch, &(tool_call){"llama-cli", {flags, COUNT_OF(flags)}, model, .input = &file}) : NULL;
    ok = printed && read_reply(memory, words, printed, out);
    output_close(&file);
    pool_free(&scratch);
    return ok;
}

generated_reply *ik_generate_replies(pool *memory, const model_file *model, const tokenizer *words,
                                     const generation_job *job) {
    snug_context *context = memory->context;
    generated_reply *replies = POOL_ARRAY(memory, generated_reply, job->count);
    bool ok = replies && (ik_has_tools(context) ||
                          ik_refuse(context, model, "generate replies; name its programs with --runtime-tools"));
    for (size_t i = 0; ok && i < job->count; i++)
        ok = context_progress(context, job->phase ? job->phase : "generating", (double)i / (double)job->count) &&
             generate_reply(memory, model, words, job->prompts[i], &replies[i]);
    return ok ? replies : NULL;
}
