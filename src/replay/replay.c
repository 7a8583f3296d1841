/* An open model with a graph for each padded row length, and the sorting of a job's rows among those graphs. */
#include "replay/replay.h"

#include "base/size.h"
#include "format/model_layout.h"
#include "os/host.h"
#include "replay/traversal.h"

#include <inttypes.h>
#include <stdlib.h>

/* Of the memory, what a capture may take beside the weights, and what a trail may hold. */
enum { CAPTURE_PART = 16, TRAIL_PART = 4 };

typedef struct known_graph {
    graph built;
    struct known_graph *next;
} known_graph;

struct replay {
    pool memory;
    const model_file *model;
    replay_settings settings;
    weight_cache weights;
    known_graph *graphs;
    const graph *first; /* answers the questions that do not depend on the length */
    const float *head_bias;
};

struct replay_trail {
    spill store;
    bool is_full;
};

static uint64_t bytes_in_graphs(const replay *run) {
    uint64_t bytes = 0;
    for (const known_graph *known = run->graphs; known; known = known->next)
        bytes += graph_constant_bytes(&known->built);
    return bytes;
}

static void forget_later_graphs(replay *run) {
    for (; run->graphs && &run->graphs->built != run->first; run->graphs = run->graphs->next)
        pool_free(&run->graphs->built.memory);
}

/* A row too short to fill a compressed key has a graph without the compressor, so it runs in a longer one. */
static int64_t graph_length(const replay *run, int64_t row_length) {
    return graph_padded_length(MAX(row_length, model_longest_compression(run->model)));
}

/* It lasts until the next call. */
static const graph *graph_for(replay *run, int64_t length) {
    for (const known_graph *known = run->graphs; known; known = known->next)
        if (known->built.row_length == length)
            return &known->built;
    if (bytes_in_graphs(run) > idle_graph_bytes(run->settings.memory))
        forget_later_graphs(run);
    if (run->first && graph_capture_bytes(run->first, length) > run->settings.memory / CAPTURE_PART) {
        weights_free(&run->weights);
        host_trim_memory();
    }
    known_graph *fresh = POOL_ARRAY(&run->memory, known_graph, 1);
    if (!fresh)
        return NULL;
    if (!graph_build(run->memory.context, run->model, length, &fresh->built)) {
        pool_free(&fresh->built.memory);
        return NULL;
    }
    fresh->next = run->graphs;
    run->graphs = fresh;
    return &fresh->built;
}

bool replay_load_head_bias(replay *run) {
    const model_tensor *bias = run->first->head_bias;
    float *values = bias ? POOL_ARRAY(&run->memory, float, bias->shape[0]) : NULL;
    run->head_bias = values;
    return !bias || (values && model_read_rows(run->memory.context, bias, 0, 1, values));
}

replay *replay_sketch(snug_context *context, const model_file *model, const replay_settings *settings) {
    if (!device_start(context))
        return NULL;
    replay *run = calloc(1, sizeof *run);
    if (!run)
        return fail_null_out_of_memory(context);
    *run = (replay){.memory = {.context = context}, .model = model, .settings = *settings};
    run->settings.memory = settings->memory ? settings->memory : context->memory;
    run->first =
        weights_start(&run->memory, model, &run->weights) ? graph_for(run, graph_length(run, AGREEMENT_TOKENS)) : NULL;
    if (run->first)
        return run;
    replay_close(run);
    return NULL;
}

activation_mode replay_swap_activations(replay *run, activation_mode wanted) {
    activation_mode before = run->settings.activations;
    run->settings.activations = wanted;
    return before;
}

void replay_close(replay *run) {
    if (!run)
        return;
    for (known_graph *known = run->graphs; known; known = known->next)
        pool_free(&known->built.memory);
    weights_free(&run->weights);
    device_empty(run->memory.context);
    pool_free(&run->memory);
    free(run);
}

model_head replay_head(const replay *run) {
    const graph *built = run->first;
    const weight_slot *slot = weights_slot(&run->weights, built->head_weight);
    return (model_head){*slot->source,
                        run->head_bias,
                        built->head_scale,
                        built->head_softcap,
                        .activations = run->settings.activations,
                        .device_key = slot->key,
                        .runtime = run->model->runtime};
}

int replay_tensor_uses(const replay *run, const model_tensor *tensor) {
    return run->first->uses[tensor - run->model->tensors];
}

void replay_substitute(replay *run, const model_tensor *tensor, const model_tensor *replacement) {
    weights_substitute(&run->weights, tensor, replacement);
}

void replay_substitute_mapped(replay *run, const model_tensor *tensor, const model_tensor *replacement) {
    weights_substitute(&run->weights, tensor, replacement);
    weights_slot(&run->weights, tensor)->is_borrowed = false;
}

int replay_site_count(const replay *run) {
    return run->first->site_count;
}

const tap_site *replay_site(const replay *run, int index) {
    return &run->first->sites[index].site;
}

static bool keeps_its_sites(const replay *run, const graph *built) {
    return built->site_count == run->first->site_count ||
           fail(run->memory.context, "this model's graph changes with the row length, which snug cannot follow");
}

int64_t *replay_row_slots(pool *memory, replay *run, int64_t longest) {
    const graph *built = graph_for(run, graph_length(run, MAX(longest, 1)));
    int64_t *slots = built && keeps_its_sites(run, built) ? POOL_ARRAY(memory, int64_t, built->site_count) : NULL;
    for (int i = 0; slots && i < built->site_count; i++)
        slots[i] = ggml_nrows(&built->nodes[built->sites[i].nodes[0]].is.tensor);
    return slots;
}

snug_strings replay_ops_without_rules(const replay *run) {
    return run->first->ops_without_rules;
}

