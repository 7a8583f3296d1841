/* Opening a comparison: find what each path is, settle on one panel, then make the sides. */
#include "compare/comparison.h"

#include "base/text.h"
#include "compare/rows.h"
#include "engine/ik/tools.h"
#include "measure/memory_plan.h"
#include "measure/side_kinds.h"
#include "measure/walk.h"
#include "panel/capture_plan.h"
#include "source/source.h"

#include <inttypes.h>

static bool open_stored(snug_context *context, compared *one) {
    const char *path = one->path;
    bool is_file = file_exists(path) && !file_is_folder(path);
    if (panel_has_magic(path))
        return fail(context, "%s is a panel; give it after --panel", path);
    if (is_file ? dump_is_plan(path) : dump_is_folder(context, path)) {
        one->kind = STORED_DUMP;
        return true;
    }
    if (is_file && base_file_has_magic(path)) {
        one->kind = STORED_BASE_FILE;
        return base_file_open(context, path, &one->base);
    }
    if (is_file && (string_ends_with(path, ".bf16") || string_ends_with(path, ".safetensors")))
        return fail(context, "%s is one file of a dump or a checkpoint; name its folder, or its plan", path);
    if (!source_open_or_capture(context, path, MODEL_WITH_DATA, &one->file))
        return false;
    one->kind = capture_is(&one->file) ? STORED_CAPTURE : STORED_MODEL;
    return one->kind == STORED_MODEL ? one->file.runtime != RUNTIME_IK || ik_check_tools(context)
                                     : capture_open(context, &one->file, &one->captured);
}

static compared *first_of_kind(const comparison *open, stored_kind kind) {
    for (size_t i = 0; i < open->count; i++)
        if (open->sides[i].kind == kind)
            return &open->sides[i];
    return NULL;
}

/* NULL after fail(), or without `vocabulary`. */
static const tokenizer *comparison_tokenizer(comparison *open) {
    if (!open->words && open->vocabulary)
        open->words = tokenizer_open(open->memory.context, open->vocabulary);
    return open->words;
}

static bool rows_of_base_file(comparison *open, const base_file *file) {
    base_file_shape shape = file->shape;
    if (shape.rows * shape.row_length > PANEL_MAX_TOKENS)
        return fail(open->memory.context, "%s holds more than %d tokens", file->path, PANEL_MAX_TOKENS);
    if (open->vocabulary && !comparison_tokenizer(open))
        return false;
    int32_t bos = open->words ? tokenizer_bos(open->words) : NO_TOKEN;
    /* A base file is one long text, and its blocks are of whole chunks. */
    int64_t per_block = MAX(1, MIN(shape.rows / PANEL_BLOCKS_WANTED, PANEL_LARGEST_BLOCK_TOKENS / shape.row_length));
    pool memory = {.context = open->memory.context};
    token_row *rows = POOL_ARRAY(&memory, token_row, shape.rows);
    row_label *labels = POOL_ARRAY(&memory, row_label, shape.rows);
    for (int64_t i = 0; i < shape.rows && !memory.failed; i++) {
        int32_t *tokens = pool_copy(&memory, base_file_row(file, i).tokens, shape.row_length * sizeof *tokens);
        if (tokens && bos != NO_TOKEN && bos < shape.vocabulary)
            tokens[0] = bos;
        rows[i] = (token_row){tokens, shape.row_length};
        labels[i] = (row_label){.id = pool_format(&memory, "chunk-%" PRId64, i + 1),
                                .document = pool_format(&memory, "block-%" PRId64, i / per_block + 1)};
    }
    bool ok = !memory.failed &&
              (panel_from_rows(memory.context, rows, labels, shape.rows, shape.vocabulary, NULL, &open->rows) ||
               fail_within(memory.context, "%s", file->path));
    open->rows.block_tokens = per_block * shape.row_length;
    pool_free(&memory);
    return ok;
}

