#include "engine/backend.h"

#include "engine/backend_guard.h"
#include "engine/screening.h"

#include <dlfcn.h>
#include <omp.h>
#include <pthread.h>
#include <setjmp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

typedef struct {
    jmp_buf place;
    int parallel_level;
    bool is_on_device;
} escape_route;

/* libllama has one log callback for the whole process, so what it says is kept for each thread. */
static _Thread_local char first_error[512];
static _Thread_local log_listener *listener;
static _Thread_local void *listener_user;
static _Thread_local escape_route *escape;

static void hear_log(enum ggml_log_level level, const char *message, void *user) {
    (void)user;
    if (listener)
        listener(listener_user, message);
    if (level == GGML_LOG_LEVEL_ERROR && !first_error[0])
        snprintf(first_error, sizeof first_error, "%.*s", (int)strcspn(message, "\n"), message);
}

/* libllama aborts on some headers and settings that it should refuse. Unless it has started other threads, snug jumps
 * out and reports an error, at the price of what had been allocated so far. */
static void hear_abort(const char *message) {
    if (!escape || omp_get_level() != escape->parallel_level) {
        fprintf(stderr, "%s\n", message); /* as ggml would, before it ends the process */
        return;
    }
    const char *source = strstr(message, "src/");
    if (!escape->is_on_device)
        snprintf(first_error, sizeof first_error, "its own tools would crash here (%s)", source ? source : message);
    else if (!first_error[0])
        snprintf(first_error, sizeof first_error, "%s", source ? source : message);
    longjmp(escape->place, 1);
}

typedef struct {
    const char *path;
    struct llama_model_params loading;
    struct llama_model *model;
    struct llama_context_params starting;
    struct llama_context *state;
    struct llama_batch batch;
} call;

static bool load(call *work) {
    return (work->model = llama_model_load_from_file(work->path, work->loading));
}

static bool start(call *work) {
    return (work->state = llama_init_from_model(work->model, work->starting));
}

static bool decode(call *work) {
    return llama_decode(work->state, work->batch) == 0;
}

static bool run_or_escape(bool (*step)(call *work), call *work) {
    escape_route route = {.parallel_level = omp_get_level()};
    if (setjmp(route.place)) {
        escape = NULL;
        return false;
    }
    escape = &route;
    bool ok = step(work);
    escape = NULL;
    return ok;
}

static void start_once(void) {
    ggml_set_abort_callback(hear_abort);
    llama_log_set(hear_log, NULL);
    llama_backend_init();
    ggml_cpu_init();
}

void engine_start(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, start_once);
    first_error[0] = '\0';
}

typedef void terminate_handler(void);
static terminate_handler *earlier_handler;

static void hear_exception(void) {
    if (escape && escape->is_on_device)
        hear_abort("its driver reported a fault, or ran out of memory");
    if (earlier_handler)
        earlier_handler();
}

static void hear_exit(void) {
    if (escape && escape->is_on_device)
        _exit(SNUG_ERROR);
}

/* C cannot catch an exception, but it can be told of one that nobody caught: the symbol is std::set_terminate. */
static void watch_devices(void) {
    terminate_handler *(*set_terminate)(terminate_handler *) = NULL;
    *(void **)&set_terminate = dlsym(RTLD_DEFAULT, "_ZSt13set_terminatePFvvE");
    if (set_terminate)
        earlier_handler = set_terminate(hear_exception);
    atexit(hear_exit);
}

const char *engine_guard_device(void (*step)(void *user), void *user) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    engine_start();
    pthread_once(&once, watch_devices);
    escape_route route = {.parallel_level = omp_get_level(), .is_on_device = true};
    if (setjmp(route.place)) {
        escape = NULL;
        return first_error;
    }
    escape = &route;
    step(user);
    escape = NULL;
    return NULL;
}

/* Fails with `what`, followed by the first error that libllama logged on this thread since engine_start. */
static bool engine_fail(snug_context *context, const char *what) {
    return context_running(context) && fail(context, "%s%s%s", what, first_error[0] ? ": " : "", first_error);
}

void engine_listen(log_listener *hear, void *user) {
    listener = hear;
    listener_user = user;
}

static void add_to_log(void *log, const char *message) {
    text_add(log, message, strlen(message));
}

void engine_record_log(text *log) {
    engine_listen(log ? add_to_log : NULL, log);
}

struct llama_model_params engine_cpu_model_parameters(void) {
    static ggml_backend_dev_t no_devices[] = {NULL};
    struct llama_model_params parameters = llama_model_default_params();
    parameters.devices = no_devices;
    parameters.n_gpu_layers = 0;
    parameters.use_mmap = true;
    parameters.use_extra_bufts = false;
    return parameters;
}

static bool keep_loading(float progress, void *context) {
    (void)progress;
    return context_running(context);
}

struct llama_model *engine_load_model(snug_context *context, const char *path, struct llama_model_params parameters) {
    engine_start();
    if (!parameters.progress_callback) {
        parameters.progress_callback = keep_loading;
        parameters.progress_callback_user_data = context;
    }
    call work = {.path = path, .loading = parameters};
    if (screen_model(context, path) && !run_or_escape(load, &work))
        engine_fail(context, "llama.cpp cannot load the model");
    return work.model;
}

struct llama_context *engine_new_context(snug_context *context, struct llama_model *model,
                                         struct llama_context_params parameters) {
    engine_start();
    parameters.n_threads = parameters.n_threads_batch = context->threads;
    call work = {.model = model, .starting = parameters};
    if (!run_or_escape(start, &work))
        engine_fail(context, "llama.cpp cannot start the model with these settings");
    return work.state;
}

bool engine_decode(snug_context *context, struct llama_context *state, const int32_t *tokens, int64_t first,
                   int64_t count, bool all_outputs) {
    engine_start();
    struct llama_batch batch = llama_batch_init((int32_t)count, 0, 1);
    batch.n_tokens = (int32_t)count;
    for (int64_t i = 0; i < count; i++) {
        batch.token[i] = tokens[first + i];
        batch.pos[i] = (llama_pos)(first + i);
        batch.n_seq_id[i] = 1;
        batch.seq_id[i][0] = 0;
        batch.logits[i] = (int8_t)(all_outputs || i == count - 1);
    }
    bool ok = run_or_escape(decode, &(call){.state = state, .batch = batch}) ||
              engine_fail(context, "llama.cpp could not decode a row");
    llama_synchronize(state);
    llama_batch_free(batch);
    return ok && context_running(context);
}
