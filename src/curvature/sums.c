/* The cost of a change D is Σ (gᵀ D x)² over the tokens, of which G = mean(g gᵀ) and H = Σ w x xᵀ / Σ w, with w = |g|²,
 * would be the nearest product. A few tokens hold most of w, though, and other text has others, so both are tempered:
 * H weighs a token by √w, and a full G by w^-¾, scaled back to the true trace.
 *
 * A row's first token is the same sink of attention in all text. It keeps its full weight in H, which makes rounding
 * steer clear of it, and so it counts in neither factor's scale.
 *
 * A look-up has no input: its H is the covariance of its gradients, and its G says how much of them each row received.
 */
#include "curvature/sums.h"

#include "device/device.h"
#include "kernel/dense.h"
#include "kernel/rows.h"

#include <math.h>
#include <stdlib.h>

enum {
    PRIOR_TOKENS = 16, /* of the layer's average, which every expert counts as having seen: none is free to ruin */
    NOISE_THINNING = 8,
};
/* An H from n tokens is trusted as n is to this many times its columns. */
static const double DOUBT = 3.5, LEAST_DAMPING = 0.005, MOST_DAMPING = 10;

bool site_sums_start(snug_context *context, const tap_site *site, int64_t model_width, site_sums *out) {
    *out = (site_sums){.memory = {.context = context}, .site = site, .moments = site_moments_shape(site, model_width)};
    site_moments *all = &out->moments;
    for (int i = 0; i < FIXED_MOMENTS + site->weight_count; i++) {
        moment *sum = (moment *)site_moment(all, i);
        sum->values = POOL_ARRAY(&out->memory, float, moment_floats(sum) * site->matrices);
    }
    out->weight_sums = POOL_ARRAY(&out->memory, double, site->matrices);
    out->weight_squares = POOL_ARRAY(&out->memory, double, site->matrices);
    out->lookups = POOL_ARRAY(&out->memory, int32_t, site->use == USE_LOOKUP ? site->weights[0]->shape[1] : 0);
    return !out->memory.failed;
}

static float *part_of(const moment *sum, int64_t matrix) {
    return sum->values + matrix * moment_floats(sum);
}

/* One tap on its way into the sums. */
typedef struct {
    site_sums *sums;
    const row_kernels *kernels;
    const tap *seen;
    float *totals;
    int64_t sinks;  /* 1 if the first token is a row's first */
    float *weights; /* each token's w */
    float *scaled;  /* room for any of the tap's arrays */
} addition;

/* Of the scaled vectors. An expert's few tokens are not worth a trip to the device. */
static bool add_gram(const addition *job, int64_t size, float *gram) {
    snug_context *context = job->sums->memory.context;
    return job->sums->site->matrices == 1 ? device_add_gram(context, job->scaled, job->seen->count, size, gram)
                                          : dense_add_gram(context, job->scaled, job->seen->count, size, gram, true);
}

static bool add_lookup(const addition *job) {
    site_sums *sums = job->sums;
    const tap *seen = job->seen;
    int64_t width = sums->moments.input.size;
    for (int64_t t = 0; t < seen->count; t++) {
        const float *gradient = seen->gradients[0] + t * width;
        float weight = job->kernels->dot(gradient, gradient, width) / (float)width;
        sums->moments.outputs[0].values[seen->looked_up[t]] += weight;
        sums->lookups[seen->looked_up[t]]++;
        sums->weight_sums[0] += sqrtf(weight);
        job->kernels->scale(job->scaled + t * width, gradient, weight > 0 ? powf(weight, -0.25F) : 0, 0, width);
    }
    return add_gram(job, width, sums->moments.input.values);
}

/* Also adds each token's |g|² to the weights. */
static bool add_output(const addition *job, int index) {
    const moment *output = &job->sums->moments.outputs[index];
    float *sum = part_of(output, job->seen->matrix);
    for (int64_t t = 0; t < job->seen->count; t++) {
        const float *gradient = job->seen->gradients[index] + t * output->size;
        float square = job->kernels->dot(gradient, gradient, output->size), counts = t >= job->sinks;
        job->weights[t] += square;
        job->totals[TOTAL_GRADIENTS + index] += counts * square;
        if (output->is_full)
            job->kernels->scale(job->scaled + t * output->size, gradient,
                                square > 0 ? counts * powf(square, -0.375F) : 0, 0, output->size);
        else
            job->kernels->add_product(sum, gradient, gradient, counts, output->size);
    }
    return !output->is_full || add_gram(job, output->size, sum);
}