static bool rows_of_sides(comparison *open, const snug_rows_options *options) {
    snug_context *context = open->memory.context;
    const compared *captured = first_of_kind(open, STORED_CAPTURE), *base = first_of_kind(open, STORED_BASE_FILE);
    const compared *dump = first_of_kind(open, STORED_DUMP), *owner = captured ? captured : base ? base : dump;
    if (!owner)
        return rows_built_in(context, options, open->vocabulary, &open->rows);
    if (owner == dump && file_is_folder(dump->path))
        return fail(context, "the dump %s does not hold its tokens; give the panel that made it with --panel",
                    dump->path);
    bool ok = captured ? panel_copy(context, &captured->captured.rows, &open->rows)
              : base   ? rows_of_base_file(open, &base->base)
                       : panel_load_plan(context, dump->path, NULL, &open->rows);
    if (ok && options->row_length && options->row_length != longest_row(&open->rows))
        return fail(context, "%s brings its own rows, of up to %" PRId64 " tokens; leave out -c", owner->path,
                    longest_row(&open->rows));
    return ok && rows_thin(&open->rows, options->tokens);
}

/* Against the rows, and against each other: rows that came without a tokenizer's hash would let any two pass. */
static bool check_tokenizers(comparison *open) {
    snug_context *context = open->memory.context;
    const compared *first = NULL;
    for (const compared *one = open->sides; one < open->sides + open->count; one++) {
        if (one->kind != STORED_MODEL && one->kind != STORED_CAPTURE)
            continue;
        if (first ? !tokenizers_require_same(context, &first->file, &one->file)
                  : !panel_check_model(context, &open->rows, &one->file))
            return false;
        first = first ? first : one;
    }
    return true;
}

static side *side_of_dump(comparison *open, compared *one) {
    const panel *rows = &open->rows;
    dump_row *wanted = POOL_ARRAY(&open->memory, dump_row, rows->count);
    for (size_t i = 0; wanted && i < rows->count; i++)
        wanted[i] =
            (dump_row){.id = rows->labels[i].id, .token_hash = &rows->labels[i].token_hash, .tokens = rows->rows[i]};
    return wanted && dump_open(open->memory.context, one->path, wanted, rows->count, rows->vocabulary, &one->dump)
               ? side_from_dump(open->memory.context, &one->dump, rows)
               : NULL;
}

static bool open_stored_sides(comparison *open, const snug_rows_options *options) {
    snug_context *context = open->memory.context;
    snug_optional score_from = options->score_from;
    bool has_capture = false;
    for (compared *one = open->sides; one < open->sides + open->count; one++) {
        if (one->kind == STORED_MODEL)
            continue;
        one->logits = one->kind == STORED_CAPTURE     ? side_from_capture(context, &one->captured, &open->rows)
                      : one->kind == STORED_BASE_FILE ? side_from_base_file(context, &one->base, &open->rows)
                                                      : side_of_dump(open, one);
        if (!one->logits)
            return false;
        open->from = MAX(open->from, one->logits->first_position);
        has_capture |= one->kind == STORED_CAPTURE;
        if (score_from.given && score_from.value >= 0 && score_from.value < one->logits->first_position)
            return fail(context, "%s holds no position before %" PRId64 "; raise --score-from, or leave it out",
                        one->path, one->logits->first_position);
    }
    /* A capture's maker has chosen its positions. */
    if (score_from.given || (!has_capture && open->from == 0))
        open->from = first_scored_position(options);
    return request_check(context, &(score_request){.rows = &open->rows, .from = open->from});
}

static bool list_needs(comparison *open, const score_request *request, memory_needs *needs) {
    const model_file **models = POOL_ARRAY(&open->memory, const model_file *, open->count);
    side **stored = POOL_ARRAY(&open->memory, side *, open->count);
    *needs = (memory_needs){request, models, 0, stored, 0, .candidates = open->count - 1};
    for (const compared *one = open->sides; models && stored && one < open->sides + open->count; one++) {
        if (one->kind == STORED_MODEL)
            models[needs->model_count++] = &one->file;
        else
            stored[needs->stored_count++] = one->logits;
    }
    return models && stored;
}

