/* G = mean(g gᵀ), and H = Σ w x xᵀ / Σ w with w = |g|² for each token. A look-up has no input: its H is the covariance
 * of its gradients, and its G says how much of them each row received. */
#include "quantize/curvature_sums.h"

#include "kernel/dense.h"
#include "kernel/rows.h"

#include <math.h>
#include <stdlib.h>

/* Every expert counts as having seen this many tokens of the layer's average, so that none is free to ruin. */
enum { PRIOR_TOKENS = 16 };
enum { NOISE_THINNING = 8 };

bool site_sums_start(snug_context *context, const tap_site *site, int64_t model_width, site_sums *out) {
    *out = (site_sums){.memory = {.context = context}, .site = site, .moments = site_moments_shape(site, model_width)};
    site_moments *all = &out->moments;
    moment *fixed[] = {&all->input, &all->noise, &all->tokens};
    for (int i = 0; i < 3 + site->weight_count; i++) {
        moment *sum = i < 3 ? fixed[i] : &all->outputs[i - 3];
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

static bool add_lookup(site_sums *sums, const row_kernels *kernels, const tap *seen) {
    int64_t width = sums->moments.input.size;
    for (int64_t t = 0; t < seen->count; t++) {
        const float *gradient = seen->gradients[0] + t * width;
        float weight = kernels->dot(gradient, gradient, width) / (float)width;
        sums->moments.outputs[0].values[seen->looked_up[t]] += weight;
        sums->lookups[seen->looked_up[t]]++;
        sums->weight_sums[0] += weight;
    }
    return dense_add_gram(sums->memory.context, seen->gradients[0], seen->count, width, sums->moments.input.values,
                          true);
}

/* Also adds each token's |g|² to `weights`. */
static bool add_outputs(site_sums *sums, const row_kernels *kernels, const tap *seen, float *weights) {
    for (int i = 0; i < seen->site->weight_count; i++) {
        const moment *output = &sums->moments.outputs[i];
        float *sum = part_of(output, seen->matrix);
        for (int64_t t = 0; output->size && t < seen->count; t++) {
            const float *gradient = seen->gradients[i] + t * output->size;
            weights[t] += kernels->dot(gradient, gradient, output->size);
            if (!output->is_full)
                kernels->add_product(sum, gradient, gradient, 1, output->size);
        }
        if (output->is_full &&
            !dense_add_gram(sums->memory.context, seen->gradients[i], seen->count, output->size, sum, true))
            return false;
    }
    return true;
}

/* From a systematic sample of the tokens, drawn by their weights: only sums over many columns are ever used. */
static void add_noise(site_sums *sums, const row_kernels *kernels, const tap *seen, const float *weights, float *lost) {
    static const int blocks[] = {32, 256};
    int64_t columns = sums->moments.input.size;
    float step = 0;
    for (int64_t t = 0; t < seen->count; t++)
        step += weights[t] * NOISE_THINNING / (float)MAX(seen->count, NOISE_THINNING);
    float due = step / 2;
    for (int64_t t = 0; t < seen->count; t++) {
        if (weights[t] < step && (due += weights[t]) < step)
            continue;
        due -= weights[t] < step ? step : 0;
        const float *x = seen->inputs + t * columns;
        for (int i = 0; i < 2 && columns % blocks[i] == 0; i++) {
            kernels->round_to_8_bits(lost, x, blocks[i], columns);
            kernels->add_scaled(lost, x, -1, columns);
            kernels->add_product(part_of(&sums->moments.noise, seen->matrix) + i * columns, lost, lost,
                                 fmaxf(weights[t], step), columns);
        }
    }
}

static bool add_inputs(site_sums *sums, const row_kernels *kernels, const tap *seen, const float *weights,
                       float *scaled) {
    int64_t columns = sums->moments.input.size;
    add_noise(sums, kernels, seen, weights, scaled);
    for (int64_t t = 0; t < seen->count; t++) {
        kernels->scale(scaled + t * columns, seen->inputs + t * columns, sqrtf(weights[t]), 0, columns);
        sums->weight_sums[seen->matrix] += weights[t];
        sums->weight_squares[seen->matrix] += (double)weights[t] * weights[t];
    }
    return dense_add_gram(sums->memory.context, scaled, seen->count, columns,
                          part_of(&sums->moments.input, seen->matrix), true);
}

bool site_sums_add(site_sums *sums, const tap *seen, const seed_room *head) {
    const row_kernels *kernels = KERNELS(row_kernels, sums->memory.context->cpu);
    sums->moments.tokens.values[seen->matrix] += (float)seen->count;
    if (seen->site->use == USE_LOOKUP)
        return add_lookup(sums, kernels, seen);
    /* Not from a pool, which would zero it at every tap. */
    float *scaled = malloc(seen->count * sums->moments.input.size * sizeof *scaled);
    float *weights = calloc(seen->count, sizeof *weights);
    bool ok = (scaled && weights) || fail(sums->memory.context, "out of memory");
    if (ok && seen->site->use == USE_HEAD) {
        kernels->add_scaled(sums->moments.outputs[0].values, head->row_weights, 1, sums->moments.outputs[0].size);
        ok = add_inputs(sums, kernels, seen, head->token_weights, scaled);
    } else {
        ok = ok && add_outputs(sums, kernels, seen, weights) && add_inputs(sums, kernels, seen, weights, scaled);
    }
    free(scaled);
    free(weights);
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

static float *pooled(site_sums *sums, const row_kernels *kernels, const moment *sum) {
    float *total = POOL_ARRAY(&sums->memory, float, moment_floats(sum));
    for (int64_t matrix = 0; total && matrix < sums->site->matrices; matrix++)
        kernels->add(total, total, part_of(sum, matrix), moment_floats(sum));
    return total;
}

/* An expert's own H counts for n / (n + columns), with n its effective number of tokens; the rest is the layer's.
 * Where each expert has inputs of its own, as after its gated unit, only their mean size can be pooled. */
static bool average_inputs(site_sums *sums, const row_kernels *kernels, const moment *sum, bool shares_inputs) {
    int64_t matrices = sums->site->matrices, floats = moment_floats(sum), stride = sum->is_full ? sum->size + 1 : 1;
    float *layer = matrices > 1 ? pooled(sums, kernels, sum) : NULL;
    double layer_weight = 0, trace = 0;
    for (int64_t matrix = 0; matrix < matrices; matrix++)
        layer_weight += sums->weight_sums[matrix];
    for (int64_t i = 0; layer && i < floats; i += stride)
        trace += layer[i];
    for (int64_t matrix = 0; matrix < matrices && layer_weight > 0; matrix++) {
        double weight = sums->weight_sums[matrix];
        double count = weight > 0 ? weight * weight / sums->weight_squares[matrix] : 0;
        double share = layer ? count / (count + (double)sums->moments.input.size / (shares_inputs ? 1 : 8)) : 1;
        float *own = part_of(sum, matrix);
        kernels->scale(own, own, weight > 0 ? (float)(share / weight) : 0, 0, floats);
        if (layer && shares_inputs)
            kernels->add_scaled(own, layer, (float)((1 - share) / layer_weight), floats);
        for (int64_t i = 0; layer && !shares_inputs && i < floats; i += stride)
            own[i] += (float)((1 - share) * trace / (double)sum->size / layer_weight);
    }
    return !sums->memory.failed;
}

static bool average_outputs(site_sums *sums, const row_kernels *kernels, const moment *sum, int64_t tokens) {
    double routed = 0, total = 0;
    for (int64_t matrix = 0; matrix < sums->site->matrices; matrix++)
        routed += sums->moments.tokens.values[matrix];
    int64_t floats = moment_floats(sum) * sums->site->matrices;
    for (int64_t i = 0; !sum->is_full && i < floats; i++)
        total += sum->values[i];
    double prior = sums->site->matrices > 1 && sum->size ? PRIOR_TOKENS * total / routed / (double)sum->size : 0;
    kernels->scale(sum->values, sum->values, 1 / (float)tokens, (float)(prior / (double)tokens), floats);
    return isfinite(total) && isfinite(sums->weight_sums[0]);
}

bool site_sums_finish(site_sums *sums, int64_t tokens) {
    const row_kernels *kernels = KERNELS(row_kernels, sums->memory.context->cpu);
    const tap_site *site = sums->site;
    if (site->use == USE_LOOKUP)
        spread_over_unseen_rows(sums);
    for (int i = 0; i < site->weight_count; i++)
        if (!average_outputs(sums, kernels, &sums->moments.outputs[i], tokens))
            return fail(sums->memory.context, "the gradients at tensor %s are not finite", site->weights[i]->name);
    return average_inputs(sums, kernels, &sums->moments.input, site->shares_inputs) &&
           average_inputs(sums, kernels, &sums->moments.noise, site->shares_inputs);
}
