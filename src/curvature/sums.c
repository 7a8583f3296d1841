/* The cost of a change D is Σ (gᵀ D x)² over the tokens, of which G = mean(g gᵀ) and H = Σ w x xᵀ / Σ w, with w = |g|²,
 * would be the nearest product. A few tokens hold most of w, though, and other text has others, so both are tempered:
 * H weighs a token by √w, and a full G by w^-¾, scaled back to the true trace.
 *
 * H is scaled too, so that the product has the trace Σ w |x|². Where a norm follows the matrix, small inputs get large
 * gradients, and the tempered mean would be up to a hundred times too high.
 *
 * A row's first token is the same sink of attention in all text. It keeps its full weight in H, which makes rounding
 * steer clear of it, and so it counts in neither factor's scale.
 *
 * A look-up has no input: its H is the covariance of its gradients, and its G says how much of them each row received.
 */
#include "curvature/sums.h"

#include "base/file.h"
#include "curvature/survey.h"
#include "device/device.h"
#include "kernel/rows.h"
#include "replay/card/resident.h"

#include <math.h>
#include <stdlib.h>

enum { NOISE_THINNING = 8, LOUDEST_INPUT = 4 };
static const double LEAST_DAMPING = 0.005, MOST_DAMPING = 10;

static bool is_bare(const input_sums *shape) {
    return shape->columns == 0;
}

static site_moments moments_for(const input_sums *input, int64_t model_width) {
    site_moments all = site_moments_shape(input->site, model_width);
    return is_bare(input) ? (site_moments){.tokens = all.tokens, .squares = all.squares} : all;
}

static uint64_t moments_bytes(const input_sums *input, int64_t model_width, int64_t (*floats)(const moment *)) {
    const tap_site *site = input->site;
    site_moments shape = moments_for(input, model_width);
    uint64_t bytes = 0;
    for (int i = 0; i < FIXED_MOMENTS + site->weight_count; i++)
        bytes += floats(site_moment(&shape, i)) * site->matrices * sizeof(float);
    return bytes;
}

uint64_t site_sums_bytes(const input_sums *shape, int64_t model_width) {
    return input_memory_bytes(shape) + moments_bytes(shape, model_width, moment_floats);
}

uint64_t site_file_bytes(const input_sums *shape, int64_t model_width) {
    return CURVATURE_HEADER_BYTES + shape->slots * sizeof(float) +
           moments_bytes(shape, model_width, moment_stored_floats);
}

bool site_sums_start(snug_context *context, input_sums shape, int64_t model_width, site_sums *out) {
    const tap_site *site = shape.site;
    *out = (site_sums){{.context = context}, site, shape, .moments = moments_for(&shape, model_width)};
    site_moments *all = &out->moments;
    for (int i = 0; i < FIXED_MOMENTS + site->weight_count; i++) {
        moment *sum = (moment *)site_moment(all, i);
        sum->values = POOL_ARRAY(&out->memory, float, moment_floats(sum) * site->matrices);
    }
    out->weight_sums = POOL_ARRAY(&out->memory, double, site->matrices);
    out->weight_squares = POOL_ARRAY(&out->memory, double, site->matrices);
    out->lookups = POOL_ARRAY(&out->memory, int32_t, site->use == USE_LOOKUP ? site->weights[0]->shape[1] : 0);
    return input_start(&out->memory, &out->input);
}

/* One tap on its way into the sums. */
typedef struct {
    site_sums *sums;
    const row_kernels *kernels;
    const tap *seen;
    float *totals;
    int64_t sinks;  /* 1 if the first token is a row's first */
    float *weights; /* each token's w */
    float *squares; /* each token's |x|² */
    float *factors; /* room for one more number of each token */
    float *lost;    /* room for one input */
} addition;

static void set_scale(const addition *job, int64_t index, float scale) {
    *input_scale(job->sums->memory.context, &job->sums->input, job->seen, index) = scale;
}

static bool add_lookup(const addition *job) {
    site_sums *sums = job->sums;
    const tap *seen = job->seen;
    int64_t width = sums->input.columns;
    for (int64_t t = 0; t < seen->count; t++) {
        const float *gradient = seen->gradients[0] + t * width;
        float weight = job->kernels->dot(gradient, gradient, width) / (float)width;
        sums->moments.outputs[0].values[seen->looked_up[t]] += weight;
        sums->lookups[seen->looked_up[t]]++;
        sums->weight_sums[0] += sqrtf(weight);
        set_scale(job, t, weight > 0 ? powf(weight, -0.25F) : 0);
    }
    return input_add(sums->memory.context, &sums->input, seen, seen->gradients[0]);
}

