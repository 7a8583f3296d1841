#include "curvature/input.h"

#include "base/size.h"
#include "device/device.h"
#include "kernel/packed.h"
#include "kernel/rows.h"
#include "replay/card/resident.h"

#include <math.h>
#include <stdlib.h>

/* With fewer tokens than this for each of its columns, an expert's bf16 samples are smaller than its sums. */
enum { MOST_SAMPLES_PER_COLUMN = 2 };
enum { SAMPLES_AT_ONCE = 512 };

input_sums input_shape(const tap_site *site, int64_t row_slots, int64_t rows) {
    int64_t columns = site->weights[0]->shape[0], slots = row_slots * rows;
    input_sums shape = {site, columns, row_slots, slots, .gram = {.is_full = true}};
    if (site->experts_used && site->matrices > 1 && slots < MOST_SAMPLES_PER_COLUMN * site->matrices * columns)
        shape.sample_count = site->shares_inputs ? slots / site->experts_used : slots;
    else
        shape.gram.size = columns;
    return shape;
}

static uint64_t sample_bytes(const input_sums *self) {
    return round_up(self->sample_count * self->columns * (int64_t)sizeof(uint16_t), sizeof(int32_t));
}

/* What a sampled site's matrices have in common: see own_share. */
static moment prior_shape(const input_sums *self) {
    return (moment){NULL, self->columns, self->site->shares_inputs};
}

uint64_t input_memory_bytes(const input_sums *shape) {
    int64_t matrices = shape->site->matrices;
    moment prior = prior_shape(shape);
    int64_t floats = shape->sample_count ? 2 * shape->slots + moment_floats(&prior)
                                         : moment_floats(&shape->gram) * (matrices + (matrices > 1));
    return (floats + shape->slots) * sizeof(float) + sample_bytes(shape);
}

uint64_t input_file_bytes(const input_sums *shape) {
    moment prior = prior_shape(shape);
    int64_t floats = shape->sample_count ? 2 * shape->slots + moment_stored_floats(&prior)
                                         : moment_stored_floats(&shape->gram) * shape->site->matrices;
    return CURVATURE_HEADER_BYTES + floats * sizeof(float) + sample_bytes(shape);
}

void input_list_parts(const input_sums *self, summed_part *parts) {
    parts[0] =
        (summed_part){self->gram.values, moment_floats(&self->gram) * self->site->matrices * sizeof(float), TEAM_FLOAT};
    parts[1] = (summed_part){self->routes, self->sample_count ? self->slots * sizeof(int32_t) : 0, TEAM_INT32};
    parts[2] = (summed_part){self->samples, sample_bytes(self), TEAM_INT32};
}

bool input_start(pool *memory, input_sums *self) {
    summed_part parts[INPUT_PARTS];
    input_list_parts(self, parts);
    self->scales = POOL_ARRAY(memory, float, self->slots);
    self->gram.values = pool_alloc(memory, parts[0].size, 1);
    self->routes = pool_alloc(memory, parts[1].size, 1);
    self->samples = pool_alloc(memory, parts[2].size, 1);
    return !memory->failed;
}

static int64_t slot_of(const snug_context *context, const input_sums *self, const tap *seen, int64_t index) {
    return (int64_t)team_place_among_all(context, seen->row) * self->row_slots +
           (seen->slots ? seen->slots[index] : index);
}

float *input_scale(const snug_context *context, const input_sums *self, const tap *seen, int64_t index) {
    return &self->scales[slot_of(context, self, seen, index)];
}

tap_place input_place(const snug_context *context, const input_sums *shape) {
    if (!device_holds_sums(context, shape->gram.size, shape->site->matrices))
        return TAP_ON_HOST;
    return shape->sample_count ? TAP_SAMPLED : TAP_ON_DEVICE;
}

bool input_add(snug_context *context, input_sums *self, const tap *seen, const float *vectors) {
    const row_kernels *kernels = KERNELS(row_kernels, context->cpu);
    int64_t columns = self->columns;
    if (self->sample_count) {
        for (int64_t i = 0; i < seen->count; i++) {
            int64_t slot = slot_of(context, self, seen, i), sample = slot / (self->slots / self->sample_count);
            self->routes[slot] = (int32_t)seen->matrix + 1;
            kernels->to_bf16(self->samples + sample * columns, vectors + i * columns, columns);
        }
        return true;
    }
    float *gram = moment_part(&self->gram, seen->matrix);
    for (int64_t i = 0; !vectors && i < seen->count; i++)
        resident_add(seen, OF_INPUTS, i, SUM_OF_PRODUCTS, *input_scale(context, self, seen, i), gram);
    if (!vectors)
        return true;
    float *scales = calloc(seen->count, sizeof *scales);
    if (!scales)
        return fail_out_of_memory(context);
    for (int64_t i = 0; i < seen->count; i++)
        scales[i] = *input_scale(context, self, seen, i);
    /* An expert's few tokens are not worth a trip to the device. */
    bool ok = (self->site->matrices == 1 ? device_add_gram : add_rough_gram)(context, vectors, scales, seen->count,
                                                                             columns, gram);
    free(scales);
    return ok;
}

