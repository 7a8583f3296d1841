/* `snug report --verify`: the hashes that results record, against the files at hand. */
#include "base/file.h"
#include "format/logit_dump.h"
#include "format/model_file.h"
#include "report/privacy.h"

#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { MAX_RECORDS = 1 << 16, MAX_NAMESAKES = 1024, USUAL_PLACES = 3 };

typedef struct {
    const char *path;
    bool is_recorded;
} named_model;

typedef struct {
    pool memory;
    const char *results[STORED_MAX_RESULTS], *folders[STORED_MAX_RESULTS];
    named_model *models;
    size_t result_count, folder_count, model_count;
    json_t *hashes; /* by length and path, so that no file is read twice */
    json_t *sizes;  /* by folder, then by size: the paths of its files */
    json_t *files;
    bool differs;
} verification;

/* One result, and what it records as {path, bytes, sha256, role}. */
typedef struct {
    const char *path;
    const json_t *result;
    json_t *records;
} subject;

static bool is_header(const json_t *record) {
    return strstr(word_at(record, "role"), "header");
}

/* Of the record's length if it is a header, else of the whole. Empty if the sizes already differ. */
static const char *hash_as_recorded(verification *self, const char *path, const json_t *record) {
    snug_context *context = self->memory.context;
    struct stat status;
    double bytes = snug_result_number(record, "bytes");
    if (stat(path, &status) != 0 ||
        !(is_header(record) ? bytes >= 0 && bytes <= (double)status.st_size : bytes == (double)status.st_size))
        return "";
    const char *key = pool_format(&self->memory, "%.0f %s", bytes, path);
    if (!key || json_object_get(self->hashes, key))
        return json_string_value(json_object_get(self->hashes, key));
    digest hash;
    mapped_file file = {0};
    bool ok =
        bytes == (double)status.st_size
            ? hash_file(context, path, &hash, NULL)
            : file_map(context, path, &file) && hash_bytes(context, file.bytes, MIN((uint64_t)bytes, file.size), &hash);
    file_unmap(&file);
    ok = ok &&
         (json_object_set_new_nocheck(self->hashes, key, json_string(hash.hex)) == 0 || fail_out_of_memory(context));
    return ok ? json_string_value(json_object_get(self->hashes, key)) : NULL;
}

static bool matches(verification *self, const char *path, const json_t *record) {
    const char *hash = hash_as_recorded(self, path, record);
    self->memory.failed |= !hash;
    return hash && *hash && word_is(record, "sha256", hash);
}

/* A result may record two files of one name, from different folders. */
static bool is_a_namesake(verification *self, const subject *read, const char *path) {
    for (size_t i = 0; i < json_array_size(read->records) && i < MAX_NAMESAKES; i++) {
        const json_t *record = json_array_get(read->records, i);
        if (!is_header(record) && strcmp(file_base_name(word_at(record, "path")), file_base_name(path)) == 0 &&
            matches(self, path, record))
            return true;
    }
    return false;
}

static const char *folder_at(verification *self, const subject *read, size_t index) {
    return self->folder_count ? self->folders[index] : index == 0 ? file_parent(&self->memory, read->path) : ".";
}

/* The file at `index` among the places where a record's file may be, or NULL. What lies beside the result comes first:
 * it is what its publisher uploads, and what a downloader has. */
static const char *place_at(verification *self, const subject *read, const char *recorded, size_t index) {
    const char *folder = folder_at(self, read, index);
    const char *name = file_base_name(recorded), *path = recorded;
    if (self->folder_count || index != 1)
        path = !folder ? NULL : strcmp(folder, ".") == 0 ? name : pool_format(&self->memory, "%s/%s", folder, name);
    return path && file_is_ordinary(path) ? path : NULL;
}

static const char *find_by_name(verification *self, const subject *read, const json_t *record) {
    for (size_t i = 0; i < (self->folder_count ? self->folder_count : USUAL_PLACES); i++) {
        const char *path = place_at(self, read, word_at(record, "path"), i);
        /* A file that was one of a folder's, such as its README.md, is not known by its name alone. */
        bool may_differ =
            path && (!json_is_true(json_object_get(record, "in_folder")) || word_is(record, "path", path));
        if (path && (matches(self, path, record) || (may_differ && !is_a_namesake(self, read, path))))
            return path;
    }
    return NULL;
}

static const char *size_key(verification *self, double bytes) {
    const char *key = pool_format(&self->memory, "%.0f", bytes);
    return key ? key : "";
}

