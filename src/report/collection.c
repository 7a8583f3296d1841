#include "report/collection.h"

#include "base/file.h"
#include "base/limited_json.h"
#include "report/labels.h"
#include "report/privacy.h"

#include <math.h>
#include <string.h>

bool repository_is_valid(const char *name) {
    static const char ALLOWED[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_.";
    size_t owner = strspn(name, ALLOWED);
    const char *rest = name + owner + (name[owner] == '/');
    return owner && !strchr("-.", *name) && name[owner] == '/' && *rest && *rest != '.' && !rest[strspn(rest, ALLOWED)];
}

const json_t *collection_next(const collection *all, result_kind kind, size_t *cursor) {
    while (*cursor < json_array_size(all->results)) {
        const json_t *result = json_array_get(all->results, (*cursor)++);
        if (result_kind_of(result) == kind)
            return result;
    }
    return NULL;
}

static const char *name_in(const json_t *described) {
    const char *path = word_at(described, "path"), *name = file_last_name(*path ? path : word_at(described, "name"));
    return *name ? name : "unnamed";
}

static size_t find_index(const collection *all, const json_t *described) {
    const char *hash = result_model_hash(described);
    size_t index = 0;
    for (; index < all->file_count; index++) {
        const collected_file *file = &all->files[index];
        double bytes = snug_result_number(described, "bytes");
        bool looks_alike = strcmp(file->name, name_in(described)) == 0 &&
                           (file->bytes == bytes || (isnan(file->bytes) && isnan(bytes)));
        if (*hash && *file->sha256 ? strcmp(hash, file->sha256) == 0 : looks_alike)
            break;
    }
    return index;
}

const collected_file *collection_find(const collection *all, const json_t *described) {
    size_t index = find_index(all, described);
    return index < all->file_count ? &all->files[index] : NULL;
}

const char *collection_name(const collection *all, const json_t *described) {
    const collected_file *file = collection_find(all, described);
    return file ? file->name : name_in(described);
}

static const json_t *input_behind(const json_t *result, const char *list, size_t index, const char *role) {
    const json_t *listed = json_array_get(json_object_get(result, list), index);
    const json_t *input = stored_input(result, role, word_at(listed, "path"));
    return input ? input : listed;
}

const json_t *collection_candidate(const json_t *compared, size_t index) {
    return input_behind(compared, "candidates", index, "candidate");
}

const json_t *collection_side(const json_t *timed, size_t index) {
    return input_behind(timed, "sides", index, "model");
}

static collected_file *add_file(collection *all, const json_t *described) {
    size_t index = find_index(all, described);
    if (index == COLLECTION_MAX_FILES)
        return fail_null(all->memory.context, "the results hold more than %d models", COLLECTION_MAX_FILES);
    if (index == all->file_count)
        all->files[all->file_count++] =
            (collected_file){result_model_hash(described), name_in(described), .preset = "",
                             .bytes = snug_result_number(described, "bytes"),
                             .bits_per_weight = snug_result_number(described, "bits_per_weight")};
    return &all->files[index];
}

static const char *compare_key(collection *all, const json_t *result) {
    const char *reference = word_at(result, "reference.sha256");
    bool in_engine = json_is_true(result_get(result, "settings.engine"));
    /* A stored side brings its own arithmetic, whatever the settings say. */
    const char *theirs = word_at(result, "reference.arithmetic"), *ours = word_at(result, "candidates.0.arithmetic");
    bool is_mixed = strcmp(theirs, ours) != 0;
    return pool_format(&all->memory, "%s %s %.0f %s%s", word_at(result, "panel.sha256"),
                       *reference ? reference : result_model_hash(stored_input(result, "reference", NULL)),
                       snug_result_number(result, "positions"),
                       in_engine || is_mixed ? ours : word_at(result, "settings.activations"), is_mixed ? theirs : "");
}

static const char *proof_key(collection *all, const json_t *result, const json_t *proof) {
    return pool_format(&all->memory, "%s %s %.0f %s", word_at(proof, "panel.sha256"),
                       result_model_hash(stored_input(result, "model", NULL)), snug_result_number(proof, "positions"),
                       word_at(result, "settings.activations"));
}

static trial *find_trial(const collection *all, const char *key) {
    for (size_t i = 0; key && i < all->trial_count; i++)
        if (strcmp(all->trials[i]->key, key) == 0)
            return all->trials[i];
    return NULL;
}

const trial *collection_trial_of(collection *all, const json_t *compared) {
    return find_trial(all, compare_key(all, compared));
}

const measurement *trial_find(const trial *scored, const collected_file *file) {
    for (size_t i = 0; i < scored->count; i++)
        if (scored->items[i].file == file)
            return &scored->items[i];
    return NULL;
}

/* A later account of the same measurement replaces the earlier: compare's is fuller than fit's. But a grade
 * that rests on answers stays, unless the later one does too. */
static bool add_measurement(collection *all, const char *key, const json_t *result, measurement item) {
    trial *scored = find_trial(all, key);
    if (!scored) {
        if (all->trial_count == COLLECTION_MAX_TRIALS)
            return fail(all->memory.context, "the results hold more than %d different texts or settings",
                        COLLECTION_MAX_TRIALS);
        if (!key || !(scored = POOL_ARRAY(&all->memory, trial, 1)))
            return false;
        scored->key = key;
        all->trials[all->trial_count++] = scored;
    }
    scored->result = result;
    const measurement *known = trial_find(scored, item.file);
    if (known && !result_get(item.grade, "answers.0") && (!item.grade || result_get(known->grade, "answers.0")))
        item.grade = known->grade;
    size_t at = known ? (size_t)(known - scored->items) : scored->count++;
    for (; !known && at > 0 && scored->items[at - 1].file->bytes > item.file->bytes; at--)
        scored->items[at] = scored->items[at - 1];
    scored->items[at] = item;
    return true;
}

static bool add_proof(collection *all, const json_t *result, const collected_file *file, const json_t *account) {
    const json_t *proof = json_object_get(account, "held_out");
    return !proof || add_measurement(all, proof_key(all, result, proof), result,
                                     (measurement){file, proof, word_at(proof, "exposure.label"),
                                                   json_object_get(account, "grade")});
}

static bool gather_baselines(collection *all, const json_t *result) {
    const json_t *baselines = json_object_get(result, "baselines");
    for (size_t i = 0; i < json_array_size(baselines); i++) {
        const json_t *account = json_array_get(baselines, i);
        if (!json_object_get(account, "held_out"))
            continue;
        collected_file *file = add_file(all, account);
        if (!file || !add_proof(all, result, file, account))
            return false;
        file->preset = word_at(account, "preset");
    }
    return true;
}

static bool gather_fit(collection *all, const json_t *result) {
    const json_t *others = json_object_get(result, "other_files");
    for (size_t i = 0; i <= json_array_size(others); i++) {
        const json_t *account = i ? json_array_get(others, i - 1) : result;
        collected_file *file = add_file(all, json_object_get(account, "output"));
        if (!file || !add_proof(all, result, file, account))
            return false;
        file->ours = true;
        file->fit = account;
        file->fit_result = result;
        file->tensors = json_object_get(account, "tensors");
    }
    return gather_baselines(all, result);
}

static bool gather_gate(collection *all, const json_t *result) {
    const json_t *candidate = stored_input(result, "candidate", NULL);
    return !candidate || add_file(all, candidate);
}

static bool gather_bisect(collection *all, const json_t *result) {
    const json_t *output = json_object_get(result, "output");
    collected_file *file = output ? add_file(all, output) : NULL;
    if (file)
        file->ours = true;
    return (file || !output) && gather_gate(all, result);
}

static bool gather_compare(collection *all, const json_t *result) {
    const json_t *candidates = json_object_get(result, "candidates");
    const char *key = compare_key(all, result);
    for (size_t i = 0; i < json_array_size(candidates); i++) {
        const json_t *candidate = json_array_get(candidates, i);
        collected_file *file = add_file(all, collection_candidate(result, i));
        if (!file)
            return false;
        /* An input is only one part of a split model, and the size of stored logits says nothing. */
        file->bytes = snug_result_number(candidate, "bytes");
        file->bits_per_weight = snug_result_number(candidate, "bits_per_weight");
        if (!add_measurement(
                all, key, result,
                (measurement){file, candidate, word_at(candidate, "exposure"), json_object_get(candidate, "grade")}))
            return false;
    }
    return true;
}

static bool gather_decisions(collection *all, const json_t *result) {
    for (size_t i = 0; i < json_array_size(json_object_get(result, "candidates")); i++)
        if (!add_file(all, collection_candidate(result, i)))
            return false;
    return true;
}

static bool gather_bench(collection *all, const json_t *result) {
    const json_t *sides = json_object_get(result, "sides");
    for (size_t i = 0; i < json_array_size(sides); i++)
        if (!add_file(all, collection_side(result, i)))
            return false;
    return true;
}

static bool gather_inspect(collection *all, const json_t *result) {
    const json_t *hashed = result_get(result, "inputs.0");
    json_t *described = json_pack("{s:s, s:o}", "path", word_at(result, "settings.source"), "bytes",
                                  result_real(snug_result_number(result, "model.bytes")));
    /* The result keeps it, since the file borrows its strings. */
    if (!result_set(all->memory.context, (json_t *)result, "described", described))
        return false;
    collected_file *file = add_file(all, hashed && word_is(hashed, "role", "model") ? hashed : described);
    if (file && !file->tensors)
        file->tensors = json_object_get(result, "tensors");
    return file;
}

static bool gather(collection *all) {
    static bool (*const GATHERERS[RESULT_OTHER])(collection *, const json_t *) = {
        [RESULT_FIT] = gather_fit,         [RESULT_BISECT] = gather_bisect,
        [RESULT_COMPARE] = gather_compare, [RESULT_DECISIONS] = gather_decisions,
        [RESULT_GATE] = gather_gate,       [RESULT_BENCH] = gather_bench,
        [RESULT_INSPECT] = gather_inspect};
    for (result_kind kind = RESULT_FIT; kind < RESULT_OTHER; kind++) {
        size_t cursor = 0;
        for (const json_t *result; GATHERERS[kind] && (result = collection_next(all, kind, &cursor));)
            if (!GATHERERS[kind](all, result))
                return false;
    }
    return true;
}

static void order_trials(collection *all) {
    for (size_t i = 1; i < all->trial_count; i++) {
        trial *moved = all->trials[i];
        size_t at = i;
        for (; at > 0 && all->trials[at - 1]->count < moved->count; at--)
            all->trials[at] = all->trials[at - 1];
        all->trials[at] = moved;
    }
}

static void name_files(collection *all) {
    bool has_twin[COLLECTION_MAX_FILES] = {0};
    for (size_t i = 0; i < all->file_count; i++)
        for (size_t k = 0; k < all->file_count; k++)
            has_twin[i] |= k != i && strcmp(all->files[i].name, all->files[k].name) == 0;
    label_files(all);
    int colours[2] = {0};
    for (size_t i = 0; i < all->file_count && !all->memory.failed; i++) {
        collected_file *file = &all->files[i];
        if (has_twin[i]) {
            file->label = pool_format(&all->memory, "%s (%.8s)", file->label, file->sha256);
            file->name = pool_format(&all->memory, "%s (%.8s)", file->name, file->sha256);
        }
        file->colour = colours[file->ours]++;
    }
}

static const char *find_title(const collection *all) {
    for (size_t choice = 0; choice < 4; choice++) {
        for (size_t i = 0; i < json_array_size(all->results); i++) {
            const json_t *result = json_array_get(all->results, i);
            const char *names[] = {word_at(result, "model.name"),
                                   word_at(stored_input(result, "reference", NULL), "path"),
                                   word_at(result, "inputs.0.path"), word_at(result, "server.model")};
            if (*file_last_name(names[choice]))
                return file_last_name(names[choice]);
        }
    }
    return "Results";
}

/* Takes `result`. */
static bool add_result(collection *all, json_t *result, const char *path) {
    snug_context *context = all->memory.context;
    if (!result || json_array_append_new(all->results, result) != 0 ||
        !(context->settings.passages || privacy_remove(result)))
        return fail_out_of_memory(context);
    return result_kind_of(result) != RESULT_OTHER ||
           fail(context,
                "%s is a %s; a report draws the results of fit, inspect, compare, gate, bisect, ledger and bench", path,
                word_at(result, "schema"));
}

static bool arrange(collection *all, const char *title) {
    if (!gather(all))
        return false;
    order_trials(all);
    name_files(all);
    all->title = title ? title : find_title(all);
    return !all->memory.failed;
}

bool collection_open(snug_context *context, snug_strings paths, const char *title, collection *out) {
    *out = (collection){.memory = {.context = context}, .results = json_array(), .paths = paths};
    if (paths.count == 0 || paths.count > STORED_MAX_RESULTS)
        return fail(context, "a report takes from 1 to %d results", STORED_MAX_RESULTS);
    for (size_t i = 0, values = 0; i < paths.count; i++) {
        if (!add_result(out, stored_result_read(context, paths.items[i]), paths.items[i]))
            return false;
        if ((values += limited_json_count(json_array_get(out->results, i))) > LIMITED_JSON_MAX_VALUES)
            return fail(context, "the results are past the limit of %d values in all", LIMITED_JSON_MAX_VALUES);
    }
    return arrange(out, title);
}

bool collection_of_result(snug_context *context, json_t *result, const char *const *path, collection *out) {
    *out = (collection){.memory = {.context = context}, .results = json_array(), .paths = {path, 1}};
    return add_result(out, result, *path) && arrange(out, NULL);
}

void collection_close(collection *all) {
    json_decref(all->results);
    pool_free(&all->memory);
}
