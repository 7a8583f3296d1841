#include "panel/sources.h"

#include <errno.h>
#include <fts.h>
#include <stdlib.h>
#include <string.h>

static const char SPACE[] = " \t\r\n";

static bool has_extension(const char *name, const char *extension) {
    const char *dot = strrchr(name, '.');
    return dot && strcasecmp(dot, extension) == 0;
}

/* Blank lines at either end do not count, and the text ends in one newline. */
static bool add_text(corpus *texts, const source_file *file, const char *content) {
    const char *start = content + strspn(content, SPACE), *end = start + strlen(start);
    while (strchr(SPACE, end[-1]))
        end--;
    end += strcspn(end, "\r\n");
    while (start > content && start[-1] != '\n')
        start--;
    document item = corpus_new_document(texts, file);
    item.bytes = end - start + 1;
    item.text = *end == '\n' ? start : pool_format(&texts->memory, "%.*s\n", (int)(end - start), start);
    return corpus_add(texts, item);
}

/* A row on each line, with spaces or commas between the ids, in brackets or not. */
static bool add_decimal_ids(corpus *texts, const source_file *file, const char *at) {
    static const char BETWEEN[] = " \t\r,[]";
    int32_t *ids = POOL_ARRAY(&texts->memory, int32_t, strlen(at) / 2 + 1);
    for (size_t line = 1, number = 1; ids && *at; line++, at += *at == '\n') {
        int64_t count = 0;
        while (*(at += strspn(at, BETWEEN)) && *at != '\n') {
            size_t digits = strspn(at, "0123456789");
            if (!digits || digits > 9)
                return fail(texts->memory.context, "%s, line %zu: expected token ids", file->path, line);
            ids[count++] = (int32_t)strtol(at, NULL, 10);
            at += digits;
        }
        if (!count)
            continue;
        document item = corpus_new_document(texts, file);
        item.name = pool_format(&texts->memory, "%s:%zu", file->name, number++);
        item.place = pool_format(&texts->memory, "%s, line %zu", file->path, line);
        item.tokens = (token_row){ids, count};
        if (texts->memory.failed ||
            !corpus_add_tokens(texts, item, texts->request->row_length ? texts->row_length : MAX_ROW_LENGTH))
            return false;
        ids += count;
    }
    return ids != NULL;
}

bool sources_add_content(corpus *texts, const source_file *file, const char *content) {
    if (!content[strspn(content, SPACE)])
        return file->in_folder || fail(texts->memory.context, "%s holds no text", file->path);
    if (has_extension(file->path, ".ids"))
        return add_decimal_ids(texts, file, content);
    /* A folder of source code may hold JSON that is no list of records. */
    bool is_json = has_extension(file->path, ".jsonl") || has_extension(file->path, ".ndjson") ||
                   (has_extension(file->path, ".json") && !file->in_folder) || records_recognise(texts, content);
    return is_json ? records_read(texts, file, content) : add_text(texts, file, content);
}

/* One stream without marks between its documents, so each row counts as one. */
static bool add_binary_ids(corpus *texts, const source_file *file) {
    snug_context *context = texts->memory.context;
    mapped_file mapped;
    if (!file_map(context, file->path, &mapped))
        return false;
    bool ok = (mapped.size % 4 == 0 && mapped.size >= 8 && mapped.size <= PANEL_MAX_FILE_BYTES) ||
              fail(context, "%s has %llu bytes, which is not 2 to %d ids of 4 bytes", file->path,
                   (unsigned long long)mapped.size, PANEL_MAX_FILE_BYTES / 4);
    const int32_t *ids = ok ? pool_copy(&texts->memory, mapped.bytes, mapped.size) : NULL;
    int64_t count = (int64_t)mapped.size / 4, length = texts->row_length;
    file_unmap(&mapped);
    ok = ids != NULL;
    for (int64_t at = 0; ok && at + 1 < count; at += length) {
        document item = corpus_new_document(texts, file);
        item.name = pool_format(&texts->memory, "%s#%lld", file->name, (long long)(at / length) + 1);
        item.place = pool_format(&texts->memory, "%s, row %lld", file->path, (long long)(at / length));
        item.tokens = (token_row){ids + at, MIN(length, count - at)};
        ok = !texts->memory.failed && corpus_add_tokens(texts, item, length);
    }
    if (count > length)
        texts->block_tokens = MAX(texts->block_tokens, length);
    return ok;
}

