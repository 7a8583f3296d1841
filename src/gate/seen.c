/* Rows that calibrated or chose a candidate flatter it. A GGUF names those that chose it in one key of JSON:
 * {"schema": "snug.selection/1", "rows": [the start of each row's token hash], "fingerprints": [of running text]}. */
#include "gate/run.h"

#include "base/limited_json.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#define SELECTION_KEY "snug.selection"
#define SELECTION_SCHEMA "snug.selection/1"

enum { HASH_DIGITS = 16 };
static const double MOSTLY = 0.5; /* of a row's n-grams */

static json_t *load_selection(pool *memory, const model_file *model) {
    const char *stored = model ? model_string(model, SELECTION_KEY, memory) : NULL, *schema = NULL;
    json_t *selection = stored ? limited_json_load_string(stored, 0, NULL)
                               : json_pack("{s:s, s:[], s:[]}", "schema", SELECTION_SCHEMA, "rows", "fingerprints");
    bool ok = json_unpack(selection, "{s:s, s:[], s:[]}", "schema", &schema, "rows", "fingerprints") == 0 &&
              strcmp(schema, SELECTION_SCHEMA) == 0;
    return result_finish(selection,
                         ok || fail(memory->context, "the candidate's key %s is not " SELECTION_SCHEMA, SELECTION_KEY));
}

/* A row for each document, so that n-grams run across the cuts between its rows, wherever those fall. */
typedef struct {
    panel joined;
    size_t *of_row;
} document_rows;

static bool join_documents(pool *memory, const panel *rows, document_rows *out) {
    row_label *names = POOL_ARRAY(memory, row_label, rows->count);
    panel *joined = &out->joined;
    *joined = (panel){.rows = POOL_ARRAY(memory, token_row, rows->count),
                      .labels = POOL_ARRAY(memory, row_label, rows->count),
                      .vocabulary = rows->vocabulary,
                      .tokenizer_hash = rows->tokenizer_hash};
    int64_t lead = 1; /* a first token that all rows share is BOS, and a document keeps it once */
    for (size_t i = 0; names && i < rows->count; i++) {
        names[i].id = rows->labels[i].document;
        lead = lead && rows->rows[i].length && rows->rows[i].tokens[0] == rows->rows[0].tokens[0];
    }
    if (memory->failed || !(out->of_row = labels_match(memory, names, rows->count, names, rows->count)))
        return false;
    for (size_t i = 0; i < rows->count; i++) {
        size_t document = out->of_row[i] = out->of_row[i] == i ? joined->count++ : out->of_row[out->of_row[i]];
        joined->labels[document] = rows->labels[i];
        int64_t added = rows->rows[i].length - (joined->rows[document].length ? lead : 0);
        joined->rows[document].length += added;
        joined->tokens += added;
    }
    int32_t *tokens = POOL_ARRAY(memory, int32_t, joined->tokens),
            **ends = POOL_ARRAY(memory, int32_t *, joined->count);
    if (!tokens || !ends)
        return false;
    for (size_t i = 0; i < joined->count; tokens += joined->rows[i++].length)
        joined->rows[i].tokens = ends[i] = tokens;
    for (size_t i = 0; i < rows->count; i++)
        for (int64_t at = ends[out->of_row[i]] > joined->rows[out->of_row[i]].tokens ? lead : 0;
             at < rows->rows[i].length; at++)
            *ends[out->of_row[i]]++ = rows->rows[i].tokens[at];
    return true;
}

static bool fingerprint_documents(pool *memory, const panel *rows, fingerprint *print) {
    document_rows documents;
    return join_documents(memory, rows, &documents) && fingerprint_make(memory, &documents.joined, print);
}

bool gate_record_choosing_rows(pool *memory, const panel *rows, bool of_text, const model_file *earlier,
                               model_writer *writer) {
    json_t *selection = load_selection(memory, earlier);
    fingerprint print;
    /* Decision rows share templates, so only running text is known by its n-grams. */
    bool ok = selection && (!of_text || (fingerprint_documents(memory, rows, &print) &&
                                         json_array_append_new(json_object_get(selection, "fingerprints"),
                                                               fingerprint_to_json(&print)) == 0));
    for (size_t i = 0; ok && i < rows->count; i++)
        ok = json_array_append_new(json_object_get(selection, "rows"),
                                   json_stringn(rows->labels[i].token_hash.hex, HASH_DIGITS)) == 0;
    char *stored = ok ? json_dumps(selection, JSON_COMPACT) : NULL;
    if ((ok = stored))
        model_set_string(writer, SELECTION_KEY, stored);
    free(stored);
    json_decref(selection);
    return ok || fail_out_of_memory(memory->context);
}

