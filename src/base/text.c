#include "base/text.h"

#include <ctype.h>
#include <openssl/asn1.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static char *reserve(text *out, size_t more) {
    if (!out->failed && more >= out->capacity - out->length) {
        size_t capacity = 2 * (out->length + more) + 64;
        char *grown = more < SIZE_MAX / 8 ? realloc(out->bytes, capacity) : NULL;
        out->failed = !grown;
        if (grown) {
            out->bytes = grown;
            out->capacity = capacity;
        }
    }
    return out->failed ? NULL : out->bytes + out->length;
}

void text_add(text *out, const void *bytes, size_t length) {
    char *end = reserve(out, length);
    if (!end)
        return;
    if (length)
        memcpy(end, bytes, length);
    end[length] = '\0';
    out->length += length;
}

void text_printf(text *out, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    size_t length = (size_t)vsnprintf(NULL, 0, format, arguments);
    va_end(arguments);
    char *end = reserve(out, length);
    if (!end)
        return;
    va_start(arguments, format);
    vsnprintf(end, length + 1, format, arguments);
    va_end(arguments);
    out->length += length;
}

static size_t decode(const char *bytes, size_t available, unsigned long *code) {
    int length = UTF8_getc((const unsigned char *)bytes, (int)MIN(available, 4), code);
    return length > 0 ? (size_t)length : 0;
}

size_t utf8_character_length(const char *bytes, size_t available) {
    unsigned long code = 0;
    return decode(bytes, available, &code);
}

/* 0 for broken UTF-8, and for characters that steer a terminal or reorder a line. */
static size_t printable_length(const char *string) {
    unsigned long code = 0;
    size_t length = decode(string, strnlen(string, 4), &code);
    bool control = code < 0x20 || (code >= 0x7f && code < 0xa0);
    bool reorders = (code >= 0x2028 && code <= 0x202e) || (code >= 0x2066 && code <= 0x2069);
    return control || reorders ? 0 : length;
}

void text_add_printable(text *out, const char *string, int width) {
    for (const char *at = string ? string : ""; *at;) {
        size_t length = printable_length(at), before = out->length;
        if (length)
            text_add(out, at, length);
        else if (*at == '\n' || *at == '\t')
            text_add(out, *at == '\n' ? "\\n" : "\\t", 2);
        else
            text_printf(out, "\\x%02x", (unsigned char)*at);
        width -= length ? 1 : (int)(out->length - before);
        at += length ? length : 1;
    }
    text_printf(out, "%*s", MAX(width, 0), "");
}

void text_make_printable(char *string) {
    while (*string) {
        size_t length = printable_length(string);
        if (!length)
            *string = '?';
        string += length ? length : 1;
    }
}

void text_add_shell_word(text *out, const char *word) {
    bool plain = *word != '\0';
    for (const char *at = word; *at; at++)
        plain = plain && (isalnum((unsigned char)*at) || strchr("_-./:=,+@%", *at));
    if (plain) {
        text_add(out, word, strlen(word));
        return;
    }
    text_add(out, "'", 1);
    for (const char *at = word; *at;) {
        size_t length = printable_length(at);
        if (*at == '\'')
            text_add(out, "'\\''", 4);
        else if (length)
            text_add(out, at, length);
        else
            text_printf(out, "'$'\\%03o''", (unsigned char)*at);
        at += length ? length : 1;
    }
    text_add(out, "'", 1);
}

char *text_finish(text *out) {
    text_add(out, "", 0);
    char *string = out->bytes;
    if (out->failed) {
        free(string);
        string = NULL;
    }
    *out = (text){0};
    return string;
}

void text_free(text *out) {
    free(out->bytes);
    *out = (text){0};
}

size_t byte_order_mark_length(const char *string) {
    return strncmp(string, "\xef\xbb\xbf", 3) == 0 ? 3 : 0;
}

const char *string_skip_blanks(const char *string) {
    while (byte_order_mark_length(string += strspn(string, " \t\r\n")))
        string += byte_order_mark_length(string);
    return string;
}

bool string_ends_with(const char *string, const char *ending) {
    size_t length = strlen(string), tail = strlen(ending);
    return length >= tail && strcmp(string + length - tail, ending) == 0;
}

size_t string_stem_length(const char *string, const char *ending) {
    size_t length = strlen(string), tail = strlen(ending);
    return length > tail && string_ends_with(string, ending) ? length - tail : length;
}