/* Also adds each token's |g|² to the weights. */
static bool add_output(const addition *job, int index) {
    snug_context *context = job->sums->memory.context;
    const tap *seen = job->seen;
    const moment *output = &job->sums->moments.outputs[index];
    float *sum = moment_part(output, seen->matrix);
    if (!seen->resident &&
        !survey_vectors(context, &(survey){seen->gradients[index], seen->count, output->size, job->factors,
                                           output->is_full ? NULL : sum, job->sinks, NULL}))
        return false;
    for (int64_t t = 0; t < seen->count; t++) {
        float square = seen->resident ? resident_square(seen, index, t) : job->factors[t], counts = t >= job->sinks;
        job->factors[t] = !output->is_full ? counts : square > 0 ? counts * powf(square, -0.375F) : 0;
        job->weights[t] += square;
        job->totals[TOTAL_GRADIENTS + index] += counts * square;
        if (seen->resident)
            resident_add(seen, index, t, output->is_full ? SUM_OF_PRODUCTS : SUM_OF_SQUARES, job->factors[t], sum);
    }
    return !output->is_full || seen->resident ||
           device_add_gram(context, seen->gradients[index], job->factors, seen->count, output->size, sum);
}

/* From a systematic sample of the tokens, drawn by their weights: only sums over many columns are ever used. */
static void add_noise(const addition *job) {
    static const int blocks[] = {32, 256};
    const tap *seen = job->seen;
    int64_t columns = job->sums->input.columns;
    float step = 0, *lost = job->lost;
    for (int64_t t = job->sinks; t < seen->count; t++)
        step += job->weights[t];
    step *= NOISE_THINNING / (float)MAX(seen->count, NOISE_THINNING);
    float due = step / 2;
    for (int64_t t = 0; t < seen->count; t++) {
        float weight = job->weights[t];
        if (weight < step && (due += weight) < step)
            continue;
        due -= weight < step ? step : 0;
        for (int i = 0; i < 2 && columns % blocks[i] == 0; i++) {
            float *sum = moment_part(&job->sums->moments.noise, seen->matrix) + i * columns;
            if (seen->resident) {
                resident_add(seen, OF_INPUTS, t, SUM_OF_LOSSES_IN_32 + i, fmaxf(weight, step), sum);
                continue;
            }
            const float *x = seen->inputs + t * columns;
            job->kernels->round_to_8_bits(lost, x, blocks[i], columns);
            job->kernels->add_scaled(lost, x, -1, columns);
            job->kernels->add_product(sum, lost, lost, fmaxf(weight, step), columns);
        }
    }
}

/* Their peaks and lengths, and each column's squares, which spare a release's importance matrix a pass of its own. */
static bool survey_inputs(const addition *job) {
    const tap *seen = job->seen;
    const site_moments *all = &job->sums->moments;
    float *totals = all->tokens.values;
    float *by_column = seen->site->use == USE_PRODUCT ? moment_part(&all->squares, seen->matrix) : NULL;
    activation_peaks peaks = {totals[PEAK_INPUT], totals[PEAK_BLOCK_SUM]};
    if (seen->resident)
        resident_raise_peaks(seen, &peaks);
    for (int64_t t = 0; !seen->inputs && t < seen->count; t++) {
        job->squares[t] = resident_square(seen, OF_INPUTS, t);
        resident_add(seen, OF_INPUTS, t, SUM_OF_SQUARES, 1, by_column);
    }
    if (seen->inputs && !survey_vectors(job->sums->memory.context,
                                        &(survey){seen->inputs, seen->count, seen->site->weights[0]->shape[0],
                                                  job->squares, by_column, 0, seen->resident ? NULL : &peaks}))
        return false;
    totals[PEAK_INPUT] = peaks.value;
    totals[PEAK_BLOCK_SUM] = peaks.block_sum;
    for (int i = 0; i < seen->site->weight_count; i++)
        totals[PEAK_OUTPUTS + i] = fmaxf(totals[PEAK_OUTPUTS + i], seen->output_peaks[i]);
    return true;
}