static void list_by_size(verification *self, const char *path, json_t *listing) {
    struct stat status;
    if (stat(path, &status) != 0 || !S_ISREG(status.st_mode) || access(path, R_OK) != 0)
        return;
    const char *key = size_key(self, (double)status.st_size);
    if (!json_object_get(listing, key))
        json_object_set_new(listing, key, json_array());
    self->memory.failed |= json_array_append_new(json_object_get(listing, key), json_string_nocheck(path)) != 0;
}

/* Borrowed. Each folder is listed once. */
static const json_t *files_of_size(verification *self, const char *folder, double bytes) {
    if (!json_object_get(self->sizes, folder)) {
        self->memory.failed |= json_object_set_new_nocheck(self->sizes, folder, json_object()) != 0;
        snug_strings paths = list_entries(&self->memory, folder, "");
        for (size_t i = 0; i < paths.count; i++)
            list_by_size(self, paths.items[i], json_object_get(self->sizes, folder));
    }
    return json_object_get(json_object_get(self->sizes, folder), size_key(self, bytes));
}

/* For a file whose name the result leaves out. */
static const char *find_by_hash(verification *self, const subject *read, const json_t *record) {
    for (size_t i = 0; i < (self->folder_count ? self->folder_count : USUAL_PLACES); i++) {
        const char *folder = folder_at(self, read, i);
        const json_t *paths = folder ? files_of_size(self, folder, snug_result_number(record, "bytes")) : NULL;
        for (size_t k = 0; k < json_array_size(paths); k++)
            if (matches(self, word_at(json_array_get(paths, k), ""), record))
                return word_at(json_array_get(paths, k), "");
    }
    return NULL;
}

/* Sets `found`, and gives the status. */
static const char *check_record(verification *self, const subject *read, const json_t *record, const char **found) {
    const char *agreement = is_header(record) ? "header matches" : "matches";
    *found = NULL;
    for (size_t i = 0; i < self->model_count; i++) {
        named_model *model = &self->models[i];
        if (matches(self, model->path, record)) {
            model->is_recorded = true;
            *found = model->path;
        }
    }
    if (*found)
        return agreement;
    if (record_is_built_in(record))
        return "not checked";
    const char *path = (word_is(record, "path", PRIVATE_PATH) ? find_by_hash : find_by_name)(self, read, record);
    /* The hash of a dump covers all the files that its plan lists. */
    bool is_side = word_is(record, "role", "reference") || word_is(record, "role", "candidate");
    if (is_side && json_object_get(read->result, "reference") &&
        (path ? dump_is_plan(path) : file_is_folder(word_at(record, "path"))))
        return "not checked";
    *found = path;
    return !path ? "absent" : matches(self, path, record) ? agreement : "differs";
}

static void add_record(subject *read, const json_t *described, const char *role, bool *ok) {
    if (!*word_at(described, "sha256"))
        return;
    json_t *record = json_copy((json_t *)described);
    *ok &= json_object_set_new(record, "role", json_string(role)) == 0;
    *ok &= json_array_append_new(read->records, record) == 0;
}

static bool list_records(snug_context *context, subject *read) {
    json_t *outputs = stored_outputs(read->result), *inputs = json_object_get(read->result, "inputs");
    bool ok = outputs && (json_array_size(outputs) + json_array_size(inputs) <= MAX_RECORDS ||
                          fail(context, "%s records more than %d files", read->path, MAX_RECORDS));
    for (size_t i = 0; ok && i < json_array_size(outputs); i++)
        add_record(read, json_array_get(outputs, i), "output", &ok);
    for (size_t i = 0; ok && i < json_array_size(inputs); i++)
        add_record(read, json_array_get(inputs, i), word_at(json_array_get(inputs, i), "role"), &ok);
    add_record(read, json_object_get(read->result, "baseline_imatrix"), "imatrix", &ok);
    json_decref(outputs);
    return ok || fail_out_of_memory(context);
}

/* The figures are about what a result wrote, or else about its candidates, or else about whatever it read. */
static const char *measured_role(const subject *read) {
    return word_is(read->records, "0.role", "output")      ? "output"
           : stored_input(read->result, "candidate", NULL) ? "candidate"
                                                           : NULL;
}

static bool add_line(verification *self, const char *result, const json_t *record, const char *found,
                     const char *status) {
    json_t *line = json_pack("{s:o, s:s?, s:s?, s:s?, s:o, s:s}", "result", result_text(result), "role",
                             snug_result_string(record, "role"), "path", snug_result_string(record, "path"), "sha256",
                             snug_result_string(record, "sha256"), "found", result_text(found), "status", status);
    return result_append(self->memory.context, self->files, line);
}

