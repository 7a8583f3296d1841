#include "base/text_stream.h"

#include "base/file.h"
#include "base/input_watch.h"
#include "base/noted_file.h"
#include "base/size.h"
#include "base/team.h"
#include "base/text.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>

enum { CHUNK = 1 << 18, LONGEST_CHARACTER = 4, GZIP_WINDOW = MAX_WBITS + 16 };

/* Bytes go from the file to `stored`, are unpacked to `plain`, and are cleaned into `window`. */
typedef struct text_source {
    int descriptor;
    const noted_file *replayed;
    uint64_t pipe_bytes; /* 0 for a file, and for a pipe that proved too long */
    text piped, window;
    hasher state;
    z_stream unpacking; /* its input is what is left of `stored`, also where nothing is packed */
    bool is_gzip, is_within_member, is_drained, is_started, cr_ends_lines;
    char opening[8];
    size_t plain_length;
    uint8_t stored[CHUNK];
    char plain[CHUNK + 1];
} text_source;

static bool read_stored(text_stream *self) {
    text_source *source = self->source;
    size_t count = 0;
    if (source->replayed) {
        count = MIN(CHUNK, source->replayed->size - self->size);
        memcpy(source->stored, source->replayed->bytes + self->size, count);
    }
    for (ssize_t got = 1; !source->replayed && got && count < CHUNK; count += got) {
        got = read(source->descriptor, source->stored + count, CHUNK - count);
        if (got < 0)
            return context_running(self->context) &&
                   fail(self->context, "cannot read %s: %s", self->path, strerror(errno));
    }
    source->is_drained = count < CHUNK;
    source->unpacking.next_in = source->stored;
    source->unpacking.avail_in = count;
    hasher_add(&source->state, source->stored, count);
    if ((self->size += count) > source->pipe_bytes) {
        source->pipe_bytes = 0;
        text_free(&source->piped);
    } else {
        text_add(&source->piped, source->stored, count);
    }
    return !source->piped.failed || fail_out_of_memory(self->context);
}

/* Fills `plain`, unless the file ends first. */
static bool unpack(text_stream *self) {
    text_source *source = self->source;
    z_stream *flow = &source->unpacking;
    while (source->plain_length < CHUNK) {
        if (!flow->avail_in && !source->is_drained && !read_stored(self))
            return false;
        if (!flow->avail_in && !source->is_within_member)
            break;
        flow->next_out = (uint8_t *)source->plain + source->plain_length;
        flow->avail_out = CHUNK - source->plain_length;
        if (!source->is_gzip) {
            size_t count = MIN(flow->avail_in, flow->avail_out);
            memcpy(flow->next_out, flow->next_in, count);
            flow->next_in += count;
            flow->avail_in -= count;
            source->plain_length += count;
            continue;
        }
        int status = inflate(flow, Z_NO_FLUSH);
        if (status != Z_OK && (status != Z_STREAM_END || inflateReset(flow) != Z_OK))
            return fail(self->context, "%s is a gzip file that is %s", self->path,
                        status == Z_BUF_ERROR ? "cut short" : "damaged");
        source->is_within_member = status == Z_OK;
        source->plain_length = CHUNK - flow->avail_out;
    }
    return true;
}

static size_t count_lines(const char *bytes, size_t length) {
    size_t count = 0;
    for (const char *end = bytes + length; (bytes = memchr(bytes, '\n', end - bytes)); bytes++)
        count++;
    return count;
}