/* The share of a matrix's own sums in its mean. The rest is the layer's: all of it where the experts are sent vectors
 * of one space, and only its mean size where each has inputs of its own, as after its gated unit. */
static double own_share(const tap_site *site, const float *totals, int64_t matrix) {
    double tokens = totals[matrix * TOTAL_COUNT + TOTAL_TOKENS], columns = (double)site->weights[0]->shape[0];
    return site->matrices == 1 ? 1 : tokens / (tokens + (site->shares_inputs ? DOUBT * columns : PRIOR_TOKENS));
}

static double own_factor(const tap_site *site, const float *totals, int64_t matrix, int weight) {
    double own = totals[matrix * TOTAL_COUNT + weight];
    return own > 0 ? own_share(site, totals, matrix) / own : 0;
}

static double layer_factor(const tap_site *site, const float *totals, int64_t matrix, double layer_weight) {
    return layer_weight > 0 ? (1 - own_share(site, totals, matrix)) / layer_weight : 0;
}

bool average_over_inputs(pool *memory, const tap_site *site, const moment *sum, const float *totals, int weight) {
    const row_kernels *kernels = KERNELS(row_kernels, memory->context->cpu);
    int64_t matrices = site->matrices, floats = moment_floats(sum);
    float *layer = matrices > 1 ? POOL_ARRAY(memory, float, floats) : NULL;
    for (int64_t matrix = 0; layer && matrix < matrices; matrix++)
        kernels->add(layer, layer, moment_part(sum, matrix), floats);
    double layer_weight = total_of(totals, matrices, weight);
    double mean_size = layer ? moment_trace(sum, layer) / (double)sum->size : 0;
    for (int64_t matrix = 0; matrix < matrices && layer_weight > 0; matrix++) {
        double rest = layer_factor(site, totals, matrix, layer_weight);
        float *own = moment_part(sum, matrix);
        kernels->scale(own, own, (float)own_factor(site, totals, matrix, weight), 0, floats);
        if (layer && site->shares_inputs)
            kernels->add_scaled(own, layer, (float)rest, floats);
        for (int64_t i = 0; layer && !site->shares_inputs && i < sum->size; i++)
            own[sum->is_full ? i * (sum->size + 1) : i] += (float)(rest * mean_size);
    }
    return !memory->failed;
}

static void widen(const snug_context *context, const uint16_t *sample, float scale, int64_t count, float *out) {
    widen_bf16(out, sample, count);
    KERNELS(row_kernels, context->cpu)->scale(out, out, scale, 0, count);
}

/* Adds the samples whose scales are not zero. */
static bool add_samples(snug_context *context, const model_tensor *samples, const float *scales, float *gram) {
    pool memory = {.context = context};
    int64_t columns = samples->shape[0], held = 0;
    float *scaled = POOL_ARRAY(&memory, float, SAMPLES_AT_ONCE *columns);
    bool ok = scaled;
    for (int64_t i = 0; ok && i < samples->shape[1]; i++) {
        if (scales[i] > 0)
            widen(context, (const uint16_t *)samples->data + i * columns, scales[i], columns,
                  scaled + held++ * columns);
        if (held == SAMPLES_AT_ONCE || i + 1 == samples->shape[1]) {
            ok = add_rough_gram(context, scaled, NULL, held, columns, gram);
            held = 0;
        }
    }
    pool_free(&memory);
    return ok;
}

/* The sum over all of the layer's matrices. */
static bool sum_prior(pool *memory, const input_sums *self, moment *prior) {
    float *scales = POOL_ARRAY(memory, float, self->sample_count), *vector = POOL_ARRAY(memory, float, self->columns);
    if (!(prior->values = POOL_ARRAY(memory, float, moment_floats(prior))) || !scales || !vector)
        return false;
    for (int64_t slot = 0; slot < self->slots; slot++) {
        float *scale = &scales[slot / (self->slots / self->sample_count)];
        *scale = hypotf(*scale, self->scales[slot]);
    }
    model_tensor samples = {.shape = {self->columns, self->sample_count}, .data = (const uint8_t *)self->samples};
    if (prior->is_full)
        return add_samples(memory->context, &samples, scales, prior->values);
    double trace = 0;
    for (int64_t i = 0; i < self->sample_count; i++) {
        widen(memory->context, self->samples + i * self->columns, scales[i], self->columns, vector);
        trace += KERNELS(row_kernels, memory->context->cpu)->dot(vector, vector, self->columns);
    }
    for (int64_t i = 0; i < self->columns; i++)
        prior->values[i] = (float)(trace / (double)self->columns);
    return true;
}

