/* Parsers of files that a hash guards. A changed input would only ever meet the hash, so that is made anew. */
#include "harness.h"

#include "base/seal.h"
#include "bisect/bisect.h"
#include "curvature/checkpoint.h"
#include "gate/run.h"
#include "panel/capture_plan.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Its own, or its part of a plan's file. */
static token_row tokens_of(pool *memory, const json_t *row, const mapped_file *planned) {
    const json_t *ids = json_object_get(row, "token_ids");
    uint64_t first = json_integer_value(json_object_get(row, "token_offset")), all = planned->size / sizeof(int32_t);
    uint64_t count = ids ? json_array_size(ids) : (uint64_t)json_integer_value(json_object_get(row, "token_count"));
    if (!ids)
        return first <= all && count <= all - first
                   ? (token_row){(const int32_t *)planned->bytes + first, (int64_t)count}
                   : (token_row){0};
    int32_t *tokens = POOL_ARRAY(memory, int32_t, count);
    for (size_t i = 0; i < count; i++)
        tokens[i] = (int32_t)json_integer_value(json_array_get(ids, i));
    return (token_row){tokens, (int64_t)count};
}

static void seal_rows(const input *in, json_t *stored) {
    static mapped_file planned;
    if (!planned.bytes && !file_map(in->context, "plan.token-ids.i32", &planned))
        abort();
    size_t index = 0;
    json_t *row = NULL;
    json_array_foreach(json_object_get(stored, "rows"), index, row) {
        token_row tokens = tokens_of(in->memory, row, &planned);
        digest hash;
        panel_hash_tokens(in->context, tokens, &hash);
        json_object_set_new(row, "token_ids_sha256", json_string(hash.hex));
        json_object_set_new(row, "token_count", json_integer(tokens.length));
    }
}

/* A panel that fails only by its own hashes has been read whole. */
static void seal_panel(const input *in, json_t *stored) {
    panel rows;
    panel_from_json(in->context, stored, &rows);
    json_t *sealed = rows.hash.hex[0] ? panel_to_json(in->context, &rows) : NULL;
    if (sealed) {
        json_object_set(stored, "sha256", json_object_get(sealed, "sha256"));
        json_object_set(stored, "labels_sha256", json_object_get(sealed, "labels_sha256"));
    }
    json_decref(sealed);
    panel_free(&rows);
}

static void use_panel(const input *in, const char *path) {
    panel rows;
    if (panel_load_either(in->context, path, &rows)) {
        json_decref(panel_summary(in->context, &rows));
        panel_save_plan(in->context, &rows, "exported.json", "exported.i32");
        snug_result_free(snug_panel_verify(in->context, &(snug_panel_verify_options){.panel = path}));
    }
    panel_free(&rows);
}

static void read_panel(const input *in) {
    use_panel(in, in->path);
    json_t *stored = json_loads(in->bytes, 0, NULL);
    seal_rows(in, stored);
    seal_panel(in, stored);
    if (stored && json_dump_file(stored, "sealed.json", JSON_COMPACT) == 0)
        use_panel(in, "sealed.json");
    json_decref(stored);
}

static const panel *stored_panel(const input *in) {
    static panel rows;
    if (!rows.count && !panel_load(in->context, "panel/stored", &rows))
        abort();
    return &rows;
}

/* The input is the value of a GGUF's key. */
static void read_selection(const input *in) {
    uint64_t length = in->size;
    uint8_t *value = pool_alloc(in->memory, sizeof length + length, 1);
    memcpy(value, &length, sizeof length);
    memcpy(value + sizeof length, in->bytes, length);
    model_entry entry = {"snug.selection", false, GGUF_TYPE_STRING, 1, value, sizeof length + length};
    const model_file model = {.entries = &entry, .entry_count = 1};
    const panel *rows = stored_panel(in);
    model_writer writer = {.memory = {.context = in->context}};
    if (rows_mark_chosen(in->memory, rows, &model, POOL_ARRAY(in->memory, bool, rows->count)))
        gate_record_choosing_rows(in->memory, rows, false, &model, &writer);
    pool_free(&writer.memory);
}

static void resume_bisection(bisection *state, const char *path) {
    bisect_trial trial = {.name = "candidate"};
    state->result = json_object();
    if (bisect_open_journal(state, path) && json_object_get(state->journal, "selection") &&
        bisect_load_selection(state) && !bisect_recall_outcome(state, &trial)) {
        trial.outcome.meets_target = state->candidate_passed;
        bisect_record_outcome(state, &trial);
    }
    json_decref(state->result);
}

static void read_bisect_journal(const input *in) {
    static char plan[sizeof(digest)];
    static const char PATH[] = "resumed.json";
    bisection state = {in->context, {.context = in->context}, .choosing = {.rows = stored_panel(in), .of_text = true}};
    if (!plan[0]) {
        unlink(PATH);
        resume_bisection(&state, PATH);
        memcpy(plan, snug_result_string(state.journal, "plan"), sizeof plan);
        json_decref(state.journal);
    }
    json_t *stored = json_loads(in->bytes, 0, NULL);
    bool is_sealed =
        json_is_string(json_object_get(stored, "plan")) && json_object_set_new(stored, "plan", json_string(plan)) == 0;
    const char *bytes = is_sealed ? value_as_text(in->memory, stored) : in->bytes;
    write_file(PATH, bytes, is_sealed ? strlen(bytes) : in->size);
    json_decref(stored);
    resume_bisection(&state, PATH);
    json_decref(state.journal);
    pool_free(&state.memory);
}

/* The input is a checkpoint without its seal. As it stands, it is also a curvature file with a wrong one. */
static void read_stopped_work(const input *in) {
    static const char PATH[] = "stopped.d/checkpoint";
    write_file(curvature_file_path(in->memory, "stopped.d", 0), in->bytes, in->size);
    output_file file;
    if (!output_open(in->context, PATH, &file) || !output_write(&file, in->bytes, in->size) || !seal_append(&file) ||
        !output_commit(&file))
        abort();
    output_close(&file);
    curvature_checkpoint saved = {.path = PATH, .rows = KEPT_ROWS};
    replay_place place;
    if (work_remove_damaged(in->context, &(work_folder){.path = "stopped.d", .own = "stopped.d"}, 1, KEPT_ROWS) &&
        file_exists(PATH) && curvature_checkpoint_open(in->context, &saved, &place))
        curvature_checkpoint_save(in->context, &saved, &place);
    curvature_checkpoint_close(&saved);
}

const harness SEALED_HARNESSES[] = {
    {"panel", read_panel, "input.json"},
    {"selection", read_selection, "input.json"},
    {"bisect_journal", read_bisect_journal, "input.json"},
    {"stopped_work", read_stopped_work, "input"},
    {0},
};
