/* softmax(scale · Q Kᵀ + mask) V, a tile of keys and queries at a time, with a running softmax (Dao et al. 2022,
 * FlashAttention). Tiles that the mask hides are skipped. The reverse rule computes the probabilities again, so nothing
 * of size length² is kept. A band of several tiles of queries shares each copy of a tile of keys. */
#include "graph/ops/attention.h"

#include "base/parallel.h"
#include "base/size.h"
#include "graph/ops/ops.h"
#include "kernel/attention.h"

#include <float.h>

enum { TILE_KEYS = 64, TILE = TILE_KEYS * TILE_QUERIES, BAND_TILES = 8, BAND_QUERIES = BAND_TILES * TILE_QUERIES };

/* Matrices have a column for each query, but for those called rows, which have a padded row for each. */
typedef struct {
    int64_t first, count;
    float *queries; /* scaled */
    float *sums;    /* the output, or backwards the queries' gradient */
    running_softmax softmax;
    float *query_rows, *gradients, *gradient_rows;
    float log_totals[TILE_QUERIES], means[TILE_QUERIES];
} query_tile;

/* One head's queries, and the tile of keys that they have come to. */
typedef struct {
    const op_call *call;
    const attention_kernels *kernels;
    attention_settings settings;
    int64_t width, features; /* of a key, and of a value */
    int64_t head, tile_count;
    query_tile tiles[BAND_TILES];
    int64_t first_key, key_count;
    float *keys, *values;                   /* [keys × width], and [features × TILE_KEYS] */
    float *key_gradients, *value_gradients; /* a padded row for each key */
    float *scores, *bias, *slopes, *score_gradients;
} band;

static int64_t padded(int64_t columns) {
    return round_up(columns, TILE_COLUMN_STEP);
}

static float *take(float *room, int64_t *used, int64_t count) {
    *used += count;
    return room ? room + *used - count : NULL;
}

/* Returns the floats that it takes. Without `room` it only counts them. */
static int64_t divide_room(band *self, int64_t queries, bool reverses, float *room) {
    int64_t used = 0, of_keys = TILE_QUERIES * padded(self->width), of_values = TILE_QUERIES * padded(self->features);
    for (int64_t i = 0; i < MIN(divide_up(queries, TILE_QUERIES), BAND_TILES); i++) {
        query_tile *tile = &self->tiles[i];
        tile->queries = take(room, &used, of_keys);
        tile->sums = take(room, &used, reverses ? of_keys : of_values);
        tile->query_rows = take(room, &used, reverses * of_keys);
        tile->gradients = take(room, &used, reverses * of_values);
        tile->gradient_rows = take(room, &used, reverses * of_values);
    }
    self->keys = take(room, &used, TILE_KEYS * padded(self->width));
    self->values = take(room, &used, TILE_KEYS * padded(self->features));
    self->key_gradients = take(room, &used, reverses * TILE_KEYS * padded(self->width));
    self->value_gradients = take(room, &used, reverses * TILE_KEYS * padded(self->features));
    self->scores = take(room, &used, TILE);
    self->bias = take(room, &used, TILE);
    self->slopes = take(room, &used, TILE);
    self->score_gradients = take(room, &used, reverses * TILE);
    return used;
}

static int64_t room_floats(int64_t width, int64_t features, int64_t queries, bool reverses) {
    return divide_room(&(band){.width = width, .features = features}, queries, reverses, NULL);
}

int64_t attention_scratch_floats(const struct ggml_tensor *out, const struct ggml_tensor *key, bool reverses,
                                 int workers) {
    int64_t tasks = reverses ? key->ne[2] : divide_up(out->ne[1], BAND_QUERIES) * out->ne[2];
    return MIN(tasks, workers) * room_floats(key->ne[0], out->ne[0], out->ne[1], reverses);
}

static float *query_row(const band *self, const view *v, int64_t query) {
    return view_row(v, query, self->head, 0);
}

/* Of keys, a row for each. Values are stored transposed: a row for each feature. */
static float *shared_row(const band *self, const view *v, int64_t row) {
    return view_row(v, row, self->head / (self->call->out.ne[2] / v->ne[2]), 0);
}

static float *log_totals_of(const band *self) {
    const view *out = &self->call->out;
    return (float *)(out->data + out->ne[2] * out->nb[2]) + self->head * out->ne[1];
}