static bool refuse_encoding(const text_stream *self) {
#define MAGIC(bytes) bytes, sizeof(bytes) - 1
    static const char AS_UTF8[] = "save it as UTF-8", UNPACK[] = "unpack it";
    static const struct {
        const char *magic;
        size_t length; /* '?' stands for any byte but zero */
        const char *name, *remedy, *command;
    } FORMATS[] = {
        {MAGIC("\xff\xfe\0\0"), "UTF-32", AS_UTF8, "iconv -f UTF-32 -t UTF-8"},
        {MAGIC("\xff\xfe"), "UTF-16", AS_UTF8, "iconv -f UTF-16 -t UTF-8"},
        {MAGIC("\xfe\xff"), "UTF-16", AS_UTF8, "iconv -f UTF-16 -t UTF-8"},
        {MAGIC("?\0?\0?\0"), "UTF-16", AS_UTF8, "iconv -f UTF-16LE -t UTF-8"},
        {MAGIC("\0?\0?\0?"), "UTF-16", AS_UTF8, "iconv -f UTF-16BE -t UTF-8"},
        {MAGIC("PAR1"), "Parquet", "save it as JSON Lines",
         "python3 -c 'import sys, pandas; pandas.read_parquet(sys.argv[1]).to_json(sys.stdout, orient=\"records\", "
         "lines=True)'"},
        {MAGIC("\x28\xb5\x2f\xfd"), "Zstandard", UNPACK, "zstd -dc"},
        {MAGIC("\3757zXZ"), "xz", UNPACK, "xz -dc"},
        {MAGIC("BZh?1AY"), "bzip2", UNPACK, "bzip2 -dc"},
        {MAGIC("PK\3\4"), "a zip archive", UNPACK, "unzip -p"},
    };
    const char *opening = self->source->opening;
    for (size_t i = 0; i < COUNT_OF(FORMATS); i++) {
        size_t at = 0;
        while (at < FORMATS[i].length &&
               (FORMATS[i].magic[at] == '?' ? opening[at] != 0 : opening[at] == FORMATS[i].magic[at]))
            at++;
        if (at < FORMATS[i].length)
            continue;
        text command = {0};
        text_printf(&command, self->source->is_gzip ? "gzip -dc " : "%s ", FORMATS[i].command);
        text_add_shell_word(&command, self->path);
        if (self->source->is_gzip)
            text_printf(&command, " | %s /dev/stdin", FORMATS[i].command);
        context_record_error(self->context, "%s is not UTF-8 text but %s; %s: %s > NEW_FILE", self->path,
                             FORMATS[i].name, FORMATS[i].remedy, command.failed ? "" : command.bytes);
        text_free(&command);
        return false;
    }
    return fail(self->context, "%s is not UTF-8 text (line %zu); save it as UTF-8", self->path,
                self->line + count_lines(self->source->window.bytes, self->source->window.length));
}

/* Of whole words of ASCII that hold neither a zero nor a CR. A byte that is zero borrows when one is taken from it. */
static size_t ordinary_length(const char *bytes, size_t length) {
    const uint64_t ones = UINT64_MAX / 0xff;
    size_t at = 0;
    for (uint64_t word; at + sizeof word <= length; at += sizeof word) {
        memcpy(&word, bytes + at, sizeof word);
        if ((word | (word - ones) | ((word ^ '\r' * ones) - ones)) & 0x80 * ones)
            break;
    }
    return at;
}

/* A character or a CRLF that the chunk's end may cut waits for the next chunk. */
static bool clean(text_stream *self, bool is_last) {
    text_source *source = self->source;
    char *plain = source->plain;
    size_t length = MIN(source->plain_length, CHUNK), at = 0, taken = 0, size = 1;
    plain[length] = '\0';
    if (!source->is_started) {
        memcpy(source->opening, plain, MIN(length, sizeof source->opening));
        /* Beside other line ends a lone CR is content, as in a log of progress bars. */
        source->cr_ends_lines = !memchr(plain, '\n', length);
        source->is_started = true;
        at = taken = byte_order_mark_length(plain);
    }
    for (size_t end = is_last ? length : length - LONGEST_CHARACTER; size && at < end; at += size) {
        at += ordinary_length(plain + at, end - at);
        uint8_t byte = plain[at];
        if (at == end)
            break;
        size = byte < 0x80 ? byte != 0 : utf8_character_length(plain + at, length - at);
        if (byte == '\r' && plain[at + 1] == '\n') {
            text_add(&source->window, plain + taken, at - taken);
            taken = at + 1;
        } else if (byte == '\r' && source->cr_ends_lines) {
            plain[at] = '\n';
        }
    }
    text_add(&source->window, plain + taken, at - taken);
    memmove(plain, plain + at, source->plain_length = length - at);
    return (!source->window.failed || fail_out_of_memory(self->context)) && (size || refuse_encoding(self));
}