static bool record_input(corpus *texts, const source_file *file) {
    panel_input input;
    bool ok = panel_describe_input(&texts->memory, file->path, &input);
    input.in_folder = file->in_folder;
    return ok && corpus_add_input(texts, input);
}

/* Files of one name in different places are different documents. */
static const char *unique_name(corpus *texts, const char *name) {
    char *printable = pool_string(&texts->memory, name, strlen(name));
    if (!printable)
        return NULL;
    text_make_printable(printable);
    json_int_t uses = json_integer_value(json_object_get(texts->names, printable)) + 1;
    if (json_object_set_new(texts->names, printable, json_integer(uses)) != 0)
        return fail_null_out_of_memory(texts->memory.context);
    return uses == 1 ? printable : pool_format(&texts->memory, "%s~%lld", printable, (long long)uses);
}

static bool read_file(corpus *texts, source_file file) {
    file.name = unique_name(texts, file.name);
    file.path = pool_string(&texts->memory, file.path, strlen(file.path));
    if (!file.name || !file.path || !context_running(texts->memory.context))
        return false;
    if (has_extension(file.path, ".i32") || has_extension(file.path, ".u32"))
        return add_binary_ids(texts, &file) && record_input(texts, &file);
    const char *content = file_read_text(&texts->memory, file.path, PANEL_MAX_FILE_BYTES, NULL);
    return content && sources_add_content(texts, &file, content) && record_input(texts, &file);
}

static int by_name(const FTSENT **a, const FTSENT **b) {
    return strcmp((*a)->fts_name, (*b)->fts_name);
}

static bool read_folder_entry(corpus *texts, const FTSENT *entry, size_t root_length, const char *domain) {
    if (entry->fts_info == FTS_DNR || entry->fts_info == FTS_ERR || entry->fts_info == FTS_NS ||
        entry->fts_info == FTS_SLNONE)
        return fail(texts->memory.context, "cannot read %s: %s", entry->fts_path,
                    strerror(entry->fts_errno ? entry->fts_errno : ENOENT));
    if (entry->fts_info != FTS_F)
        return true;
    const char *name = entry->fts_path + root_length;
    name += strspn(name, "/");
    if (!domain && entry->fts_level > 1) {
        char *subfolder = pool_string(&texts->memory, name, strcspn(name, "/"));
        if (!subfolder)
            return false;
        text_make_printable(subfolder);
        domain = subfolder;
    }
    return read_file(texts, (source_file){entry->fts_path, name, domain, true});
}

static bool read_folder(corpus *texts, const char *path, const char *domain) {
    snug_context *context = texts->memory.context;
    char *roots[] = {(char *)path, NULL};
    FTS *walk = fts_open(roots, FTS_LOGICAL | FTS_NOCHDIR, by_name);
    if (!walk)
        return fail(context, "cannot read %s: %s", path, strerror(errno));
    size_t before = texts->count, root_length = strlen(path) - (path[strlen(path) - 1] == '/');
    bool ok = true;
    for (FTSENT *entry; ok && (entry = fts_read(walk));) {
        if (entry->fts_level > 0 && entry->fts_name[0] == '.')
            fts_set(walk, entry, FTS_SKIP);
        else
            ok = read_folder_entry(texts, entry, root_length, domain);
    }
    fts_close(walk);
    return ok && (texts->count > before || fail(context, "the folder %s holds no text", path));
}

static bool read_source(corpus *texts, const char *source) {
    const char *path = source;
    char *domain = NULL;
    size_t length = strcspn(source, "=/");
    if (length && source[length] == '=' && !file_exists(source)) {
        path += length + 1;
        if (!(domain = pool_string(&texts->memory, source, length)))
            return false;
        text_make_printable(domain);
    }
    if (file_is_folder(path))
        return read_folder(texts, path, domain);
    return read_file(texts, (source_file){path, file_base_name(path), domain, false});
}

bool sources_read(corpus *texts) {
    const panel_request *request = texts->request;
    for (size_t i = 0; i < request->sources.count; i++)
        if (!read_source(texts, request->sources.items[i]))
            return false;
    for (size_t i = 0; i < request->fields.count; i++)
        if (!json_object_get(texts->fields_seen, request->fields.items[i]))
            return fail(texts->memory.context, "no JSON record has the field '%s'", request->fields.items[i]);
    return true;
}