static bool store_samples(pool *memory, input_sums *self, const float *totals, const char *path) {
    const tap_site *site = self->site;
    moment prior = prior_shape(self);
    float *rests = POOL_ARRAY(memory, float, site->matrices), *scales = POOL_ARRAY(memory, float, self->slots);
    if (!rests || !scales || !sum_prior(memory, self, &prior))
        return false;
    double layer_weight = total_of(totals, site->matrices, TOTAL_WEIGHT);
    for (int64_t matrix = 0; matrix < site->matrices; matrix++)
        rests[matrix] = (float)layer_factor(site, totals, matrix, layer_weight);
    for (int64_t slot = 0; slot < self->slots; slot++)
        if (self->routes[slot])
            scales[slot] =
                (float)(self->scales[slot] * sqrt(own_factor(site, totals, self->routes[slot] - 1, TOTAL_WEIGHT)));
    stored_array arrays[] = {moment_pack("prior", &prior, 1),
                             {"rests", GGML_TYPE_F32, site->matrices, 1, rests},
                             {"scales", GGML_TYPE_F32, self->slots, 1, scales},
                             {"routes", GGML_TYPE_I32, self->slots, 1, self->routes},
                             {"samples", GGML_TYPE_BF16, self->columns, self->sample_count, self->samples}};
    return curvature_file_write(memory->context, path, arrays, COUNT_OF(arrays));
}

bool input_store(pool *memory, input_sums *self, const float *totals, const char *path) {
    if (self->sample_count)
        return store_samples(memory, self, totals, path);
    if (!average_over_inputs(memory, self->site, &self->gram, totals, TOTAL_WEIGHT))
        return false;
    stored_array means = moment_pack("input", &self->gram, self->site->matrices);
    return curvature_file_write(memory->context, path, &means, 1);
}

static const model_tensor *find_array(const model_file *file, const char *name, int type, int64_t least_length) {
    const model_tensor *found = model_find_tensor(file, name);
    return found && found->type.id == type && found->shape[0] >= least_length ? found : NULL;
}

static bool sum_from_samples(pool *memory, const model_file *file, int64_t matrix, int64_t columns,
                             curvature_side *out) {
    const model_tensor *samples = find_array(file, "samples", GGML_TYPE_BF16, columns);
    const model_tensor *routes = samples ? find_array(file, "routes", GGML_TYPE_I32, samples->shape[1]) : NULL;
    const model_tensor *scales = routes ? find_array(file, "scales", GGML_TYPE_F32, routes->shape[0]) : NULL;
    const model_tensor *rests = find_array(file, "rests", GGML_TYPE_F32, matrix + 1);
    if (!scales || !rests || samples->shape[0] != columns || !samples->shape[1] || routes->shape[0] % samples->shape[1])
        return curvature_file_refuse(file);
    curvature_side prior;
    float *own_scales = POOL_ARRAY(memory, float, samples->shape[1]), *diagonal = POOL_ARRAY(memory, float, columns);
    if (!own_scales || !diagonal || !curvature_file_side(memory, file, "prior", 0, columns, &prior))
        return false;
    float *sum = prior.matrix ? (float *)prior.matrix : POOL_ARRAY(memory, float, columns *columns);
    if (!sum)
        return false;
    float rest = ((const float *)rests->data)[matrix];
    for (int64_t row = 0; row < columns; row++) {
        if (prior.matrix)
            KERNELS(row_kernels, memory->context->cpu)->scale(sum + row * columns, sum + row * columns, rest, 0, row);
        sum[row * (columns + 1)] = rest * prior.diagonal[row];
    }
    for (int64_t slot = 0; slot < routes->shape[0]; slot++) {
        float *scale = &own_scales[slot / (routes->shape[0] / samples->shape[1])];
        if (((const int32_t *)routes->data)[slot] == matrix + 1)
            *scale = hypotf(*scale, ((const float *)scales->data)[slot]);
    }
    bool ok = add_samples(memory->context, samples, own_scales, sum);
    for (int64_t i = 0; i < columns; i++)
        diagonal[i] = sum[i * (columns + 1)];
    *out = (curvature_side){columns, diagonal, .matrix = sum};
    return ok;
}

bool input_read(pool *memory, const char *path, int64_t matrix, int64_t columns, curvature_side *out) {
    model_file file = {0};
    bool ok = path && model_open(memory->context, path, MODEL_WITH_DATA, &file) &&
              (model_find_tensor(&file, "samples") ? sum_from_samples(memory, &file, matrix, columns, out)
                                                   : curvature_file_side(memory, &file, "input", matrix, columns, out));
    model_close(&file);
    return ok;
}