/* Σ √w |x|² over Σ w |x|², for this tap. An input counts as at most LOUDEST_INPUT times the mean length, since rounding
 * steers clear of a few giants. */
static double add_traces(const addition *job) {
    const tap *seen = job->seen;
    double mean = 0, tempered = 0, exact = 0;
    for (int64_t t = job->sinks; t < seen->count; t++)
        mean += sqrtf(job->squares[t]) / (double)(seen->count - job->sinks);
    for (int64_t t = job->sinks; t < seen->count; t++) {
        double square = fmin(job->squares[t], LOUDEST_INPUT * LOUDEST_INPUT * mean * mean);
        tempered += sqrtf(job->weights[t]) * square;
        exact += job->weights[t] * square;
    }
    job->totals[TOTAL_TEMPERED_TRACE] += (float)tempered;
    job->totals[TOTAL_EXACT_TRACE] += (float)exact;
    return exact > 0 ? tempered / exact : 0;
}

static bool add_inputs(const addition *job) {
    site_sums *sums = job->sums;
    const tap *seen = job->seen;
    int64_t count = seen->count;
    add_noise(job);
    double tempering = add_traces(job), tempered = 0, plain_sum = 0;
    for (int64_t t = job->sinks; t < count; t++) {
        float weight = sqrtf(job->weights[t]);
        set_scale(job, t, sqrtf(weight));
        tempered += weight;
        plain_sum += job->weights[t];
    }
    sums->weight_sums[seen->matrix] += tempered;
    sums->weight_squares[seen->matrix] += plain_sum;
    if (job->sinks) {
        float weight = fmaxf(sqrtf(job->weights[0]), (float)(job->weights[0] * tempering));
        set_scale(job, 0, sqrtf(weight));
        job->totals[TOTAL_SINKS] += weight;
    }
    return input_add(sums->memory.context, &sums->input, seen, seen->inputs);
}

static bool add_tap(const addition *job, const seed_room *head) {
    const tap *seen = job->seen;
    const moment *outputs = job->sums->moments.outputs;
    job->totals[TOTAL_TOKENS] += (float)seen->count;
    if (seen->site->use == USE_LOOKUP)
        return add_lookup(job);
    if (!survey_inputs(job))
        return false;
    if (seen->site->use == USE_HEAD) {
        job->kernels->add_scaled(outputs[0].values, head->row_weights, 1, outputs[0].size);
        for (int64_t t = 0; t < seen->count; t++)
            job->weights[t] = head->token_weights[t];
        return add_inputs(job);
    }
    if (is_bare(&job->sums->input))
        return true;
    for (int i = 0; i < seen->site->weight_count; i++)
        if (outputs[i].size && !add_output(job, i))
            return false;
    return add_inputs(job);
}

