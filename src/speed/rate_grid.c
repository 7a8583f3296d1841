#include "speed/rate_grid.h"

#include "base/size.h"
#include "engine/ik/tools.h"
#include "ledger/ledger.h"
#include "os/host.h"
#include "source/source.h"
#include "speed/other_load.h"

#include <string.h>

enum { DEFAULT_CONTEXT = 4096, WARMING_TOKENS = 64, MAX_THREADS = 1024 };

static bool check_flags(snug_context *context, const snug_serving *given, int threads) {
    if (given->ram || serving_vram_count(given) || given->margin)
        return fail(context, "bench measures this machine; --ram, --vram and --margin are for ledger and fit");
    if ((given->parallel.given && given->parallel.value != 1) || given->draft || serving_drafts_with_mtp(given) ||
        given->projector || given->cache_ram.given || given->checkpoints.given)
        return fail(context, "slots, saved states, a draft and a projector are the server's: start llama-server with "
                             "them, and give bench its address");
    return settings_within(context, "-t", threads, 1, MAX_THREADS);
}

/* Mapped weights may exceed RAM: they are then read from disk, and that is the speed to report. */
static bool check_memory(const rate_grid *grid, const ledger *book) {
    uint64_t needed = 0, available = host_free_memory();
    const buffer_list *buffers = &book->sizes.buffers;
    for (const engine_buffer *buffer = buffers->items; buffer < buffers->items + buffers->count; buffer++)
        if (buffer_device(buffer, &grid->settings.engine) == DEVICE_CPU && !strstr(buffer->name, "Mapped"))
            needed += buffer->bytes;
    return needed <= available ||
           fail(grid->memory.context, "%s needs %s of RAM with these flags, and this machine has %s free",
                grid->model.paths[0], size_describe(needed).text, size_describe(available).text);
}

static bool resolve(rate_grid *grid, const ledger_subject *subject, snug_serving given) {
    int64_t trained = subject->model.training_context;
    given.parallel = (snug_optional){true, 1};
    if (!given.context_length.given)
        given.context_length = (snug_optional){true, MIN(trained, MAX(DEFAULT_CONTEXT, given.micro_batch))};
    ledger book = {0};
    bool ok = settings_resolve(&grid->memory, &given, trained, subject->model.layers, &grid->settings) &&
              ledger_compute(subject, &grid->settings, &book) && check_memory(grid, &book);
    ledger_free(&book);
    return ok;
}

bool rate_grid_open(snug_context *context, const char *path, const snug_serving *given, int threads, rate_grid *grid) {
    *grid = (rate_grid){.memory = {.context = context}, .threads = threads};
    ledger_subject subject = {0};
    bool ok = check_flags(context, given, threads) && source_open(context, path, MODEL_WITH_DATA, &grid->model) &&
              ik_refuse(context, &grid->model, "time it; start that llama-server, and give its URL") &&
              ledger_subject_open(context, &grid->model, NULL, given, &subject) && resolve(grid, &subject, *given);
    ledger_subject_close(&subject);
    return ok;
}

void rate_grid_unload(rate_grid *grid) {
    engine_timer_close(grid->timer);
    grid->timer = NULL;
}

void rate_grid_close(rate_grid *grid) {
    rate_grid_unload(grid);
    model_close(&grid->model);
    pool_free(&grid->memory);
}

/* The first call pages weights in and compiles kernels, for prompts and for single tokens. */
static bool load(rate_grid *grid, rate_grid_shape shape) {
    double started = host_seconds(), decode = 0, prefill = 0;
    grid->timer = engine_timer_open(grid->memory.context, grid->model.paths[0], &grid->settings.engine, grid->threads);
    double loaded = host_seconds();
    int64_t tokens = grid->settings.engine.gpu_count ? shape.prompt_tokens : MIN(shape.prompt_tokens, WARMING_TOKENS);
    if (!grid->timer || !engine_time_generation(grid->timer, 1, &decode) ||
        !engine_time_prompt(grid->timer, tokens, &prefill))
        return false;
    if (!grid->passes) {
        grid->load_seconds = loaded - started;
        grid->first_call_seconds = decode + prefill;
    }
    return true;
}

