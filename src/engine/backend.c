#include "engine/backend.h"

#include "engine/backend_guard.h"
#include "engine/guard.h"
#include "engine/screening.h"
#include "os/cpu_back_end.h"
#include "os/process.h"

#include <pthread.h>
#include <stdio.h>
#include <string.h>

/* libllama has one log callback for the whole process, so what it says is kept for each thread. */
static _Thread_local char first_error[512];
static _Thread_local log_listener *listener;
static _Thread_local void *listener_user;

static void hear_log(enum ggml_log_level level, const char *message, void *user) {
    (void)user;
    if (listener)
        listener(listener_user, message);
    if (level == GGML_LOG_LEVEL_ERROR && !first_error[0])
        snprintf(first_error, sizeof first_error, "%.*s", (int)strcspn(message, "\n"), message);
}

typedef struct {
    const char *path;
    struct llama_model_params loading;
    struct llama_model *model;
    struct llama_context_params starting;
    struct llama_context *state;
    struct llama_batch batch;
    int32_t status;
} call;

static void load(void *user) {
    call *work = user;
    descriptor_path_rewind(work->path);
    work->model = llama_model_load_from_file(work->path, work->loading);
}

static void start(void *user) {
    call *work = user;
    work->state = llama_init_from_model(work->model, work->starting);
}

static void decode(void *user) {
    call *work = user;
    work->status = llama_decode(work->state, work->batch);
    llama_synchronize(work->state);
}

static void start_once(void) {
    ggml_set_abort_callback(guard_hear_abort);
    cpu_back_end_find()->start();
    llama_log_set(hear_log, NULL);
    llama_backend_init();
}

void engine_start(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, start_once);
    first_error[0] = '\0';
}

const char *engine_guard_device(void (*step)(void *user), void *user) {
    engine_start();
    fault found = guard_run(step, user, true);
    if (found.kind && !first_error[0])
        snprintf(first_error, sizeof first_error, "%s%s",
                 found.kind == FAULT_ABORT ? "" : "its driver reported a fault: ", found.cause);
    return found.kind ? first_error : NULL;
}

bool engine_try(snug_context *context, const char *what, void (*step)(void *user), void *user) {
    engine_start();
    fault found = guard_run(step, user, false);
    if (found.kind == FAULT_ABORT)
        return fail(context, "%s: its own tools would crash here (%s)", what, found.cause);
    return !found.kind || fail_as(context, found.kind == FAULT_NO_MEMORY ? ERROR_OUT_OF_MEMORY : ERROR_ORDINARY,
                                  "%s: %s", what, found.cause);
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

void engine_set_mapping(struct llama_model_params *parameters, bool maps) {
#ifdef LLAMA_HAS_LOAD_MODE
    parameters->load_mode = maps ? LLAMA_LOAD_MODE_MMAP : LLAMA_LOAD_MODE_NONE;
#else
    parameters->use_mmap = maps;
#endif
}

struct llama_model_params engine_cpu_model_parameters(void) {
    static ggml_backend_dev_t no_devices[] = {NULL};
    struct llama_model_params parameters = llama_model_default_params();
    parameters.devices = no_devices;
    parameters.n_gpu_layers = 0;
    engine_set_mapping(&parameters, true);
    parameters.use_extra_bufts = false;
    return parameters;
}

static bool keep_loading(float progress, void *context) {
    (void)progress;
    return context_running(context);
}

struct llama_model *engine_load_model(snug_context *context, const char *path, struct llama_model_params parameters) {
    static const char WHAT[] = "llama.cpp cannot load the model";
    if (!parameters.progress_callback) {
        parameters.progress_callback = keep_loading;
        parameters.progress_callback_user_data = context;
    }
    engine_start();
    call work = {.path = path, .loading = parameters};
    if (screen_model(context, path) && engine_try(context, WHAT, load, &work) && !work.model)
        engine_fail(context, WHAT);
    return work.model;
}

struct llama_context *engine_new_context(snug_context *context, struct llama_model *model,
                                         struct llama_context_params parameters) {
    static const char WHAT[] = "llama.cpp cannot start the model with these settings";
    /* ggml's threads meet after every op, which costs more than a smaller share of the work takes. */
    enum { WEIGHTS_FOR_A_THREAD = 1 << 20 };
    uint64_t useful = llama_model_n_params(model) / WEIGHTS_FOR_A_THREAD + 1;
    parameters.n_threads = parameters.n_threads_batch = (int32_t)MIN(useful, (uint64_t)context->threads);
    call work = {.model = model, .starting = parameters};
    if (engine_try(context, WHAT, start, &work) && !work.state)
        engine_fail(context, WHAT);
    return work.state;
}

bool engine_decode_batch(snug_context *context, struct llama_context *state, struct llama_batch batch) {
    static const char WHAT[] = "llama.cpp could not decode a row";
    call work = {.state = state, .batch = batch};
    return engine_try(context, WHAT, decode, &work) && (work.status == 0 || engine_fail(context, WHAT)) &&
           context_running(context);
}

bool engine_decode(snug_context *context, struct llama_context *state, const int32_t *tokens, int64_t first,
                   int64_t count, bool all_outputs) {
    struct llama_batch batch = llama_batch_init((int32_t)count, 0, 1);
    batch.n_tokens = (int32_t)count;
    for (int64_t i = 0; i < count; i++) {
        batch.token[i] = tokens[first + i];
        batch.pos[i] = (llama_pos)(first + i);
        batch.n_seq_id[i] = 1;
        batch.seq_id[i][0] = 0;
        batch.logits[i] = (int8_t)(all_outputs || i == count - 1);
    }
    bool ok = engine_decode_batch(context, state, batch);
    llama_batch_free(batch);
    return ok;
}
