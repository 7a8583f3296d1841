/* Sides of final hidden states and a head: in memory, or fresh from a replay. */
#include "device/device.h"
#include "measure/side_kinds.h"
#include "os/host.h"

#include <string.h>

static bool gather_tile(side *base, const position_tile *tile) {
    hidden_side *self = (hidden_side *)base;
    float *out = self->tile;
    for (size_t i = 0; i < tile->span_count; out += tile->spans[i++].count * base->width)
        if (!self->read(self, tile->spans[i], out))
            return false;
    return true;
}

static bool multiply_by_head(const side *self, const position_tile *tile, int64_t first, int64_t count, float *logits) {
    const model_tensor *weight = &self->head->weight;
    bool ok = head_logits(self->memory.context, self->head, self->hidden, tile->positions, first, count, logits);
    /* From the start, since a page fault maps its neighbours on both sides. */
    if (self->frugal && ((const hidden_side *)self)->head_is_mapped)
        file_release_pages(weight->data, weight->bytes / self->vocabulary * (first + count));
    return ok;
}

static bool expand_head(side *base, uint64_t allowance) {
    hidden_side *self = (hidden_side *)base;
    pool_free(&self->of_expanded_head);
    self->head.expanded.data = NULL;
    return head_expand(&self->head, &self->of_expanded_head, allowance);
}

bool hidden_side_start(hidden_side *self, model_head head) {
    side *base = &self->base;
    base->width = head.weight.shape[0];
    base->vocabulary = head.weight.shape[1];
    self->head = head;
    if (!head.device_key)
        self->head.device_key = device_new_key(base->memory.context);
    if (head.bias)
        self->head.bias = pool_copy(&base->memory, head.bias, base->vocabulary * sizeof *head.bias);
    base->hidden = self->tile = POOL_ARRAY(&base->memory, float, TILE_POSITIONS * base->width);
    base->head = &self->head;
    self->of_expanded_head.context = base->memory.context;
    base->hurry = expand_head;
    base->seek = gather_tile;
    base->logits = multiply_by_head;
    base->arithmetic = head.activations != ACTIVATIONS_Q8 ? "graph replay in f32, float activations"
                       : head.runtime == RUNTIME_IK       ? "graph replay in f32, ik_llama.cpp's 8-bit activations"
                                                          : "graph replay in f32, 8-bit activations";
    return !base->memory.failed && device_start(base->memory.context);
}

typedef struct {
    hidden_side hidden;
    float *const *states; /* for each row of the panel */
    float **loaded;       /* the same, where a replay fills them */
    pool batch;
    replay *run;
    const model_file *model; /* of a replay that the side owns */
} memory_side;

static bool read_from_memory(hidden_side *self, position_span span, float *out) {
    int64_t width = self->base.width;
    memcpy(out, ((memory_side *)self)->states[span.row] + span.first * width, span.count * width * sizeof *out);
    return true;
}

side *side_from_hidden(snug_context *context, const char *name, model_head head, float *const *hidden,
                       const panel *rows) {
    memory_side *self = (memory_side *)side_new(context, sizeof *self, name, rows);
    if (!self)
        return NULL;
    self->states = hidden;
    self->hidden.read = read_from_memory;
    return side_finish(&self->hidden.base, hidden_side_start(&self->hidden, head));
}

static row_peak peak_of(const float *sizes, int64_t length) {
    float largest = 0;
    for (int64_t i = 0; i < length; i++)
        largest = MAX(largest, sizes[i]);
    int64_t first = 0;
    while (sizes[first] < largest / 2)
        first++;
    return (row_peak){largest, (float)first};
}

