/* Time: counts of each kind of work, over the speed of one small product, which is timed now. bench/scaling.py sets the
 * estimate beside real runs, phase by phase. */
#include "fit/estimate.h"

#include "base/team.h"
#include "device/device.h"
#include "format/model_layout.h"
#include "format/tensor_use.h"

#include <math.h>

/* The shares of the probe's speed that these reach. */
static const double PRODUCT_SHARE = 0.62, GRAM_SHARE = 0.48, POLISHING_SHARE = 0.3, FACTORING_SHARE = 0.38;
static const double LIBLLAMA_SHARE = 0.035;
/* With all of a stage's other ops. An assumption: no real GPU has been timed. */
static const double DEVICE_SHARE = 0.3;
/* What other steps cost, in the probe's f32 operations. */
static const double SEARCHING_A_WEIGHT = 3000, PRICING_A_WEIGHT = 4000;
static const double DECODING_A_WEIGHT = 130;    /* from the file to floats */
static const double READING_A_WEIGHT = 20;      /* for a product with few tokens */
static const double SETTING_UP_AN_ENTRY = 1500; /* of an H: reading, ordering and testing its factor */
static const double PASSING_A_VALUE = 150; /* that enters or leaves a product, through norms, gates and attention */
static const double SCORING_A_LOGIT = 200;
static const double HASHING_A_BYTE = 130, STORING_A_BYTE = 250;

enum { TYPES_IN_A_SEARCH = 3 };
enum { PRICED_ROWS = 64, LEAST_PRICED_ROWS = 16, CHECKED_TOKENS = 1024, CONFIRMED_TOKENS = 130 };

/* The operations that a replay reaches in a second, where it runs. */
typedef struct {
    double products, sums;
    bool is_on_device;
} pace;

/* The probe's operations in a second, on all threads and ranks, each as quick as this one. */
typedef struct {
    double exact, approximate; /* on the CPU */
    pace of_figures, of_calibration;
} speeds;

/* Operations, unless they say otherwise. */
typedef struct {
    double forward, head, values;           /* for each token; the last are counted */
    double block_weights, experts_met;      /* counted; the second by a row */
    double sums_of_inputs, sums_of_outputs; /* for each token */
    double sums_on_reading;                 /* of the experts' H, from their samples */
    double factoring, pricing, rounding, polishing;
    double factoring_tables, pricing_tables; /* the parts that lean curvature leaves until after calibration */
} workload;

static pace pace_of(double on_cpu, double on_device, double ranks) {
    return on_device > 0 ? (pace){DEVICE_SHARE * on_device * ranks, DEVICE_SHARE * on_device * ranks, true}
                         : (pace){PRODUCT_SHARE * on_cpu, GRAM_SHARE * on_cpu, false};
}

static bool probe_speeds(snug_context *context, speeds *out) {
    product_speeds cpu, device;
    if (!cpu_speeds(context, &cpu) || !device_speeds(context, &device))
        return false;
    double ranks = team_size(context);
    *out = (speeds){cpu.exact * ranks, cpu.approximate * ranks, pace_of(cpu.exact * ranks, device.exact, ranks),
                    pace_of(cpu.approximate * ranks, device.approximate, ranks)};
    return true;
}

static double calibration_tokens(const curvature_provider *provider) {
    double tokens = 0;
    for (size_t i = 0; i < provider->row_count; i++)
        tokens += (double)provider->rows[i].length;
    return tokens;
}

static void count_weight(const fit_forecast *self, const curvature_group *group, int index, workload *work) {
    const model_file *model = self->choices->model;
    const model_tensor *tensor = group->weights[index];
    double columns = (double)tensor->shape[0], rows = (double)tensor->shape[1], matrices = (double)tensor->shape[2];
    double met = tensor_matrices_met(model, tensor), weights = matrices * rows * columns;
    double fed = group->site >= 0 ? columns : 0, fed_rows = group->has_full_output[index] ? rows : 0;
    bool is_table = model_tensor_role(tensor->name).layer < 0;
    if (is_table) {
        work->head = fmax(work->head, 2 * weights);
    } else {
        work->forward += 2 * met * rows * columns;
        work->values += met * (rows + (index == 0 ? columns : 0));
        work->block_weights += weights;
        work->experts_met += model_tensor_is_expert_stack(tensor) ? weights : 0;
    }
    work->sums_of_outputs += fed_rows * fed_rows;
    work->factoring += fed_rows * fed_rows * (fed_rows / 3 / FACTORING_SHARE + SETTING_UP_AN_ENTRY);
    const tensor_menu *menu = &self->choices->menus[tensor - model->tensors];
    double pieces = group->has_full_output[index] ? 1 : ceil(rows / (double)matrix_piece_rows(tensor));
    double sampled = matrices * pieces * fmin(rows, fmax(PRICED_ROWS / matrices, LEAST_PRICED_ROWS));
    double pricing = sampled * columns * menu->count * (PRICING_A_WEIGHT + fed) + 2 * weights * DECODING_A_WEIGHT;
    work->pricing += pricing;
    work->pricing_tables += is_table ? pricing : 0;
    work->rounding += weights * (SEARCHING_A_WEIGHT + (fed + fed_rows) / PRODUCT_SHARE);
    double polishes =
        fed > 0 && fed_rows == 0 ? rounding_usual_polishes(tensor->shape[0], self->inputs->effort->rounding) : 0;
    work->polishing +=
        polishes > 0 ? polishes * weights * 2 * columns + matrices * pieces * columns * columns * columns : 0;
}