static bool verify_result(verification *self, const char *path, json_t *unconfirmed) {
    snug_context *context = self->memory.context;
    json_t *result = stored_result_read(context, path);
    subject read = {path, result, json_array()};
    bool ok = result && list_records(context, &read);
    json_t *is_whole = json_object(); /* by the hash of each model that was measured: all its parts are at hand */
    const char *role = ok ? measured_role(&read) : NULL;
    for (size_t i = 0; ok && i < json_array_size(read.records); i++) {
        const json_t *record = json_array_get(read.records, i);
        const char *found = NULL, *status = check_record(self, &read, record, &found);
        self->differs |= strcmp(status, "differs") == 0;
        const char *model = result_model_hash(record);
        if ((!role || word_is(record, "role", role)) && !json_is_false(json_object_get(is_whole, model)))
            ok = json_object_set_new(is_whole, model, json_boolean(found)) == 0 || fail_out_of_memory(context);
        ok = ok && !self->memory.failed && add_line(self, path, record, found, status) && context_running(context);
    }
    bool confirmed = false;
    for (void *at = json_object_iter(is_whole); at; at = json_object_iter_next(is_whole, at))
        confirmed |= json_is_true(json_object_iter_value(at));
    json_decref(is_whole);
    /* A server's speed is tied to no file. */
    if (ok && !confirmed && json_array_size(read.records))
        ok = result_append(context, unconfirmed, result_text(path));
    json_decref(read.records);
    json_decref(result);
    return ok;
}

/* One part stands for all that lie beside it. */
static bool add_named_model(verification *self, const char *path) {
    for (size_t i = 0; i < self->model_count; i++)
        if (strcmp(self->models[i].path, path) == 0)
            return true;
    size_t count = 0;
    const char **parts = model_part_paths(&self->memory, path, &count);
    for (size_t i = 0; parts && i < count; i++) {
        if (!file_is_ordinary(parts[i]))
            continue;
        if (!(self->models = pool_grow(&self->memory, self->models, self->model_count, sizeof *self->models)))
            return false;
        self->models[self->model_count++] = (named_model){.path = parts[i]};
    }
    return parts;
}

/* A failed download is no GGUF, whatever its name says. */
static bool sort_paths(verification *self, snug_strings paths) {
    snug_context *context = self->memory.context;
    if (paths.count > STORED_MAX_RESULTS)
        return fail(context, "--verify takes up to %d paths", STORED_MAX_RESULTS);
    for (size_t i = 0; i < paths.count; i++) {
        const char *path = paths.items[i], *ending = strrchr(path, '.');
        if (file_is_folder(path))
            self->folders[self->folder_count++] = path;
        else if (!file_is_ordinary(path) || !(model_has_magic(path) || (ending && strcasecmp(ending, ".gguf") == 0)))
            self->results[self->result_count++] = path;
        else if (!add_named_model(self, path))
            return false;
    }
    return self->result_count || fail(context, "--verify needs a result, as in: snug report --verify fit.json");
}

snug_result *snug_verify(snug_context *context, snug_strings paths) {
    BEGIN_COMMAND(context);
    verification self = {.memory = {.context = context}, .hashes = json_object(), .sizes = json_object()};
    json_t *result = result_new(context, "snug.verify/1");
    bool ok = result && sort_paths(&self, paths) && result_set(context, result, "files", json_array()) &&
              result_set(context, result, "unconfirmed", json_array());
    self.files = json_object_get(result, "files");
    json_t *unconfirmed = json_object_get(result, "unconfirmed");
    for (size_t i = 0; ok && i < self.result_count; i++)
        ok = verify_result(&self, self.results[i], unconfirmed);
    for (size_t i = 0; ok && i < self.model_count; i++) {
        self.differs |= !self.models[i].is_recorded;
        ok = self.models[i].is_recorded || add_line(&self, NULL, NULL, self.models[i].path, "not recorded");
    }
    bool is_open = json_array_size(unconfirmed) || !json_array_size(self.files);
    ok = ok && result_set(context, result, "verdict",
                          json_string(self.differs ? "FAIL"
                                      : is_open    ? "INCONCLUSIVE"
                                                   : "PASS"));
    json_decref(self.hashes);
    json_decref(self.sizes);
    pool_free(&self.memory);
    return result_finish(result, ok);
}