static bool finish_reading(text_stream *self) {
    text_source *source = self->source;
    self->has_ended = true;
    bool ok = hasher_finish(self->context, &source->state, &self->hash);
    source->state = (hasher){0};
    return ok && input_release(self->context, self->path) &&
           (!source->pipe_bytes || file_note(self->context, NOTED_PIPE, self->path, source->piped.bytes, self->size));
}

bool text_stream_fill(text_stream *self, size_t wanted) {
    if (self->has_ended || self->length >= wanted)
        return true;
    text *window = &self->source->window;
    if (window->bytes)
        memmove(window->bytes, self->bytes, self->length + 1);
    window->length = self->length;
    bool ok = true;
    while (ok && !self->has_ended && window->length < wanted) {
        ok = context_running(self->context) && unpack(self);
        bool is_last = self->source->plain_length < CHUNK;
        ok = ok && clean(self, is_last) && (!is_last || finish_reading(self));
    }
    self->bytes = window->bytes ? window->bytes : "";
    self->length = window->length;
    return ok;
}

void text_stream_skip(text_stream *self, size_t count) {
    self->line += count_lines(self->bytes, count);
    self->bytes += count;
    self->length -= count;
}

text_stream text_stream_of(snug_context *context, const char *path, const char *string) {
    return (text_stream){context, path, string, strlen(string), .line = 1, .has_ended = true};
}

bool text_stream_open(snug_context *context, const char *path, uint64_t pipe_bytes, text_stream *out) {
    *out = (text_stream){context, path, "", .line = 1};
    bool is_pipe = file_exists(path) && !file_is_ordinary(path) && !file_is_folder(path);
    if (is_pipe && team_size(context) > 1)
        return fail(context, "%s is a pipe or a device, and every rank must read it; save it to a file", path);
    text_source *source = out->source = calloc(1, sizeof *source);
    if (!source)
        return fail_out_of_memory(context);
    source->replayed = file_noted(context, NOTED_PIPE, path);
    source->pipe_bytes = is_pipe && !source->replayed ? pipe_bytes : 0;
    source->descriptor = source->replayed ? -1 : open(path, O_RDONLY | O_CLOEXEC);
    if (!source->replayed && source->descriptor < 0)
        return fail(context, "cannot read %s: %s", path, strerror(errno));
    if ((!source->replayed && !input_note_reading(context, path, source->descriptor)) || !read_stored(out))
        return false;
    source->is_gzip = memcmp(source->stored, "\x1f\x8b", 2) == 0;
    return !source->is_gzip || inflateInit2(&source->unpacking, GZIP_WINDOW) == Z_OK || fail_out_of_memory(context);
}

void text_stream_close(text_stream *self) {
    text_source *source = self->source;
    if (!source)
        return;
    if (source->descriptor >= 0)
        close(source->descriptor);
    if (source->is_gzip)
        inflateEnd(&source->unpacking);
    if (source->state.openssl)
        hasher_finish(self->context, &source->state, &(digest){0});
    text_free(&source->piped);
    text_free(&source->window);
    free(source);
    self->source = NULL;
}

static bool require_within(snug_context *context, const char *path, uint64_t size, uint64_t limit) {
    return size <= limit || fail(context, "%s is larger than the limit of %s", path, size_describe(limit).text);
}

char *file_read_text(pool *memory, const char *path, uint64_t limit, size_t *length) {
    snug_context *context = memory->context;
    struct stat status;
    text_stream stream = {0};
    bool ok = require_within(context, path, stat(path, &status) == 0 ? status.st_size : 0, limit) &&
              text_stream_open(context, path, limit, &stream) && text_stream_fill(&stream, MAX(limit, limit + 1)) &&
              require_within(context, path, MAX(stream.length, stream.size), limit);
    char *whole = ok ? pool_string(memory, stream.bytes, stream.length) : NULL;
    if (whole && length)
        *length = stream.length;
    text_stream_close(&stream);
    return whole;
}