static void count_group(const fit_forecast *self, const curvature_group *group, workload *work) {
    const model_tensor *first = group->weights[0];
    for (int i = 0; i < group->weight_count; i++)
        count_weight(self, group, i, work);
    if (group->site < 0)
        return;
    double columns = (double)first->shape[0], square = columns * columns,
           met = tensor_matrices_met(self->choices->model, first);
    const tap_site *site = replay_site(self->provider->run, group->site);
    if (provider_input_shape(self->provider, site).sample_count) {
        work->sums_on_reading += calibration_tokens(self->provider) * met * square;
        work->sums_of_inputs += site->shares_inputs ? square : 0;
    } else {
        work->sums_of_inputs += met * square;
    }
    double factoring = (double)first->shape[2] * square * (columns / 3 / FACTORING_SHARE + SETTING_UP_AN_ENTRY);
    work->factoring += factoring;
    work->factoring_tables += group->may_be_remade ? 0 : factoring;
}

/* One pass of the blocks over so many tokens, in either direction. */
static double pass_seconds(const workload *work, pace speed, double exact, double tokens, double rows, bool streams) {
    if (speed.is_on_device)
        return tokens * work->forward / speed.products + work->block_weights * DECODING_A_WEIGHT / exact;
    double reading = rows * work->experts_met * (streams ? DECODING_A_WEIGHT : READING_A_WEIGHT);
    double loading = (work->block_weights - (streams ? work->experts_met : 0)) * DECODING_A_WEIGHT;
    return tokens * work->forward / speed.products +
           (tokens * work->values * PASSING_A_VALUE + reading + loading) / exact;
}

static double head_seconds(const fit_forecast *self, const workload *work, pace speed, double exact, double tokens) {
    double logits = (double)model_vocabulary_rows(&self->inputs->model);
    return tokens * (work->head / speed.products + logits * SCORING_A_LOGIT / exact);
}

static double proof_seconds(const fit_forecast *self, const workload *work, speeds speed, double files) {
    const panel *rows = &self->inputs->held_out;
    bool streams = self->proof.streams_experts;
    double checked = self->provider->run ? CHECKED_TOKENS : 0, tokens = (double)rows->tokens, exact = speed.exact;
    double passes = pass_seconds(work, speed.of_figures, exact, tokens, (double)rows->count, streams) +
                    (checked > 0 ? pass_seconds(work, speed.of_figures, exact, checked, checked / 256, streams) : 0) +
                    pass_seconds(work, speed.of_figures, exact, AGREEMENT_TOKENS, 1, streams);
    double in_libllama = (files * CONFIRMED_TOKENS + (files + 1) * AGREEMENT_TOKENS) * (work->forward + work->head);
    return (files + 1) * passes + head_seconds(self, work, speed.of_figures, exact, 2 * files * (tokens + checked)) +
           in_libllama / (LIBLLAMA_SHARE * exact);
}

int estimate_roundings(const fit_inputs *inputs) {
    return inputs->options->dry_run             ? 0
           : inputs->target.kind == TARGET_RULE ? TYPES_IN_A_SEARCH
                                                : (int)inputs->target.file_count;
}

bool estimate_time(fit_forecast *self) {
    const fit_inputs *inputs = self->inputs;
    const curvature_provider *provider = self->provider;
    speeds speed;
    if (!probe_speeds(inputs->context, &speed))
        return false;
    workload work = {0};
    for (size_t i = 0; i < provider->curvature.group_count; i++)
        count_group(self, &provider->curvature.groups[i], &work);
    double *seconds = self->seconds, exact = speed.exact, gram_speed = speed.of_calibration.sums;
    double tokens = calibration_tokens(provider), files = estimate_roundings(inputs);
    double pass = pass_seconds(&work, speed.of_calibration, exact, tokens, (double)provider->row_count, false);
    double factoring = work.factoring / exact + work.sums_on_reading / (GRAM_SHARE * speed.approximate);
    bool is_lean = provider->curvature.is_lean;

    seconds[PHASE_PREPARING] = (double)inputs->model.bytes * HASHING_A_BYTE / exact;
    seconds[PHASE_PRICING] = factoring + work.pricing / exact;
    if (provider->run) {
        seconds[PHASE_PREPARING] += AGREEMENT_TOKENS * (work.forward + work.head) / (LIBLLAMA_SHARE * exact) +
                                    pass_seconds(&work, speed.of_figures, exact, AGREEMENT_TOKENS, 1, false);
        seconds[PHASE_CALIBRATING] = (2 + self->calibration.repeated) * pass +
                                     head_seconds(self, &work, speed.of_calibration, exact, tokens) +
                                     tokens * (work.sums_of_inputs + work.sums_of_outputs) / gram_speed;
    }
    self->measuring_seconds = seconds[PHASE_CALIBRATING];
    if (is_lean) {
        double left = (work.factoring_tables + work.pricing_tables) / exact;
        seconds[PHASE_CALIBRATING] += seconds[PHASE_PRICING] - left;
        seconds[PHASE_PRICING] = left;
    }
    if (files == 0)
        return true;
    double remaking = is_lean ? pass + tokens * work.sums_of_inputs / gram_speed : 0;
    double correcting =
        self->correction.operations > 0 ? 3 * pass + tokens * self->correction.operations / gram_speed + remaking : 0;
    double passes = inputs->target.kind == TARGET_RULE ? files : 1;
    seconds[PHASE_ROUNDING_AND_PROOF] =
        passes * (remaking + factoring) +
        files * (work.rounding / exact + work.polishing / (POLISHING_SHARE * speed.approximate) + correcting) +
        (double)self->outputs * 2 * STORING_A_BYTE / exact + proof_seconds(self, &work, speed, files);
    return true;
}