/* A fingerprint tests few n-grams, and in a short row none. Such a row must not count as unseen by default, so rows
 * also go by their document, and a document that cannot be tested goes by all the others. */
static bool is_seen(const exposure *rows, size_t row, const exposure *documents, size_t document) {
    row_exposure whole = documents->rows[document];
    if (whole.has_boilerplate)
        return rows->rows[row].own_text_is_seen || whole.own_text_is_seen ||
               (documents->mostly_near_copies && !whole.own_text_is_new);
    double of_document = documents->row_overlap[document];
    return rows->row_overlap[row] > MOSTLY || (isnan(of_document) ? documents->overlap : of_document) > MOSTLY;
}

/* Documents that are known by their rows' hashes say nothing about those that are not. */
static bool overlap_of_unlisted(pool *memory, const fingerprint *print, const document_rows *documents,
                                const bool *listed, size_t count, double *overlap) {
    panel rest = documents->joined;
    exposure found;
    if (!(rest.rows = pool_copy(memory, rest.rows, rest.count * sizeof *rest.rows)))
        return false;
    for (size_t i = 0; i < count; i++)
        if (listed[i])
            rest.rows[documents->of_row[i]].length = 0;
    if (!fingerprint_measure(memory, print, &rest, &found))
        return false;
    *overlap = isnan(found.overlap) ? *overlap : found.overlap;
    return true;
}

/* `listed` may be NULL. */
static bool mark_seen(pool *memory, const panel *rows, const fingerprint *print, const bool *listed, bool *seen,
                      exposure *found) {
    document_rows documents;
    exposure whole;
    if (print->is_too_new)
        return fail(memory->context, "a newer snug recorded which rows shaped the candidate; upgrade snug");
    if (!fingerprint_measure(memory, print, rows, found))
        return false;
    if (!print->bytes)
        return true;
    if (!join_documents(memory, rows, &documents) || !fingerprint_measure(memory, print, &documents.joined, &whole) ||
        (listed && !overlap_of_unlisted(memory, print, &documents, listed, rows->count, &whole.overlap)))
        return false;
    for (size_t i = 0; i < rows->count; i++)
        seen[i] |= is_seen(found, i, &whole, documents.of_row[i]);
    return true;
}

bool rows_mark_seen(pool *memory, const panel *rows, const fingerprint *print, bool *seen, exposure *found) {
    return mark_seen(memory, rows, print, NULL, seen, found);
}

bool rows_mark_chosen(pool *memory, const panel *rows, const model_file *model, bool *seen) {
    json_t *selection = load_selection(memory, model), *hashes = json_object();
    const json_t *listed = json_object_get(selection, "rows"), *prints = json_object_get(selection, "fingerprints");
    bool *is_listed = POOL_ARRAY(memory, bool, rows->count), ok = selection && is_listed;
    for (size_t i = 0; ok && i < json_array_size(listed); i++)
        ok = json_object_set_new(hashes, json_string_value(json_array_get(listed, i)), json_true()) == 0 ||
             fail(memory->context, "the candidate's key " SELECTION_KEY " lists a row that is no hash");
    for (size_t i = 0; ok && i < rows->count; i++)
        seen[i] |= is_listed[i] = json_object_getn(hashes, rows->labels[i].token_hash.hex, HASH_DIGITS) != NULL;
    for (size_t i = 0; ok && i < json_array_size(prints); i++) {
        fingerprint print;
        ok = fingerprint_from_json(memory, json_array_get(prints, i), &print) &&
             mark_seen(memory, rows, &print, is_listed, seen, &(exposure){0});
    }
    json_decref(hashes);
    json_decref(selection);
    return ok;
}

/* As `compare` does it: joined documents would lose the corpus's stock phrases. */
static bool add_exposure(const gate_run *gate, const panel *calibration, exposure *found) {
    fingerprint print;
    exposure supplied;
    if (!fingerprint_make(gate->set->memory, calibration, &print) ||
        !fingerprint_measure(gate->set->memory, &print, gate->set->rows, &supplied))
        return false;
    exposure_keep_worse(found, &supplied);
    return true;
}

/* Rows from the very same files are seen, even where they are too short for a fingerprint. */
static void mark_same_files(const panel *rows, const panel *used, bool *seen) {
    size_t same = 0;
    for (size_t i = 0; i < rows->input_count; i++) {
        size_t k = 0;
        while (k < used->input_count && strcmp(rows->inputs[i].hash.hex, used->inputs[k].hash.hex) != 0)
            k++;
        same += k < used->input_count;
    }
    for (size_t i = 0; same && same == rows->input_count && i < rows->count; i++)
        seen[i] = true;
}

