/* `snug capture`: runs a model over rows once, and stores what later comparisons need. */
#include "base/size.h"
#include "base/team.h"
#include "compare/capture_writer.h"
#include "compare/rows.h"
#include "device/device.h"
#include "measure/base_capture.h"
#include "measure/memory_plan.h"
#include "measure/same_job.h"
#include "measure/walk_split.h"
#include "os/host.h"
#include "source/source.h"

#include <inttypes.h>
#include <math.h>
#include <strings.h>

typedef struct {
    pool memory;
    const snug_capture_options *options;
    bool as_base_file;
    model_arithmetic how;
    model_file model;
    panel rows;
    score_request request;
    side *live;
    side *head_finder; /* libllama does not say what its head is; a captured graph does */
    json_t *result, *source;
    output_file file;
    capture_writer writer;
    bool head_checked;
    float *rounded; /* a tile of hidden states */
    uint64_t bytes;
    size_t rows_resumed;
} capturing;

static bool parse_format(snug_context *context, const char *format, bool *as_base_file) {
    *as_base_file = format && strcasecmp(format, "llama-perplexity") == 0;
    return !format || *as_base_file || strcasecmp(format, "snug") == 0 ||
           fail(context, "--format takes snug or llama-perplexity, not '%s'", format);
}

static bool check_output(capturing *job, uint64_t bytes) {
    snug_strings inputs =
        panel_input_paths(&job->memory, &job->rows, (snug_strings){job->model.paths, job->model.part_count});
    return !job->memory.failed && output_check(job->memory.context, job->options->output, inputs, bytes);
}

static bool open_live(capturing *job) {
    snug_context *context = job->memory.context;
    memory_needs needs = {&job->request, &(const model_file *){&job->model}, .model_count = 1};
    /* A base file's tile is held as floats, as 16 bits, and again between ranks; a capture's rows pass through JSON. */
    needs.other_bytes = job->as_base_file ? job->rows.vocabulary * TILE_POSITIONS * (team_size(context) > 1 ? 8 : 6)
                                          : job->rows.tokens * 64;
    if (!memory_plan(context, &needs, &job->how))
        return false;
    model_arithmetic replayed = {job->how.activations, job->how.memory, .frugal = true};
    return (!job->how.engine || job->as_base_file ||
            (job->head_finder = side_from_model(context, &job->model, &job->rows, &replayed))) &&
           (job->live = side_from_model(context, &job->model, &job->rows, &job->how)) &&
           (!job->how.engine || memory_check_engine(context, &needs));
}

static bool prepare(capturing *job) {
    snug_context *context = job->memory.context;
    const snug_capture_options *options = job->options;
    if (!options->model || !options->output)
        return fail(context, "capture needs a model, and -o for the file to write");
    if (!parse_format(context, options->format, &job->as_base_file) ||
        !arithmetic_parse(context, &options->arithmetic, &job->how) ||
        !source_open(context, options->model, MODEL_WITH_DATA, &job->model))
        return false;
    if (!rows_make(context, &options->rows, &job->model, job->as_base_file, &job->rows))
        return false;
    job->request = (score_request){
        .rows = &job->rows, .from = first_scored_position(&options->rows), .phase = "capturing", .is_split = true};
    if (job->as_base_file && !base_capture_check(context, &job->model, options->rows.score_from.given, &job->request))
        return false;
    return request_check(context, &job->request) && (!team_leads(context) || check_output(job, 0)) && open_live(job);
}

/* What ran and how. It has no path and no time in it, so that one model gives one file. */
static bool describe_source(capturing *job) {
    snug_context *context = job->memory.context;
    const digest *parts = model_hash_inputs(&job->memory, &job->model, "model", job->result);
    if (!parts)
        return false;
    json_t *hashes = json_array();
    for (size_t i = 0; i < job->model.part_count; i++)
        json_array_append_new(hashes, json_string(parts[i].hex));
    job->source =
        json_pack("{s:o, s:I, s:I, s:s, s:s, s:O}", "sha256", hashes, "bytes", (json_int_t)job->model.bytes,
                  "parameters", (json_int_t)model_parameters(&job->model), "arithmetic", job->live->arithmetic, "cpu",
                  cpu_level_name(context->cpu), "versions", json_object_get(job->result, "versions"));
    return (job->source || fail_out_of_memory(context)) &&
           (!*device_identity(context) ||
            result_set(context, job->source, "device", result_text(device_identity(context)))) &&
           panel_add_inputs(context, &job->rows, "text", job->result) &&
           ranks_require_same_job(context, job->result, &job->rows);
}