/* Copies a tile's rows of `from`, scaled, as columns and, if asked, as padded rows. Zeros fill the rest. */
static void copy_queries(const band *self, const query_tile *tile, const view *from, float scale, float *columns,
                         float *rows) {
    int64_t width = from->ne[0];
    if (tile->count < TILE_QUERIES)
        memset(columns, 0, width * TILE_QUERIES * sizeof *columns);
    if (rows && width < padded(width))
        memset(rows, 0, padded(width) * TILE_QUERIES * sizeof *rows);
    const float *first = query_row(self, from, tile->first);
    int64_t stride = view_stride(from);
    for (int64_t i = 0; rows && i < tile->count; i++)
        self->call->kernels->scale(rows + i * padded(width), first + i * stride, scale, 0, width);
    self->kernels->transpose(&(tile_transposition){tile->count, width, rows ? rows : first,
                                                   rows ? padded(width) : stride, columns, TILE_QUERIES,
                                                   rows ? 1 : scale, false});
}

static void copy_keys(const band *self) {
    const view *key = &self->call->in[ATTENTION_KEY], *value = &self->call->in[ATTENTION_VALUE];
    const float *keys = shared_row(self, key, self->first_key), *values = shared_row(self, value, 0) + self->first_key;
    for (int64_t i = 0; i < self->key_count; i++)
        memcpy(self->keys + i * self->width, keys + i * view_stride(key), self->width * sizeof(float));
    for (int64_t i = 0; i < self->features; i++)
        memcpy(self->values + i * TILE_KEYS, values + i * view_stride(value), self->key_count * sizeof(float));
}

/* Press et al. 2022: the slopes fall geometrically, and heads past a power of two go in between. */
static float mask_slope(const band *self) {
    if (!(self->settings.max_bias > 0))
        return 1;
    int64_t power = 1;
    while (2 * power <= self->call->out.ne[2])
        power *= 2;
    float step = self->head < power ? (float)self->head + 1 : (float)(self->head - power) + 0.5F;
    return exp2f(-self->settings.max_bias * step / (float)power);
}

typedef enum { HIDDEN, IN_FULL_VIEW, BIASED } tile_sight;

static tile_sight look_by_table(const band *self, const query_tile *tile) {
    float slope = mask_slope(self);
    bool is_seen = false;
    for (int64_t i = 0; i < TILE_QUERIES; i++) {
        const float *mask = view_row(&self->call->in[ATTENTION_MASK], tile->first + MIN(i, tile->count - 1), 0, 0);
        for (int64_t j = 0; j < self->key_count; j++) {
            self->bias[j * TILE_QUERIES + i] = slope * mask[self->first_key + j];
            is_seen |= mask[self->first_key + j] != -INFINITY;
        }
    }
    return is_seen ? BIASED : HIDDEN;
}

static tile_sight look_by_rule(const band *self, const query_tile *tile) {
    mask_rule rule = self->settings.mask;
    int64_t last_key = self->first_key + self->key_count - 1, last_query = tile->first + TILE_QUERIES - 1;
    if (self->first_key > last_query || last_key < mask_first_key(rule, tile->first))
        return HIDDEN;
    if (last_key <= tile->first && self->first_key >= mask_first_key(rule, last_query) && !rule.has_distances)
        return IN_FULL_VIEW;
    /* In floats, which hold positions exactly, the loop below vectorises. */
    float slope = rule.has_distances ? mask_slope(self) : 0, queries[TILE_QUERIES], firsts[TILE_QUERIES];
    for (int i = 0; i < TILE_QUERIES; i++) {
        queries[i] = (float)(tile->first + i);
        firsts[i] = (float)mask_first_key(rule, tile->first + i);
    }
    for (int64_t j = 0; j < self->key_count; j++) {
        float key = (float)(self->first_key + j), *bias = self->bias + j * TILE_QUERIES;
#pragma omp simd
        for (int i = 0; i < TILE_QUERIES; i++)
            bias[i] = slope * (key - queries[i]) + (((key < firsts[i]) | (key > queries[i])) ? -INFINITY : 0);
    }
    return BIASED;
}

/* False if the mask hides all of the keys at hand from these queries. */
static bool score(const band *self, const query_tile *tile) {
    tile_sight sight = self->call->in[ATTENTION_MASK].data ? look_by_table(self, tile) : look_by_rule(self, tile);
    if (sight == HIDDEN)
        return false;
    self->kernels->multiply(&(tile_product){self->key_count, TILE_QUERIES, self->width, self->keys, self->width, 1,
                                            tile->queries, self->scores, false});
    if (self->settings.cap != 0)
        self->kernels->cap(self->scores, self->slopes, self->settings.cap, self->key_count);
    if (sight == BIASED)
        self->call->kernels->add(self->scores, self->scores, self->bias, self->key_count * TILE_QUERIES);
    return true;
}