/* From a systematic sample of the tokens, drawn by their weights: only sums over many columns are ever used. */
static void add_noise(const addition *job) {
    static const int blocks[] = {32, 256};
    const tap *seen = job->seen;
    int64_t columns = job->sums->moments.input.size;
    float step = 0, *lost = job->scaled;
    for (int64_t t = job->sinks; t < seen->count; t++)
        step += job->weights[t];
    step *= NOISE_THINNING / (float)MAX(seen->count, NOISE_THINNING);
    float due = step / 2;
    for (int64_t t = 0; t < seen->count; t++) {
        float weight = job->weights[t];
        if (weight < step && (due += weight) < step)
            continue;
        due -= weight < step ? step : 0;
        const float *x = seen->inputs + t * columns;
        for (int i = 0; i < 2 && columns % blocks[i] == 0; i++) {
            job->kernels->round_to_8_bits(lost, x, blocks[i], columns);
            job->kernels->add_scaled(lost, x, -1, columns);
            job->kernels->add_product(part_of(&job->sums->moments.noise, seen->matrix) + i * columns, lost, lost,
                                      fmaxf(weight, step), columns);
        }
    }
}

static void raise_peaks(const addition *job) {
    const tap *seen = job->seen;
    int64_t columns = job->sums->moments.input.size;
    float *totals = job->sums->moments.tokens.values;
    activation_peaks peaks = {totals[PEAK_INPUT], totals[PEAK_BLOCK_SUM]};
    for (int64_t t = 0; t < seen->count; t++)
        job->kernels->raise_peaks(&peaks, seen->inputs + t * columns, columns);
    totals[PEAK_INPUT] = peaks.value;
    totals[PEAK_BLOCK_SUM] = peaks.block_sum;
    for (int i = 0; i < seen->site->weight_count; i++)
        totals[PEAK_OUTPUTS + i] = fmaxf(totals[PEAK_OUTPUTS + i], seen->output_peaks[i]);
}

static bool add_inputs(const addition *job) {
    site_sums *sums = job->sums;
    const tap *seen = job->seen;
    int64_t columns = sums->moments.input.size;
    raise_peaks(job);
    add_noise(job);
    double tempered = 0, plain_sum = 0;
    for (int64_t t = job->sinks; t < seen->count; t++) {
        float weight = sqrtf(job->weights[t]);
        job->kernels->scale(job->scaled + t * columns, seen->inputs + t * columns, sqrtf(weight), 0, columns);
        tempered += weight;
        plain_sum += job->weights[t];
    }
    sums->weight_sums[seen->matrix] += tempered;
    sums->weight_squares[seen->matrix] += plain_sum;
    if (job->sinks) {
        float weight =
            fmaxf(sqrtf(job->weights[0]), plain_sum > 0 ? (float)(job->weights[0] * tempered / plain_sum) : 0);
        job->kernels->scale(job->scaled, seen->inputs, sqrtf(weight), 0, columns);
        job->totals[TOTAL_SINKS] += weight;
    }
    return add_gram(job, columns, part_of(&sums->moments.input, seen->matrix));
}

static bool add_tap(const addition *job, const seed_room *head) {
    const tap *seen = job->seen;
    const moment *outputs = job->sums->moments.outputs;
    job->totals[TOTAL_TOKENS] += (float)seen->count;
    if (seen->site->use == USE_LOOKUP)
        return add_lookup(job);
    if (seen->site->use == USE_HEAD) {
        job->kernels->add_scaled(outputs[0].values, head->row_weights, 1, outputs[0].size);
        for (int64_t t = 0; t < seen->count; t++)
            job->weights[t] = head->token_weights[t];
        return add_inputs(job);
    }
    for (int i = 0; i < seen->site->weight_count; i++)
        if (outputs[i].size && !add_output(job, i))
            return false;
    return add_inputs(job);
}

bool site_sums_add(site_sums *sums, const tap *seen, const seed_room *head) {
    int64_t widest = sums->moments.input.size;
    for (int i = 0; i < seen->site->weight_count; i++)
        widest = MAX(widest, sums->moments.outputs[i].is_full ? sums->moments.outputs[i].size : 0);
    /* Not from a pool, which would zero it at every tap. */
    addition job = {sums,
                    KERNELS(row_kernels, sums->memory.context->cpu),
                    seen,
                    part_of(&sums->moments.tokens, seen->matrix),
                    seen->site->use == USE_PRODUCT && seen->site->matrices == 1 && seen->count > 1,
                    calloc(seen->count, sizeof(float)),
                    malloc(seen->count * widest * sizeof(float))};
    bool ok = job.weights && job.scaled ? add_tap(&job, head) : fail_out_of_memory(sums->memory.context);
    free(job.weights);
    free(job.scaled);
    return ok;
}

/* Rows never seen will turn up about as often, all together, as those seen once did (Good and Turing). */
static void spread_over_unseen_rows(site_sums *sums) {
    const moment *rows = &sums->moments.outputs[0];
    double seen_once = 0, unseen = 0;
    for (int64_t row = 0; row < rows->size; row++) {
        seen_once += sums->lookups[row] == 1 ? rows->values[row] : 0;
        unseen += sums->lookups[row] == 0;
    }
    for (int64_t row = 0; row < rows->size; row++)
        if (sums->lookups[row] == 0)
            rows->values[row] = (float)(seen_once / unseen);
}

