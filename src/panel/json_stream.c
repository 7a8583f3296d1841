#include "panel/json_stream.h"

#include "base/limited_json.h"
#include "engine/chat/forms.h"

#include <ctype.h>
#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { JSON_FLAGS = JSON_DECODE_ANY | JSON_ALLOW_NUL | LIMITED_JSON_TOKEN_IDS, LOOKAHEAD = 4096 };

typedef struct {
    size_t length;
    enum { WHOLE, BROKEN, UNFINISHED } state;
} extent;

/* The closing quote, or the line end or zero at which the string breaks off. */
static const char *string_end(const char *quote) {
    const char *at = quote + 1;
    while (*(at += strcspn(at, "\"\\\n")) == '\\')
        at += at[1] ? 2 : 1;
    return at;
}

/* It counts brackets and no more, but stops at what a line that was cut short leaves: a value right after another. */
static extent measure_value(const char *start) {
    if (!strchr("{[\"", *start))
        return (extent){MAX(strcspn(start, ",]\n"), 1), start[strcspn(start, ",]\n")] ? WHOLE : UNFINISHED};
    int depth = 0;
    char before = ':', open[LIMITED_JSON_MAX_DEPTH + 2] = "[";
    const char *at = start;
    for (; *at; at++) {
        if (*at == '"' && *(at = string_end(at)) != '"')
            return (extent){at - start, *at ? BROKEN : UNFINISHED};
        if (*at == '{' || *at == '[') {
            bool may_start = before == ':' || (open[depth] == '[' && (before == '[' || before == ','));
            if (!may_start || depth == LIMITED_JSON_MAX_DEPTH)
                return (extent){at + 1 - start, BROKEN};
            open[++depth] = *at;
        }
        if ((depth -= *at == '}' || *at == ']') <= 0)
            return (extent){at + 1 - start, WHOLE};
        before = (unsigned char)*at > ' ' ? *at : before;
    }
    return (extent){at - start, UNFINISHED};
}

static bool is_surrogate(const char *at, const char *second_digits) {
    return at[0] == '\\' && at[1] == 'u' && tolower((unsigned char)at[2]) == 'd' && at[3] &&
           strchr(second_digits, at[3]) && isxdigit((unsigned char)at[4]) && isxdigit((unsigned char)at[5]);
}

static const char *mend_string(const char *quote, text *out) {
    const char *end = string_end(quote);
    for (const char *at = quote; at < end;) {
        bool is_pair = is_surrogate(at, "89abAB") && is_surrogate(at + 6, "cdefCDEF");
        bool is_lone = !is_pair && is_surrogate(at, "89abcdefABCDEF");
        size_t size = is_pair ? 12 : is_lone ? 6 : *at == '\\' && at[1] ? 2 : 1;
        text_add(out, is_lone ? "\\ufffd" : at, size);
        at += size;
    }
    text_add(out, end, *end != '\0');
    return end + (*end != '\0');
}

static const char *mend_word(const char *word, text *out) {
    size_t size = MAX(strcspn(word, ",:]}[{\" \t\n"), 1);
    char *end = NULL;
    errno = 0;
    bool is_integer = strspn(word, "-0123456789") == size;
    double value = is_integer ? (double)strtoll(word, &end, 10) : strtod(word, &end);
    if (end == word + size && !isfinite(value))
        text_printf(out, "null");
    else
        text_printf(out, end == word + size && is_integer && errno ? "\"%.*s\"" : "%.*s", (int)size, word);
    return word + size;
}

/* Python writes NaN, integers of any size and half characters, and jansson takes none of them. They become null,
 * strings and U+FFFD. */
static json_t *load(const char *bytes, size_t length, json_error_t *error) {
    json_t *value = limited_json_load(bytes, length, JSON_FLAGS, error);
    if (value || json_error_code(error) == json_error_unknown)
        return value;
    text mended = {0};
    for (const char *at = bytes; at < bytes + length;)
        at = *at == '"' ? mend_string(at, &mended) : mend_word(at, &mended);
    value = mended.failed ? NULL : limited_json_load(mended.bytes, mended.length, JSON_FLAGS, error);
    text_free(&mended);
    return value;
}

static json_t *peek_value(const char *start) {
    extent found = measure_value(start);
    return found.state == WHOLE ? load(start, found.length, &(json_error_t){0}) : NULL;
}

/* A list of ids or of messages is one record. `first` is its first element. */
static bool is_one_record(const char *first) {
    if (*first != '{')
        return *first == '-' || isdigit((unsigned char)*first);
    json_t *list = json_pack("[o*]", peek_value(first));
    bool is_chat = chat_form_is_known(list);
    json_decref(list);
    return is_chat;
}

json_t *json_stream_peek(const text_stream *stream) {
    const char *start = string_skip_blanks(stream->bytes);
    if (*start == '[' && !is_one_record(string_skip_blanks(start + 1)))
        start = string_skip_blanks(start + 1);
    return *start == '{' || *start == '[' ? peek_value(start) : NULL;
}

static bool skip_blanks(text_stream *stream) {
    for (size_t blanks = 1; blanks;) {
        if (!text_stream_fill(stream, LOOKAHEAD))
            return false;
        text_stream_skip(stream, blanks = string_skip_blanks(stream->bytes) - stream->bytes);
    }
    return true;
}

/* Widens the window until it holds the value that starts at `offset`. */
static bool reach_end(json_stream *self, size_t offset, extent *out) {
    while ((*out = measure_value(self->text->bytes + offset)).state == UNFINISHED && !self->text->has_ended)
        if (!corpus_widen(self->texts, self->text))
            return false;
    return true;
}

static bool fail_broken(const json_stream *self, size_t line, const char *cause) {
    return fail(self->text->context, "%s, line %zu: broken JSON: %s", self->text->path, line, cause);
}

bool json_stream_next(json_stream *self) {
    text_stream *stream = self->text;
    text_stream_skip(stream, self->length);
    self->length = 0;
    extent found;
    for (bool needs_comma = self->is_in_list; skip_blanks(stream); text_stream_skip(stream, 1)) {
        if (!stream->length)
            return !self->is_in_list ||
                   fail_broken(self, stream->line, "the list does not end; is the file cut short?");
        if (self->is_in_list && (*stream->bytes == ']' || needs_comma)) {
            if (!(self->is_in_list = *stream->bytes != ']') || *stream->bytes == ',') {
                needs_comma = false;
                continue;
            }
            return fail_broken(self, stream->line, "a comma or ']' is expected");
        }
        if (!self->is_in_list && *stream->bytes == '[') {
            size_t first = string_skip_blanks(stream->bytes + 1) - stream->bytes;
            if (!reach_end(self, first, &found))
                return false;
            if ((self->is_in_list = !is_one_record(stream->bytes + first)))
                continue;
        }
        if (!reach_end(self, 0, &found))
            return false;
        self->length = found.length;
        self->is_broken = found.state != WHOLE;
        self->count++;
        return true;
    }
    return false;
}

json_t *json_stream_parse(const json_stream *self) {
    json_error_t error = {0};
    json_t *value = load(self->text->bytes, self->length, &error);
    if (value)
        return value;
    /* An unfinished line shows only on the line after it. */
    bool spans_lines = self->is_in_list || (self->count == 1 && error.line > 2);
    text_make_printable(error.text);
    fail_broken(self, self->text->line + (spans_lines ? MAX(error.line, 1) - 1 : 0), error.text);
    return NULL;
}