/* Says the size, and refuses it if the disk lacks room for what is still to write. */
static bool open_output(capturing *job) {
    snug_context *context = job->memory.context;
    context_note(context, "%s will take %s for %" PRId64 " positions", job->options->output,
                 size_describe(job->bytes).text, request_positions(&job->request));
    return output_resume(context, job->options->output, &job->file) &&
           check_output(job, job->bytes - MIN(job->bytes, job->file.size));
}

/* Leaves out of the request the first rows, which the leader has `done`. */
static bool skip_rows(capturing *job, size_t done) {
    if (!team_tell(job->memory.context, &done, sizeof done))
        return false;
    size_t *selection = POOL_ARRAY(&job->memory, size_t, job->rows.count - done);
    for (size_t i = done; selection && i < job->rows.count; i++)
        selection[i - done] = i;
    job->request.selection = selection;
    job->request.selected = job->rows.count - done;
    job->rows_resumed = done;
    if (done > 0)
        context_note(job->memory.context, "resuming after %zu of %zu rows", done, job->rows.count);
    return selection;
}

/* libllama's hidden states must be what its head reads. Rounding apart, the first logits then agree. */
static bool check_head(capturing *job, const position_tile *tile) {
    int64_t count = MIN(job->live->vocabulary, 256), size = count * tile->positions;
    float *live = POOL_ARRAY(&job->memory, float, 2 * size);
    if (!live || !job->live->logits(job->live, tile, 0, count, live) ||
        !head_logits(job->memory.context, &job->writer.head, job->live->hidden, tile->positions, 0, count, live + size))
        return false;
    double error = 0, energy = 0;
    for (int64_t i = 0; i < size; i++) {
        error += pow((double)live[i] - live[size + i], 2);
        energy += pow(live[i], 2);
    }
    job->head_checked = true;
    return error <= 0.01 * energy ||
           fail(job->memory.context, "libllama's hidden states do not rebuild this model's logits; leave out --engine");
}

/* libllama's CPU kernels round a 16-bit head's input to the head's type. Stored so, it rebuilds the same logits. */
static const float *as_the_head_reads(capturing *job, int64_t count) {
    int type = job->writer.head.weight.type.id;
    if (!job->how.engine || job->how.session.blas || job->how.session.gpu_layers != 0 ||
        (type != GGML_TYPE_BF16 && type != GGML_TYPE_F16))
        return job->live->hidden;
    for (int64_t i = 0; i < count; i++) {
        float value = job->live->hidden[i];
        job->rounded[i] = type == GGML_TYPE_F16 ? ggml_fp16_to_fp32(ggml_fp32_to_fp16(value))
                                                : ggml_bf16_to_fp32(ggml_fp32_to_bf16(value));
    }
    return job->rounded;
}

static const void *check_tile(void *user, const position_tile *tile) {
    capturing *job = user;
    int64_t width = job->live->width;
    const float *hidden = job->live->hidden;
    for (const position_span *span = tile->spans; span < tile->spans + tile->span_count; span++)
        for (int64_t i = 0; i < span->count * width; i++)
            if (!isfinite(*hidden++))
                return fail_null_as(job->memory.context, ERROR_NOT_FINITE,
                                    "%s has a NaN or an infinity at row %s, position %" PRId64, job->live->name,
                                    job->rows.labels[span->row].id, span->first + i / width);
    if (job->head_finder && !job->head_checked && !check_head(job, tile))
        return NULL;
    return as_the_head_reads(job, tile->positions * width);
}

static bool store_tile(void *user, const position_tile *tile, const void *bytes) {
    capturing *job = user;
    int64_t width = job->live->width;
    const float *hidden = bytes;
    for (size_t i = 0; i < tile->span_count; hidden += tile->spans[i++].count * width)
        if (!capture_add(&job->writer, hidden, tile->spans[i].count))
            return false;
    return true;
}