/* `rows` may be NULL for the first `count`. */
static bool replay_rows(memory_side *self, const size_t *rows, size_t count, const char *phase) {
    const side *base = &self->hidden.base;
    pool_free(&self->batch);
    token_row *tokens = POOL_ARRAY(&self->batch, token_row, count);
    float **states = POOL_ARRAY(&self->batch, float *, count);
    float **sizes = POOL_ARRAY(&self->batch, float *, count);
    const char **names = POOL_ARRAY(&self->batch, const char *, count);
    for (size_t i = 0; i < count && !self->batch.failed; i++) {
        size_t row = rows ? rows[i] : i;
        tokens[i] = base->rows->rows[row];
        if (base->walked && base->walked->rows[row].tokens == tokens[i].tokens)
            tokens[i].length = MIN(tokens[i].length, base->walked->rows[row].length);
        names[i] = base->rows->labels[row].id;
        self->loaded[row] = states[i] = POOL_ARRAY(&self->batch, float, tokens[i].length * base->width);
        sizes[i] = POOL_ARRAY(&self->batch, float, tokens[i].length);
    }
    replay_job job = {.rows = tokens, .count = count, .hidden = states, .peaks = sizes, .names = names, .phase = phase};
    if (self->batch.failed || !replay_run(self->run, &job))
        return fail_within(base->memory.context, "%s", base->name);
    for (size_t i = 0; i < count; i++)
        base->peaks[rows ? rows[i] : i] = peak_of(sizes[i], tokens[i].length);
    return true;
}

static void shed_weights(const memory_side *self) {
    replay_unload(self->run);
    host_trim_memory();
}

static bool load_by_replay(side *base, const size_t *rows, size_t count) {
    memory_side *self = (memory_side *)base;
    /* The caller may have substituted the head since. */
    model_head head = replay_head(self->run);
    if (head.weight.data != self->hidden.head.weight.data || !self->hidden.head.expanded.data)
        self->hidden.head = head;
    bool ok = replay_rows(self, rows, count, NULL);
    if (base->frugal && self->model)
        shed_weights(self);
    return ok;
}

static void release_replay(side *base) {
    memory_side *self = (memory_side *)base;
    pool_free(&self->batch);
    if (self->model)
        replay_close(self->run);
}

side *side_from_replay(snug_context *context, const char *name, replay *run, const panel *rows) {
    memory_side *self = (memory_side *)side_from_hidden(context, name, replay_head(run), NULL, rows);
    if (!self)
        return NULL;
    side *base = &self->hidden.base;
    self->run = run;
    self->batch.context = context;
    self->states = self->loaded = POOL_ARRAY(&base->memory, float *, rows->count);
    base->peaks = POOL_ARRAY(&base->memory, row_peak, rows->count);
    base->load = load_by_replay;
    base->release = release_replay;
    return side_finish(base, !base->memory.failed);
}

static side *open_replay(snug_context *context, const model_file *model, const panel *rows,
                         const model_arithmetic *how) {
    replay *run =
        replay_open(context, model,
                    &(replay_settings){.activations = how->activations, .memory = how->memory, .routes = how->routes});
    if (!run) {
        fail_within(context, "%s", model->paths[0]);
        return NULL;
    }
    memory_side *self = (memory_side *)side_from_replay(context, model->paths[0], run, rows);
    if (!self) {
        replay_close(run);
        return NULL;
    }
    self->model = model;
    self->hidden.head_is_mapped = true;
    self->hidden.base.frugal = how->frugal;
    if (how->frugal)
        shed_weights(self);
    return &self->hidden.base;
}

side *side_from_model(snug_context *context, const model_file *model, const panel *rows, const model_arithmetic *how) {
    return how->engine ? side_from_engine(context, model, rows, how) : open_replay(context, model, rows, how);
}

side *side_remember_some(snug_context *context, const model_file *model, const panel *rows, const size_t *selection,
                         size_t count, const model_arithmetic *how) {
    side *base = open_replay(context, model, rows, how);
    memory_side *self = (memory_side *)base;
    if (!self || !replay_rows(self, selection, count, how->phase ? how->phase : "running the reference"))
        return side_finish(base, false);
    replay_close(self->run);
    self->model = NULL;
    base->load = NULL;
    return base;
}
