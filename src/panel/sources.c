#include "panel/sources.h"

#include "panel/built_in.h"

#include <errno.h>
#include <fts.h>
#include <stdlib.h>
#include <string.h>

enum { PEEKED_BYTES = 1 << 20, KEPT_PIPE_BYTES = 16 << 20 };

static const char SPACE[] = " \t\r\n";

static bool has_extension(const char *name, const char *extension) {
    size_t length = string_stem_length(name, ".gz"), size = strlen(extension);
    return length >= size && strncasecmp(name + length - size, extension, size) == 0;
}

static bool skip_blank_lines(text_stream *stream) {
    for (size_t skipped = 1; skipped;) {
        if (!text_stream_fill(stream, PEEKED_BYTES))
            return false;
        skipped = strspn(stream->bytes, SPACE);
        while (skipped && skipped < stream->length && stream->bytes[skipped - 1] != '\n')
            skipped--;
        text_stream_skip(stream, skipped);
    }
    return true;
}

static bool read_stream(corpus *texts, const source_file *file, text_stream *stream) {
    if (!skip_blank_lines(stream))
        return false;
    if (!stream->length)
        return file->in_folder || fail(texts->memory.context, "%s holds no text", file->path);
    if (has_extension(file->path, ".ids"))
        return decimal_ids_read(texts, file, stream);
    /* A folder of source code may hold JSON that is no list of records. */
    if (has_extension(file->path, ".jsonl") || has_extension(file->path, ".ndjson") ||
        (has_extension(file->path, ".json") && !file->in_folder) || records_recognise(texts, file, stream))
        return records_read(texts, file, stream);
    document item;
    return corpus_new_document(texts, file, &item) && corpus_read_text(texts, item, stream);
}

/* Beside the user's text, its domains get names of their own. */
static bool read_built_in(corpus *texts, bool is_alone) {
    bool calibrates = texts->request->built_in == BUILT_IN_CALIBRATION;
    const char *folder = calibrates ? "calibration/" : "held-out/";
    panel_input input = {.path = calibrates ? "built-in:calibration" : "built-in:held-out"};
    hasher state = {0};
    bool ok = true;
    for (const built_in_file *stored = BUILT_IN_FILES; ok && stored->path; stored++) {
        if (strncmp(stored->path, folder, strlen(folder)) != 0)
            continue;
        const char *name = stored->path + strlen(folder);
        built_in_domain domain = built_in_domain_of(name);
        source_file file = {name, pool_format(&texts->memory, "%s%s", is_alone ? "" : "built-in/", name),
                            .domain = pool_format(&texts->memory, "%s%s", is_alone ? "" : "built-in-", domain.name)};
        text_stream stream = text_stream_of(texts->memory.context, name, stored->content);
        hasher_add(&state, stream.bytes, stream.length);
        input.bytes += stream.length;
        int index = texts->memory.failed ? -1 : corpus_domain(texts, file.domain);
        if (index >= 0)
            texts->built_in_shares[index] = domain.share;
        ok = index >= 0 && read_stream(texts, &file, &stream);
    }
    return hasher_finish(texts->memory.context, &state, &input.hash) && ok && corpus_add_input(texts, input);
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
    panel_input input = {.path = file.path};
    text_stream stream = {0};
    bool ok = false;
    if (has_extension(file.path, ".i32") || has_extension(file.path, ".u32")) {
        ok = (!string_ends_with(file.path, ".gz") ||
              fail(texts->memory.context, "%s: binary ids cannot be gzipped; unpack them with gunzip", file.path)) &&
             binary_ids_read(texts, &file) && panel_describe_input(&texts->memory, file.path, &input);
    } else {
        ok = text_stream_open(texts->memory.context, file.path, KEPT_PIPE_BYTES, &stream) &&
             read_stream(texts, &file, &stream);
        input.hash = stream.hash;
        input.bytes = stream.size;
    }
    text_stream_close(&stream);
    input.in_folder = file.in_folder;
    return ok && corpus_add_input(texts, input);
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
    size_t before = texts->read.added, root_length = strlen(path) - (path[strlen(path) - 1] == '/');
    bool ok = true;
    for (FTSENT *entry; ok && (entry = fts_read(walk));) {
        if (entry->fts_level > 0 && entry->fts_name[0] == '.')
            fts_set(walk, entry, FTS_SKIP);
        else
            ok = read_folder_entry(texts, entry, root_length, domain);
    }
    fts_close(walk);
    return ok && (texts->read.added > before || fail(context, "the folder %s holds no text", path));
}

static bool read_source(corpus *texts, const char *source) {
    if (panel_source_is_built_in(source))
        return read_built_in(texts, texts->request->sources.count == 1);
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
    if (!request->sources.count && !read_built_in(texts, true))
        return false;
    for (size_t i = 0; i < request->sources.count; i++)
        if (!read_source(texts, request->sources.items[i]))
            return false;
    for (size_t i = 0; i < request->fields.count; i++)
        if (!json_object_get(texts->fields_seen, request->fields.items[i]))
            return fail(texts->memory.context, "no JSON record has the field '%s'", request->fields.items[i]);
    return sample_finish(&texts->read);
}