static double total_of(const site_sums *sums, int which) {
    double total = 0;
    for (int64_t matrix = 0; matrix < sums->site->matrices; matrix++)
        total += part_of(&sums->moments.tokens, matrix)[which];
    return total;
}

static double trace_of(const moment *sum, const float *values) {
    double trace = 0;
    for (int64_t i = 0; i < sum->size; i++)
        trace += values[sum->is_full ? i * (sum->size + 1) : i];
    return trace;
}

/* The share of a matrix's own sums in its mean. The rest is the layer's: all of it where the experts are sent vectors
 * of one space, and only its mean size where each has inputs of its own, as after its gated unit. */
static double own_share(const site_sums *sums, int64_t matrix) {
    double tokens = part_of(&sums->moments.tokens, matrix)[TOTAL_TOKENS], columns = (double)sums->moments.input.size;
    return sums->site->matrices == 1 ? 1
                                     : tokens / (tokens + (sums->site->shares_inputs ? DOUBT * columns : PRIOR_TOKENS));
}

static bool average_inputs(site_sums *sums, const row_kernels *kernels, const moment *sum, const double *weights) {
    int64_t matrices = sums->site->matrices, floats = moment_floats(sum);
    float *layer = matrices > 1 ? POOL_ARRAY(&sums->memory, float, floats) : NULL;
    double layer_weight = 0;
    for (int64_t matrix = 0; matrix < matrices; matrix++) {
        layer_weight += weights[matrix];
        if (layer)
            kernels->add(layer, layer, part_of(sum, matrix), floats);
    }
    double mean_size = layer ? trace_of(sum, layer) / (double)sum->size : 0;
    for (int64_t matrix = 0; matrix < matrices && layer_weight > 0; matrix++) {
        double share = own_share(sums, matrix), rest = (1 - share) / layer_weight;
        float *own = part_of(sum, matrix);
        kernels->scale(own, own, weights[matrix] > 0 ? (float)(share / weights[matrix]) : 0, 0, floats);
        if (layer && sums->site->shares_inputs)
            kernels->add_scaled(own, layer, (float)rest, floats);
        for (int64_t i = 0; layer && !sums->site->shares_inputs && i < sum->size; i++)
            own[sum->is_full ? i * (sum->size + 1) : i] += (float)(rest * mean_size);
    }
    return !sums->memory.failed;
}

/* Damping grows with the diagonal, of which the sinks' part needs none. */
static void choose_damping(site_sums *sums, int64_t tokens) {
    for (int64_t matrix = 0; matrix < sums->site->matrices; matrix++) {
        float *totals = part_of(&sums->moments.tokens, matrix);
        double behind = sums->site->shares_inputs ? (double)tokens : totals[TOTAL_TOKENS] + PRIOR_TOKENS;
        double body = totals[TOTAL_SINKS] > 0 ? 1 / (1 + totals[TOTAL_SINKS] / sums->weight_sums[matrix]) : 1;
        double damping = body * DOUBT * (double)sums->moments.input.size / behind;
        totals[TOTAL_DAMPING] = (float)fmin(fmax(damping, LEAST_DAMPING), MOST_DAMPING);
    }
}

static bool average_output(site_sums *sums, const row_kernels *kernels, int index, int64_t tokens) {
    const moment *sum = &sums->moments.outputs[index];
    int64_t matrices = sums->site->matrices;
    double total = total_of(sums, TOTAL_GRADIENTS + index), trace = trace_of(sum, sum->values);
    double scale = sum->is_full && trace > 0 ? total / trace : 1;
    double prior =
        matrices > 1 && total > 0 ? PRIOR_TOKENS * total / total_of(sums, TOTAL_TOKENS) / (double)sum->size : 0;
    kernels->scale(sum->values, sum->values, (float)(scale / (double)tokens), (float)(prior / (double)tokens),
                   moment_floats(sum) * matrices);
    return isfinite(total + trace + sums->weight_sums[0]);
}

bool site_sums_finish(site_sums *sums, int64_t tokens) {
    const row_kernels *kernels = KERNELS(row_kernels, sums->memory.context->cpu);
    const tap_site *site = sums->site;
    if (site->use == USE_LOOKUP)
        spread_over_unseen_rows(sums);
    for (int i = 0; i < site->weight_count; i++)
        if (!average_output(sums, kernels, i, tokens))
            return fail_as(sums->memory.context, ERROR_NOT_FINITE, "the gradients at tensor %s are not finite",
                           site->weights[i]->name);
    choose_damping(sums, tokens);
    return average_inputs(sums, kernels, &sums->moments.input, sums->weight_sums) &&
           average_inputs(sums, kernels, &sums->moments.noise, sums->weight_squares);
}