bool site_sums_add(site_sums *sums, const tap *seen, const seed_room *head) {
    int64_t count = seen->count;
    float *room = calloc(3 * count + seen->site->weights[0]->shape[0], sizeof *room);
    if (!room)
        return fail_out_of_memory(sums->memory.context);
    addition job = {sums,
                    KERNELS(row_kernels, sums->memory.context->cpu),
                    seen,
                    moment_part(&sums->moments.tokens, seen->matrix),
                    seen->site->use == USE_PRODUCT && seen->site->matrices == 1 && count > 1,
                    room,
                    room + count,
                    room + 2 * count,
                    room + 3 * count};
    bool ok = add_tap(&job, head);
    free(room);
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

/* Damping grows with the diagonal, of which the sinks' part needs none. */
static void choose_damping(site_sums *sums, int64_t tokens) {
    for (int64_t matrix = 0; matrix < sums->site->matrices; matrix++) {
        float *totals = moment_part(&sums->moments.tokens, matrix);
        double behind = sums->site->shares_inputs ? (double)tokens : totals[TOTAL_TOKENS] + PRIOR_TOKENS;
        double body = totals[TOTAL_SINKS] > 0 ? 1 / (1 + totals[TOTAL_SINKS] / sums->weight_sums[matrix]) : 1;
        double damping = body * DOUBT * (double)sums->input.columns / behind;
        totals[TOTAL_DAMPING] = (float)fmin(fmax(damping, LEAST_DAMPING), MOST_DAMPING);
    }
}

static bool average_output(site_sums *sums, const row_kernels *kernels, int index, int64_t tokens) {
    const moment *sum = &sums->moments.outputs[index];
    int64_t matrices = sums->site->matrices;
    const float *totals = sums->moments.tokens.values;
    double total = total_of(totals, matrices, TOTAL_GRADIENTS + index), trace = moment_trace(sum, sum->values);
    double scale = sum->is_full && trace > 0 ? total / trace : 1;
    double prior = matrices > 1 && total > 0
                       ? PRIOR_TOKENS * total / total_of(totals, matrices, TOTAL_TOKENS) / (double)sum->size
                       : 0;
    kernels->scale(sum->values, sum->values, (float)(scale / (double)tokens), (float)(prior / (double)tokens),
                   moment_floats(sum) * matrices);
    return isfinite(total + trace + sums->weight_sums[0]);
}

/* How many times too large H would be as a plain mean. One figure serves all experts, since some see few tokens. */
static double excess_of_mean(const site_sums *sums) {
    const float *totals = sums->moments.tokens.values;
    int64_t matrices = sums->site->matrices;
    double tempered = 0, exact = total_of(totals, matrices, TOTAL_EXACT_TRACE);
    for (int64_t matrix = 0; matrix < matrices; matrix++)
        if (sums->weight_sums[matrix] > 0)
            tempered += totals[matrix * TOTAL_COUNT + TOTAL_TEMPERED_TRACE] * sums->weight_squares[matrix] /
                        sums->weight_sums[matrix];
    return tempered > 0 && exact > 0 && isfinite(tempered + exact) ? tempered / exact : 1;
}

static bool finish(site_sums *sums, int64_t tokens) {
    const row_kernels *kernels = KERNELS(row_kernels, sums->memory.context->cpu);
    const tap_site *site = sums->site;
    if (site->use == USE_LOOKUP)
        spread_over_unseen_rows(sums);
    for (int i = 0; i < site->weight_count; i++)
        if (!average_output(sums, kernels, i, tokens))
            return fail_as(sums->memory.context, ERROR_NOT_FINITE, "the gradients at tensor %s are not finite",
                           site->weights[i]->name);
    choose_damping(sums, tokens);
    double excess = excess_of_mean(sums);
    for (int64_t matrix = 0; matrix < site->matrices; matrix++) {
        moment_part(&sums->moments.tokens, matrix)[TOTAL_WEIGHT] = (float)(excess * sums->weight_sums[matrix]);
        moment_part(&sums->moments.tokens, matrix)[TOTAL_SQUARES] = (float)sums->weight_squares[matrix];
    }
    return average_over_inputs(&sums->memory, site, &sums->moments.noise, sums->moments.tokens.values, TOTAL_SQUARES);
}

static bool write_own_file(site_sums *sums, const char *path) {
    enum { FIXED_ARRAYS = 4 };
    const site_moments *all = &sums->moments;
    int64_t matrices = sums->site->matrices;
    stored_array arrays[FIXED_ARRAYS + SITE_MAX_WEIGHTS] = {
        moment_pack("noise", &all->noise, matrices),
        {"tokens", GGML_TYPE_F32, matrices * TOTAL_COUNT, 1, all->tokens.values},
        {"squares", GGML_TYPE_F32, matrices * all->squares.size, 1, all->squares.values},
        {"scales", GGML_TYPE_F32, sums->input.slots, 1, sums->input.scales}};
    for (int i = 0; i < sums->site->weight_count; i++)
        arrays[FIXED_ARRAYS + i] = moment_pack(pool_format(&sums->memory, "output.%d", i), &all->outputs[i], matrices);
    return !sums->memory.failed && curvature_file_write(sums->memory.context, path, arrays, COUNT_OF(arrays));
}

/* The site's own file goes last, since it marks the site as measured. */
bool site_sums_store(site_sums *sums, int64_t tokens, const char *folder) {
    const char *own = curvature_file_path(&sums->memory, folder, sums->site->index);
    const char *input = curvature_input_path(&sums->memory, folder, sums->site->index);
    if (is_bare(&sums->input))
        return own && (file_exists(own) || write_own_file(sums, own));
    return own && input && finish(sums, tokens) &&
           (file_exists(input) || input_store(&sums->memory, &sums->input, sums->moments.tokens.values, input)) &&
           (file_exists(own) || write_own_file(sums, own));
}