static bool open_models(comparison *open) {
    snug_context *context = open->memory.context;
    score_request request = {.rows = &open->rows, .from = open->from};
    memory_needs needs;
    if (open->arithmetic.engine && !first_of_kind(open, STORED_MODEL))
        return fail(context, "--engine runs models, and no side is one");
    if ((open->vocabulary && !comparison_tokenizer(open)) || !list_needs(open, &request, &needs) ||
        !memory_plan(context, &needs, &open->arithmetic))
        return false;
    for (size_t i = 0; i < open->count; i++) {
        compared *one = &open->sides[i];
        model_arithmetic how = open->arithmetic;
        /* A cache type is part of what is measured, so the reference keeps the usual one. */
        if (i == 0)
            how.session.cache_type_k = how.session.cache_type_v = NULL;
        if (one->kind == STORED_MODEL && !(one->logits = side_from_model(context, &one->file, &open->rows, &how)))
            return false;
    }
    return !open->arithmetic.engine || memory_check_engine(context, &needs);
}

/* A dump holds a head's weights, but not the scale and the cap that its model puts on the product. */
static bool complete_dumped_heads(comparison *open) {
    const compared *captured = first_of_kind(open, STORED_CAPTURE), *model = first_of_kind(open, STORED_MODEL);
    const compared *lender = captured ? captured : model;
    for (compared *one = open->sides; lender && one < open->sides + open->count; one++) {
        if (one->kind != STORED_DUMP || !one->logits->head)
            continue;
        replay *run = NULL;
        if (!lender->logits->head && !(run = replay_open(open->memory.context, &lender->file, &(replay_settings){0})))
            return fail_within(open->memory.context, "finding how %s scales its logits", lender->path);
        model_head known = run ? replay_head(run) : *lender->logits->head, *own = &((hidden_side *)one->logits)->head;
        own->scale = known.scale;
        own->softcap = known.softcap;
        replay_close(run);
    }
    return true;
}

static bool read_calibration(comparison *open, snug_strings sources) {
    if (sources.count == 0)
        return true;
    if (!open->vocabulary)
        return fail(open->memory.context,
                    "--calibration needs a model or a capture among the sides, for its tokenizer");
    return panel_make(open->memory.context, open->vocabulary,
                      &(panel_request){sources, BUILT_IN_CALIBRATION, .whole_chats = true}, &open->calibration) &&
           fingerprint_make(&open->memory, &open->calibration, &open->calibration_print);
}

bool comparison_open(snug_context *context, const snug_compare_options *options, comparison *out) {
    *out = (comparison){.memory = {.context = context}};
    if (!options->reference || options->candidates.count == 0)
        return fail(context, "a comparison needs a reference and at least one candidate");
    if (!arithmetic_parse(context, &options->arithmetic, &out->arithmetic) ||
        !(out->sides = POOL_ARRAY(&out->memory, compared, 1 + options->candidates.count)))
        return false;
    for (size_t i = 0; i <= options->candidates.count; i++) {
        compared *one = &out->sides[out->count++];
        one->path = i == 0 ? options->reference : options->candidates.items[i - 1];
        if (!open_stored(context, one))
            return false;
        if (one->kind == STORED_DUMP && options->rows.panel && options->rows.tokens && file_is_folder(one->path))
            return fail(context, "the files of %s follow the whole panel, which --tokens would cut; leave it out",
                        one->path);
        if (!out->vocabulary && (one->kind == STORED_MODEL || one->kind == STORED_CAPTURE))
            out->vocabulary = &one->file;
    }
    /* Text beside a base file is cut as `capture --format llama-perplexity` cuts it. */
    bool pack = first_of_kind(out, STORED_BASE_FILE) != NULL;
    return (rows_are_given(&options->rows) ? rows_make(context, &options->rows, out->vocabulary, pack, &out->rows)
                                           : rows_of_sides(out, &options->rows)) &&
           check_tokenizers(out) && read_calibration(out, options->calibration) &&
           open_stored_sides(out, &options->rows) && open_models(out) && complete_dumped_heads(out);
}

void comparison_close(comparison *open) {
    for (size_t i = 0; i < open->count; i++) {
        compared *one = &open->sides[i];
        side_close(one->logits);
        dump_close(&one->dump);
        base_file_close(&one->base);
        capture_close(&one->captured);
        model_close(&one->file);
    }
    tokenizer_close(open->words);
    panel_free(&open->calibration);
    panel_free(&open->rows);
    pool_free(&open->memory);
    *open = (comparison){.memory = open->memory};
}
