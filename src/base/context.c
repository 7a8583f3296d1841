/* A context's life, its settings and its progress. */
#include "base/context.h"

#include "base/noted_file.h"
#include "base/team.h"
#include "os/host.h"

#include <omp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

enum { MAX_THREADS = 1024 };

snug_context *snug_context_new(void) {
    snug_context *context = calloc(1, sizeof *context);
    if (context)
        snug_configure(context, &(snug_settings){0});
    return context;
}

static bool choose_cpu(snug_context *context, const char *name) {
    for (int level = CPU_LEVEL_COUNT - 1; level >= 0; level--) {
        if (host_runs(level) && (!name || strcasecmp(name, cpu_level_name(level)) == 0)) {
            context->cpu = level;
            return true;
        }
    }
    return fail(context, "this processor cannot run '%s' kernels; the kinds are scalar, avx2, avx512 and neon", name);
}

void context_close_device(snug_context *context) {
    if (context->device)
        context->close_device(context->device);
    context->device = NULL;
    context->device_is_chosen = false;
}

/* It is opened when first needed. */
static void name_device(snug_context *context, const snug_settings *settings) {
    const char *name = settings->device ? settings->device : "";
    if (strcmp(name, context->device_name) != 0 || settings->device_memory != context->settings.device_memory) {
        context_close_device(context);
        snprintf(context->device_name, sizeof context->device_name, "%s", name);
    }
}

bool snug_configure(snug_context *context, const snug_settings *settings) {
    context_forget_error(context);
    if (settings->threads < 0 || settings->threads > MAX_THREADS)
        return fail(context, "the number of threads must lie between 1 and %d", MAX_THREADS);
    const snug_team *ranks = settings->team ? settings->team : &(snug_team){.size = 1};
    if (ranks->rank < 0 || ranks->rank >= ranks->size ||
        (ranks->size > 1 && !(ranks->send && ranks->receive && ranks->poll)))
        return fail(context, "a team needs a rank below its size, and all three functions");
    if (!choose_cpu(context, settings->cpu))
        return false;
    int cores = MAX(host_cores() / MAX(ranks->sharing_cores, 1), 1);
    name_device(context, settings);
    context->settings = *settings;
    context->threads = settings->threads ? (int)settings->threads : MIN(cores, MAX_THREADS);
    context->memory = settings->memory ? settings->memory : host_free_memory() / 4 * 3 / MAX(ranks->sharing_memory, 1);
    if (settings->memory)
        host_limit_heap_slack();
    return true;
}

void snug_context_free(snug_context *context) {
    if (!context)
        return;
    context_close_device(context);
    file_forget_notes(context);
    free(context);
}

bool context_progress(snug_context *context, const char *phase, double fraction) {
    if (context->settings.progress && omp_get_thread_num() == 0)
        context->settings.progress(context->settings.user, phase, fraction);
    return (omp_get_thread_num() != 0 || team_is_well(context)) && context_running(context);
}