static void start_forward(const band *self, query_tile *tile) {
    const view *in = self->call->in;
    const float *sinks = (const float *)in[ATTENTION_SINKS].data;
    copy_queries(self, tile, &in[ATTENTION_QUERY], self->settings.scale, tile->queries, NULL);
    memset(tile->sums, 0, self->features * TILE_QUERIES * sizeof(float));
    /* A sink is one more key, whose value is zero. */
    for (int i = 0; i < TILE_QUERIES; i++) {
        tile->softmax.tops[i] = sinks ? sinks[self->head] : -FLT_MAX;
        tile->softmax.totals[i] = sinks ? 1 : 0;
    }
}

static void meet_keys_forward(band *self) {
    for (query_tile *tile = self->tiles; tile < self->tiles + self->tile_count; tile++) {
        if (!score(self, tile))
            continue;
        self->kernels->weigh(self->scores, self->key_count, &tile->softmax, tile->sums, self->features);
        self->kernels->multiply(&(tile_product){self->features, TILE_QUERIES, self->key_count, self->values, TILE_KEYS,
                                                1, self->scores, tile->sums, true});
    }
}

static void finish_forward(const band *self, query_tile *tile) {
    const view *out = &self->call->out;
    self->kernels->transpose(&(tile_transposition){self->features, tile->count, tile->sums, TILE_QUERIES,
                                                   query_row(self, out, tile->first), view_stride(out), 1, false});
    for (int64_t i = 0; i < tile->count; i++) {
        float *row = query_row(self, out, tile->first + i);
        self->call->kernels->scale(row, row, 1 / tile->softmax.totals[i], 0, self->features);
        log_totals_of(self)[tile->first + i] = tile->softmax.tops[i] + logf(tile->softmax.totals[i]);
    }
}

static void start_reverse(const band *self, query_tile *tile) {
    const op_call *call = self->call;
    copy_queries(self, tile, &call->in[ATTENTION_QUERY], self->settings.scale, tile->queries, tile->query_rows);
    copy_queries(self, tile, &call->out_gradient, 1, tile->gradients, tile->gradient_rows);
    memset(tile->sums, 0, self->width * TILE_QUERIES * sizeof(float));
    for (int64_t i = 0, query = tile->first; i < TILE_QUERIES; i++, query++) {
        tile->log_totals[i] = i < tile->count ? log_totals_of(self)[query] : FLT_MAX;
        tile->means[i] = i < tile->count ? call->kernels->dot(query_row(self, &call->out_gradient, query),
                                                              query_row(self, &call->out, query), self->features)
                                         : 0;
    }
}

static void reverse_tile(const band *self, query_tile *tile) {
    const attention_kernels *kernels = self->kernels;
    int64_t keys = self->key_count;
    float *gradients = self->score_gradients;
    kernels->multiply(&(tile_product){keys, TILE_QUERIES, self->features, self->values, 1, TILE_KEYS, tile->gradients,
                                      gradients, false});
    kernels->weigh_reverse(self->scores, gradients, keys, tile->log_totals, tile->means);
    if (self->settings.cap != 0)
        self->call->kernels->multiply(gradients, gradients, self->slopes, keys * TILE_QUERIES);
    kernels->multiply(
        &(tile_product){self->width, TILE_QUERIES, keys, self->keys, 1, self->width, gradients, tile->sums, true});
    kernels->multiply(&(tile_product){keys, padded(self->width), tile->count, gradients, TILE_QUERIES, 1,
                                      tile->query_rows, self->key_gradients, true});
    kernels->multiply(&(tile_product){keys, padded(self->features), tile->count, self->scores, TILE_QUERIES, 1,
                                      tile->gradient_rows, self->value_gradients, true});
}