void replay_unload(replay *run) {
    forget_later_graphs(run);
    weights_free(&run->weights);
    device_empty(run->memory.context);
    for (size_t i = 0; i < run->model->part_count; i++)
        file_release_pages(run->model->parts[i].bytes, run->model->parts[i].size);
}

replay_trail *replay_trail_new(snug_context *context) {
    replay_trail *trail = calloc(1, sizeof *trail);
    return trail ? trail : fail_null_out_of_memory(context);
}

void replay_trail_free(replay_trail *trail) {
    if (trail)
        spill_close(&trail->store);
    free(trail);
}

/* lengths[i] is that of the graph that row i runs in. */
static bool choose_lengths(const replay *run, const replay_job *job, int64_t *lengths) {
    snug_context *context = run->memory.context;
    int64_t longest = longest_of_rows(job->rows, job->count);
    for (size_t i = 0; i < job->count; i++)
        if (job->rows[i].length < 1 || job->rows[i].length > MAX_ROW_LENGTH)
            return fail(context, "row %zu has %" PRId64 " tokens; a row has 1 to %d", i, job->rows[i].length,
                        MAX_ROW_LENGTH);
    for (size_t i = 0; i < job->count; i++)
        lengths[i] = graph_length(run, job->watch ? longest : job->rows[i].length);
    return true;
}

/* Lists the rows that have the length of row `first`, and strikes them out. */
static size_t take_rows_like(size_t first, int64_t *lengths, size_t count, size_t *members) {
    size_t taken = 0;
    int64_t length = lengths[first];
    for (size_t i = first; i < count; i++) {
        if (lengths[i] == length) {
            members[taken++] = i;
            lengths[i] = 0;
        }
    }
    return taken;
}

static bool prepare_trail(replay *run, const replay_job *job, int64_t *lengths, size_t *members) {
    uint64_t bytes = 0;
    for (size_t first = 0; first < job->count; first++) {
        if (!lengths[first])
            continue;
        const graph *built = graph_for(run, lengths[first]);
        if (!built)
            return false;
        bytes += take_rows_like(first, lengths, job->count, members) * traversal_trail_bytes(built, built->block_count);
    }
    if (job->watch || (job->trail->is_full && job->trail->store.size != bytes))
        return fail(run->memory.context, "a trail serves the rows that made it, and no observer");
    if (job->trail->is_full)
        return true;
    spill_close(&job->trail->store);
    return spill_open(run->memory.context, bytes, run->settings.memory / TRAIL_PART, run->settings.work_folder,
                      &job->trail->store);
}

/* A traversal gets what the graphs and a trail leave of the memory. */
static replay_settings settings_for(const replay *run, const replay_job *job) {
    replay_settings settings = run->settings;
    uint64_t held = bytes_in_graphs(run) + (job->trail && job->trail->store.bytes ? job->trail->store.size : 0);
    settings.memory -= MIN(held, settings.memory);
    return settings;
}

static bool traverse_each_graph(replay *run, const replay_job *job, int64_t *lengths, size_t *members) {
    traversal_request request = {run->memory.context, run->settings,
                                 &run->weights,       .public_sites = run->first->sites,
                                 .job = job,          .members = members};
    request.trail = job->trail ? &job->trail->store : NULL;
    request.trail_is_full = job->trail && job->trail->is_full;
    double total = 0;
    for (size_t i = 0; i < job->count; i++)
        total += (double)lengths[i];
    for (size_t first = 0; first < job->count; first++) {
        if (!lengths[first])
            continue;
        if (!(request.built = graph_for(run, lengths[first])))
            return false;
        if (job->watch && !keeps_its_sites(run, request.built))
            return false;
        request.settings = settings_for(run, job);
        request.count = take_rows_like(first, lengths, job->count, members);
        request.progress_from = request.progress_to;
        request.progress_to += (double)request.count * (double)request.built->row_length / total;
        if (!traverse_rows(&request))
            return false;
        request.trail_base += request.count * traversal_trail_bytes(request.built, request.built->block_count);
    }
    return true;
}

bool replay_run(replay *run, const replay_job *job) {
    if (job->count == 0)
        return true;
    for (size_t i = 0; job->peaks && i < job->count; i++)
        for (int64_t position = 0; position < job->rows[i].length; position++)
            job->peaks[i][position] = 0;
    pool memory = {.context = run->memory.context};
    int64_t *lengths = POOL_ARRAY(&memory, int64_t, job->count);
    size_t *members = POOL_ARRAY(&memory, size_t, job->count);
    bool ok = lengths && members &&
              (!job->trail || (choose_lengths(run, job, lengths) && prepare_trail(run, job, lengths, members))) &&
              choose_lengths(run, job, lengths) && traverse_each_graph(run, job, lengths, members);
    if (ok && job->trail)
        job->trail->is_full = true;
    pool_free(&memory);
    return ok;
}

static bool forecast(replay *run, const replay_job *job, bool takes_least, replay_needs *out) {
    const graph *built = graph_for(run, graph_length(run, MAX(longest_of_rows(job->rows, job->count), 1)));
    pool memory = {.context = run->memory.context};
    traversal_request request = {
        memory.context,      settings_for(run, job),    &run->weights, built, run->first->sites, job,
        .count = job->count, .takes_least = takes_least};
    schedule plan;
    bool ok = request.built && schedule_make(&memory, &request, &plan);
    if (ok)
        *out = plan.needs;
    pool_free(&memory);
    return ok;
}

bool replay_forecast(replay *run, const replay_job *job, replay_needs *out) {
    return forecast(run, job, false, out);
}

bool replay_foresee(replay *run, const replay_job *job, replay_needs *out) {
    return forecast(run, job, true, out);
}