static void add_to(rate_grid_row *sum, rate_grid_row row) {
    sum->prefill_seconds += row.prefill_seconds;
    sum->decode_seconds += row.decode_seconds;
    sum->load = MAX(sum->load, row.load);
}

static bool time_row(rate_grid *grid, rate_grid_shape shape, rate_grid_row *row) {
    processor_clocks start = processor_clocks_now();
    if (!engine_time_generation(grid->timer, shape.generated_tokens, &row->decode_seconds) ||
        !engine_time_prompt(grid->timer, shape.prompt_tokens, &row->prefill_seconds))
        return false;
    row->load = other_load_between(start, processor_clocks_now(), grid->threads);
    if (grid->settings.engine.gpu_count)
        row->load = MAX(row->load, LOAD_UNKNOWN);
    return true;
}

bool rate_grid_pass(rate_grid *grid, rate_grid_shape shape, int64_t turn, int64_t turns, rate_grid_row *pass) {
    *pass = (rate_grid_row){0};
    if (!grid->rows)
        grid->rows = POOL_ARRAY(&grid->memory, rate_grid_row, shape.row_count);
    if (!grid->rows || (!grid->timer && !load(grid, shape)))
        return false;
    engine_timer_rewind(grid->timer);
    for (int64_t i = 0; i < shape.row_count; i++) {
        rate_grid_row row = {0};
        double done = (double)(turn * shape.row_count + i) / (double)(turns * shape.row_count);
        if (!context_progress(grid->memory.context, "timing", done) || !time_row(grid, shape, &row))
            return false;
        add_to(&grid->rows[i], row);
        add_to(pass, row);
    }
    grid->passes++;
    return true;
}

/* Takes `into`. `sum` covers `count` prompts, and as many runs of decoding. */
static json_t *with_rates(json_t *into, rate_grid_shape shape, rate_grid_row sum, int64_t count) {
    json_t *rates = json_pack("{s:o, s:o, s:s}", "prefill_rate",
                              result_real((double)(shape.prompt_tokens * count) / sum.prefill_seconds), "decode_rate",
                              result_real((double)(shape.generated_tokens * count) / sum.decode_seconds), "load",
                              load_name(sum.load));
    return result_finish(into, json_object_update_new(into, rates) == 0);
}

json_t *rate_grid_describe(rate_grid *grid, rate_grid_shape shape) {
    json_t *rows = json_array();
    rate_grid_row total = {0};
    for (int64_t i = 0; i < shape.row_count; i++) {
        rate_grid_row row = grid->rows[i];
        json_t *entry = json_pack(
            "{s:I, s:I, s:I, s:f, s:f}", "depth", (json_int_t)i * shape.prompt_tokens, "prompt_tokens",
            (json_int_t)shape.prompt_tokens, "generated_tokens", (json_int_t)shape.generated_tokens, "prefill_seconds",
            row.prefill_seconds / (double)grid->passes, "decode_seconds", row.decode_seconds / (double)grid->passes);
        if (json_array_append_new(rows, with_rates(entry, shape, row, grid->passes)) != 0)
            return result_finish(rows, false);
        add_to(&total, row);
    }
    json_t *entry =
        json_pack("{s:o, s:i, s:o, s:o, s:f, s:f, s:o}", "path", result_text(grid->model.paths[0]), "threads",
                  grid->threads, "devices", result_text(settings_device_names(&grid->memory, &grid->settings)),
                  "settings", settings_json(&grid->settings.engine), "load_seconds", grid->load_seconds,
                  "first_call_seconds", grid->first_call_seconds, "rows", rows);
    return with_rates(entry, shape, total, grid->passes * shape.row_count);
}