static void meet_keys_reverse(band *self) {
    const view *to = self->call->in_gradient;
    int64_t key_stride = padded(self->width), value_stride = padded(self->features);
    memset(self->key_gradients, 0, self->key_count * key_stride * sizeof(float));
    memset(self->value_gradients, 0, self->key_count * value_stride * sizeof(float));
    for (query_tile *tile = self->tiles; tile < self->tiles + self->tile_count; tile++)
        if (score(self, tile))
            reverse_tile(self, tile);
    for (int64_t i = 0; to[ATTENTION_KEY].data && i < self->key_count; i++)
        self->call->kernels->add_scaled(shared_row(self, &to[ATTENTION_KEY], self->first_key + i),
                                        self->key_gradients + i * key_stride, 1, self->width);
    if (to[ATTENTION_VALUE].data)
        self->kernels->transpose(&(tile_transposition){
            self->key_count, self->features, self->value_gradients, value_stride,
            shared_row(self, &to[ATTENTION_VALUE], 0) + self->first_key, view_stride(&to[ATTENTION_VALUE]), 1, true});
}

static void finish_reverse(const band *self, query_tile *tile) {
    const view *to = &self->call->in_gradient[ATTENTION_QUERY];
    if (to->data)
        self->kernels->transpose(&(tile_transposition){self->width, tile->count, tile->sums, TILE_QUERIES,
                                                       query_row(self, to, tile->first), view_stride(to),
                                                       self->settings.scale, true});
}

typedef struct {
    const op_call *call;
    bool reverses;
    int64_t bands; /* of each head */
    int64_t bands_per_task;
    bool has_room_per_task; /* where they are fewer than the workers */
    float *rooms;
    int64_t room_floats;
} attention_job;

static bool run_band(band *self, int64_t first, bool reverses) {
    const op_call *call = self->call;
    int64_t end = MIN(first + BAND_QUERIES, call->out.ne[1]), end_key = call->in[ATTENTION_KEY].ne[1];
    self->tile_count = divide_up(end - first, TILE_QUERIES);
    for (int64_t i = 0; i < self->tile_count; i++) {
        query_tile *tile = &self->tiles[i];
        tile->first = first + i * TILE_QUERIES;
        tile->count = MIN(TILE_QUERIES, end - tile->first);
        (reverses ? start_reverse : start_forward)(self, tile);
    }
    self->first_key = 0;
    if (!call->in[ATTENTION_MASK].data) {
        self->first_key = mask_first_key(self->settings.mask, first) / TILE_KEYS * TILE_KEYS;
        end_key = MIN(end_key, end);
    }
    for (; self->first_key < end_key; self->first_key += TILE_KEYS) {
        if (!context_running(call->context))
            return false;
        self->key_count = MIN(TILE_KEYS, end_key - self->first_key);
        copy_keys(self);
        (reverses ? meet_keys_reverse : meet_keys_forward)(self);
    }
    for (int64_t i = 0; i < self->tile_count; i++)
        (reverses ? finish_reverse : finish_forward)(self, &self->tiles[i]);
    return true;
}

static bool run_bands(void *user, int64_t index, int worker) {
    const attention_job *job = user;
    const op_call *call = job->call;
    band self = {call, KERNELS(attention_kernels, call->context->cpu), .width = call->in[ATTENTION_KEY].ne[0],
                 .features = call->out.ne[0]};
    memcpy(&self.settings, call->tensor->op_params, sizeof self.settings);
    divide_room(&self, call->out.ne[1], job->reverses,
                job->rooms + (job->has_room_per_task ? index : worker) * job->room_floats);
    for (int64_t i = index * job->bands_per_task; i < (index + 1) * job->bands_per_task; i++) {
        self.head = i / job->bands;
        /* The late bands see the most keys, and go first so that the last tasks are short. */
        if (!run_band(&self, (job->bands - 1 - i % job->bands) * BAND_QUERIES, job->reverses))
            return false;
    }
    return true;
}

static bool attend(const op_call *call, bool reverses) {
    const view *key = &call->in[ATTENTION_KEY], *out = &call->out;
    attention_job job = {call, reverses, divide_up(out->ne[1], BAND_QUERIES), .bands_per_task = 1,
                         .room_floats = room_floats(key->ne[0], out->ne[0], out->ne[1], reverses)};
    /* Heads that share keys add to the same gradients, so they take turns. */
    if (reverses)
        job.bands_per_task = job.bands * (out->ne[2] / key->ne[2]);
    int64_t tasks = job.bands * out->ne[2] / job.bands_per_task, workers = parallel_workers(call->context);
    job.has_room_per_task = tasks < workers;
    job.rooms = scratch_floats(call->context, &call->space->general, MIN(tasks, workers) * job.room_floats);
    return job.rooms && parallel_for(call->context, tasks, run_bands, &job);
}

bool attention_forward(const op_call *call) {
    return attend(call, false);
}

bool attention_reverse(const op_call *call) {
    return attend(call, true);
}