/* `found` may be NULL. */
static bool mark_text(const gate_run *gate, snug_strings sources, const char *role, bool *seen, exposure *found) {
    if (!gate->request->vocabulary)
        return fail(gate->context, "reading %s needs a tokenizer, and neither side has one", sources.items[0]);
    panel_request request = {sources, found ? BUILT_IN_CALIBRATION : BUILT_IN_HELD_OUT, .whole_chats = true};
    panel rows;
    fingerprint print;
    bool ok = panel_make(gate->context, gate->request->vocabulary, &request, &rows) &&
              fingerprint_documents(gate->set->memory, &rows, &print) &&
              rows_mark_seen(gate->set->memory, gate->set->rows, &print, seen, &(exposure){0}) &&
              (!found || add_exposure(gate, &rows, found)) &&
              (!gate->inputs_of || panel_add_inputs(gate->context, &rows, role, gate->inputs_of));
    mark_same_files(gate->set->rows, &rows, seen);
    panel_free(&rows);
    return ok;
}

static bool mark_ids(const gate_run *gate, snug_strings paths, bool *seen) {
    const panel *rows = gate->set->rows;
    pool *memory = gate->set->memory;
    row_label *named = NULL;
    size_t count = 0;
    for (size_t i = 0; i < paths.count; i++) {
        size_t before = count;
        if (!labels_append(memory, paths.items[i], &named, &count))
            return false;
        if (count == before)
            return fail(gate->context, "%s holds no rows", paths.items[i]);
        if (gate->inputs_of && !result_add_input(gate->context, gate->inputs_of, "chosen_on", paths.items[i], NULL, 0))
            return false;
    }
    const size_t *matches = labels_match(memory, rows->labels, rows->count, named, count);
    for (size_t i = 0; matches && i < rows->count; i++)
        seen[i] |= matches[i] != SIZE_MAX;
    return matches;
}

const bool *gate_find_seen_rows(gate_run *gate) {
    const gate_request *request = gate->request;
    pool *memory = gate->set->memory;
    bool *seen = POOL_ARRAY(memory, bool, gate->set->rows->count);
    fingerprint print = {0};
    exposure calibrated;
    bool ok =
        seen && (!gate->candidate->keys || fingerprint_load(memory, gate->candidate->keys, &print)) &&
        rows_mark_seen(gate->set->memory, gate->set->rows, &print, seen, &calibrated) &&
        (!request->calibration.count || mark_text(gate, request->calibration, "calibration", seen, &calibrated)) &&
        result_set(gate->context, gate->report, "exposure", exposure_to_json(&calibrated)) &&
        rows_mark_chosen(memory, gate->set->rows, gate->candidate->keys, seen);
    if (ok && request->chosen_on.count)
        ok = gate->set->of_text ? mark_text(gate, request->chosen_on, "chosen_on", seen, NULL)
                                : mark_ids(gate, request->chosen_on, seen);
    return ok ? seen : NULL;
}

bool gate_check_unseen_rows(gate_run *gate, const bool *seen) {
    static const char NAME[] = "unseen_rows";
    size_t all = gate->found.scored.row_count, left = 0;
    evidence rest = gate->found;
    if (!(rest.scored.rows = POOL_ARRAY(gate->set->memory, row_scores, all)))
        return false;
    for (const row_scores *row = gate->found.scored.rows; row < gate->found.scored.rows + all; row++)
        if (seen[row->row])
            rest.scored.positions -= row->count;
        else
            rest.scored.rows[left++] = *row;
    rest.scored.row_count = left;
    if (left == all)
        return gate_add_check(gate, NAME, SNUG_PASS, "no row is known to have calibrated or chosen the candidate");
    if (left == 0)
        return gate_add_check(gate, NAME, SNUG_INCONCLUSIVE, "every row calibrated or chose the candidate; add others");
    judgement judged;
    bool ok = rule_judge(gate->context, gate->request->rule, &rest, JUDGE_FULLY, &judged) &&
              result_set(gate->context, gate->report, "unseen",
                         json_pack("{s:I, s:O}", "rows", (json_int_t)left, "checks", judged.checks)) &&
              gate_add_check(gate, NAME, judged.verdict,
                             "%zu rows calibrated or chose the candidate; the other %zu were also judged alone",
                             all - left, left);
    judgement_free(&judged);
    return ok;
}