static bool write_capture(capturing *job) {
    snug_context *context = job->memory.context;
    model_head head = *(job->head_finder ? job->head_finder : job->live)->head;
    if (head.weight.shape[0] != job->live->width)
        return fail(context, "libllama's hidden states are not this model's head's input; leave out --engine");
    if (!(job->rounded = POOL_ARRAY(&job->memory, float, TILE_POSITIONS * job->live->width)) ||
        !capture_plan(context, &job->model, head, &job->rows, job->request.from, job->source, &job->writer))
        return false;
    job->bytes = model_writer_file_bytes(&job->writer.layout);
    tile_work work = {job->live->width * sizeof(float), check_tile, store_tile, job};
    return (!team_leads(context) || (open_output(job) && capture_begin(&job->writer, &job->file))) &&
           skip_rows(job, job->writer.rows_done) && walk_split(&job->request, &job->live, 1, &work) &&
           result_set(context, job->result, "output.head_bytes", json_integer((json_int_t)head.weight.bytes)) &&
           result_set(context, job->result, "output.bytes_per_position", json_integer(4 * job->live->width));
}

static bool write_base_file(capturing *job) {
    base_file_shape shape = base_capture_shape(&job->rows);
    base_capture writer;
    job->bytes = base_file_row_offset(shape, shape.rows);
    tile_work work = {base_file_record_bytes(shape), base_capture_encode, base_capture_store, &writer};
    bool leads = team_leads(job->memory.context);
    return base_capture_start(&job->memory, job->live, &writer) &&
           (!leads || (open_output(job) && base_capture_begin(&writer, job->source, &job->file))) &&
           skip_rows(job, writer.trailer.rows_done) && walk_split(&job->request, &job->live, 1, &work) &&
           (!leads || output_resize(&job->file, job->bytes)) &&
           result_set(job->memory.context, job->result, "output.bytes_per_position",
                      json_integer((json_int_t)base_file_record_bytes(shape)));
}

static bool finish(capturing *job) {
    snug_context *context = job->memory.context;
    json_t *result = job->result;
    const char *format = job->as_base_file ? "llama-perplexity" : "snug";
    digest hash;
    job->request.selection = NULL;
    return hash_file(context, job->file.partial_path, &hash, NULL) &&
           result_set(context, result, "settings",
                      json_pack("{s:s, s:s, s:b, s:I, s:I}", "format", format, "activations",
                                activation_mode_name(job->how.activations), "engine", job->how.engine, "row_length",
                                (json_int_t)longest_row(&job->rows), "score_from", (json_int_t)job->request.from)) &&
           device_record(context, result) &&
           result_set(context, result, "output.path", result_text(job->options->output)) &&
           result_set(context, result, "output.bytes", json_integer((json_int_t)job->bytes)) &&
           result_set(context, result, "output.sha256", json_string(hash.hex)) &&
           result_set(context, result, "arithmetic", json_string(job->live->arithmetic)) &&
           result_set(context, result, "panel", panel_summary(context, &job->rows)) &&
           result_set(context, result, "positions", json_integer(request_positions(&job->request))) &&
           result_set(context, result, "rows_resumed", json_integer((json_int_t)job->rows_resumed)) &&
           output_commit(&job->file);
}

snug_result *snug_capture(snug_context *context, const snug_capture_options *options) {
    BEGIN_COMMAND(context);
    capturing job = {
        .memory = {.context = context}, .options = options, .result = result_new(context, "snug.capture/1")};
    team ranks;
    bool ok = team_begin(context, &ranks) && job.result && prepare(&job) && describe_source(&job) &&
              (job.as_base_file ? write_base_file(&job) : write_capture(&job)) &&
              (!team_leads(context) || finish(&job));
    output_close(&job.file);
    capture_writer_free(&job.writer);
    json_decref(job.source);
    side_close(job.head_finder);
    side_close(job.live);
    panel_free(&job.rows);
    model_close(&job.model);
    pool_free(&job.memory);
    return team_end(context, job.result, ok);
}
