/* One grid of rates, or two in the order A B B A, so that a steady drift in the machine's speed cancels. Only one model
 * is loaded at a time. */
#include "speed/rate_grid.h"

#include <string.h>

enum { COMPARISON_ROUNDS = 4 };

typedef struct {
    pool memory;
    const snug_bench_options *options;
    rate_grid sides[2];
    int side_count;
    rate_grid_shape shape;
    int64_t rounds;
    char *order;
    double *prefill_ratios, *decode_ratios; /* one for each round */
} model_bench;

static bool open_sides(model_bench *bench) {
    snug_context *context = bench->memory.context;
    const snug_bench_options *options = bench->options;
    snug_strings paths = options->targets;
    bench->side_count = paths.count == 2 || options->second || options->second_threads ? 2 : 1;
    bench->rounds = options->rounds ? options->rounds : bench->side_count == 2 ? COMPARISON_ROUNDS : 1;
    if (bench->rounds < bench->side_count)
        return fail(context, "an interval for the ratio needs --rounds 2 or more");
    int second_threads = options->second_threads ? (int)MIN(options->second_threads, INT32_MAX) : context->threads;
    return rate_grid_open(context, paths.items[0], &options->serving, context->threads, &bench->sides[0]) &&
           (bench->side_count == 1 ||
            rate_grid_open(context, paths.items[paths.count - 1], options->second ? options->second : &options->serving,
                           second_threads, &bench->sides[1]));
}

/* Sides with different micro-batches still read the same prompts at the same depths. */
static bool choose_shape(model_bench *bench) {
    int64_t step = 0, length = INT64_MAX;
    for (int i = 0; i < bench->side_count; i++) {
        const engine_serving *engine = &bench->sides[i].settings.engine;
        step = MAX(step, MIN(engine->micro_batch, engine->batch));
        length = MIN(length, engine->context_length);
    }
    step = MAX(MIN(step, length), 1);
    int64_t generate = bench->options->generate ? bench->options->generate : MAX(step / 4, 1);
    bench->shape = (rate_grid_shape){step, generate, (length - MAX(step, generate)) / step + 1};
    return generate <= length || fail(bench->memory.context, "--generate %lld does not fit a context of %lld tokens",
                                      (long long)generate, (long long)length);
}

static bool run_rounds(model_bench *bench) {
    int64_t turns = bench->rounds * bench->side_count;
    bench->order = POOL_ARRAY(&bench->memory, char, turns + 1);
    bench->prefill_ratios = POOL_ARRAY(&bench->memory, double, bench->rounds);
    bench->decode_ratios = POOL_ARRAY(&bench->memory, double, bench->rounds);
    if (bench->memory.failed)
        return false;
    rate_grid_row passes[2] = {0};
    for (int64_t turn = 0; turn < turns; turn++) {
        int side = bench->side_count == 2 && (turn + 1) / 2 % 2;
        bench->order[turn] = side ? 'B' : 'A';
        rate_grid_unload(&bench->sides[!side]);
        if (!rate_grid_pass(&bench->sides[side], bench->shape, turn, turns, &passes[side]))
            return false;
        if (bench->side_count == 2 && turn % 2) {
            bench->prefill_ratios[turn / 2] = passes[0].prefill_seconds / passes[1].prefill_seconds;
            bench->decode_ratios[turn / 2] = passes[0].decode_seconds / passes[1].decode_seconds;
        }
    }
    return true;
}

/* Files are hashed last: that would read them into the page cache, and flatter the load time. */
static bool add_sides(model_bench *bench, json_t *result) {
    snug_context *context = bench->memory.context;
    json_t *sides = json_array();
    bool ok = result_set(context, result, "sides", sides);
    digest whole = {0};
    for (int i = 0; ok && i < bench->side_count; i++) {
        rate_grid *side = &bench->sides[i];
        rate_grid_unload(side);
        if (i == 0 || strcmp(side->model.paths[0], bench->sides[0].model.paths[0]) != 0) {
            const digest *parts = model_hash_inputs(&bench->memory, &side->model, "model", result);
            ok = parts && result_hash_parts(context, parts, side->model.part_count, &whole);
        }
        ok = ok && result_append(context, sides, rate_grid_describe(side, bench->shape)) &&
             result_set(context, json_array_get(sides, i), "sha256", json_string(whole.hex));
    }
    return ok;
}

static json_t *differences(const json_t *result) {
    static const char *const OWN_KEYS[] = {"threads", "devices"};
    json_t *first = result_get(result, "sides.0"), *second = result_get(result, "sides.1"), *names = json_array();
    for (size_t i = 0; i < COUNT_OF(OWN_KEYS); i++)
        if (!json_equal(json_object_get(first, OWN_KEYS[i]), json_object_get(second, OWN_KEYS[i])))
            json_array_append_new(names, json_string(OWN_KEYS[i]));
    const char *key = NULL;
    json_t *value = NULL;
    json_object_foreach(json_object_get(first, "settings"), key, value) {
        if (!json_equal(value, json_object_get(json_object_get(second, "settings"), key)))
            json_array_append_new(names, json_string(key));
    }
    return names;
}

static bool add_ratio(const model_bench *bench, json_t *result) {
    snug_context *context = bench->memory.context;
    return result_set(context, result, "differences", differences(result)) &&
           result_set(context, result, "ratio",
                      json_pack("{s:s, s:o, s:o}", "order", bench->order, "prefill",
                                ratio_with_interval(bench->prefill_ratios, bench->rounds), "decode",
                                ratio_with_interval(bench->decode_ratios, bench->rounds)));
}

static void add_notes(const model_bench *bench, json_t *result) {
    bool seen[LOAD_FLOOR + 1] = {0}, uses_gpu = false;
    for (const rate_grid *side = bench->sides; side < bench->sides + bench->side_count; side++) {
        uses_gpu |= side->settings.engine.gpu_count > 0;
        for (int64_t i = 0; i < bench->shape.row_count; i++)
            seen[side->rows[i].load] = true;
    }
    if (seen[LOAD_FLOOR])
        bench_add_note(result, "Other programs kept the processor busy: a rate marked as a floor would be at least as "
                               "high on a quiet machine.");
    if (seen[LOAD_FLOOR] && bench->side_count == 2)
        bench_add_note(result, "That load may have moved the ratio either way.");
    if (uses_gpu)
        bench_add_note(result, "snug cannot tell whether other programs used the GPU.");
    else if (seen[LOAD_UNKNOWN])
        bench_add_note(result, "For some rows snug cannot tell whether other programs were busy: they were too short, "
                               "or the system does not say.");
}

bool bench_models(snug_context *context, const snug_bench_options *options, json_t *result) {
    model_bench bench = {.memory = {.context = context}, .options = options};
    bool ok = open_sides(&bench) && choose_shape(&bench) && run_rounds(&bench) &&
              result_set(context, result, "settings.rounds", json_integer(bench.rounds)) && add_sides(&bench, result) &&
              (bench.side_count == 1 || add_ratio(&bench, result));
    if (ok)
        add_notes(&bench, result);
    rate_grid_close(&bench.sides[0]);
    rate_grid_close(&bench.sides[1]);
    pool_free(&bench.memory);
    return ok;
}
