/* A context's error, its cancellation and its notes. All other files may call this one. */
#include "base/text.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

const char *snug_error(const snug_context *context) {
    return context->error;
}

snug_failure snug_error_kind(const snug_context *context) {
    return (snug_failure)(context->error_kind == ERROR_OVERFLOW ? ERROR_NOT_FINITE : context->error_kind);
}

void snug_cancel(snug_context *context) {
    atomic_store(&context->cancelled, true);
}

void context_forget_error(snug_context *context) {
    context->cause_start = 0;
    atomic_store(&context->failed, false);
    context->error[0] = context->error_place[0] = '\0';
    context->error_kind = ERROR_NONE;
}

void context_record_error_as(snug_context *context, error_kind kind, const char *format, ...) {
    if (atomic_exchange(&context->failed, true))
        return;
    context->error_kind = kind;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(context->error, sizeof context->error, format, arguments);
    va_end(arguments);
    text_make_printable(context->error);
}

bool fail_within(snug_context *context, const char *format, ...) {
    char place[sizeof context->error_place];
    char cause[sizeof context->error];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(place, sizeof place, format, arguments);
    va_end(arguments);
    memcpy(cause, context->error, sizeof cause);
    error_kind kind = context->error_kind == ERROR_NONE ? ERROR_ORDINARY : context->error_kind;
    size_t cause_start = context->cause_start + MIN(strlen(place), sizeof cause / 2) + strlen(": ");
    context_forget_error(context);
    context_record_error_as(context, kind, "%.*s: %s", (int)sizeof cause / 2, place, cause);
    context->cause_start = MIN(cause_start, strlen(context->error));
    return fail_blaming(context, place);
}

const char *context_error_cause(const snug_context *context) {
    return context->error + context->cause_start;
}

bool fail_blaming(snug_context *context, const char *place) {
    snprintf(context->error_place, sizeof context->error_place, "%s", place);
    return false;
}

error_kind context_error_kind(const snug_context *context) {
    return context->error_kind;
}

bool context_error_lies_in(const snug_context *context, const char *place) {
    return strcmp(context->error_place, place) == 0;
}

bool context_running(snug_context *context) {
    return !atomic_load(&context->cancelled) || fail_as(context, ERROR_CANCELLED, "interrupted");
}

void context_note(snug_context *context, const char *format, ...) {
    if (!context->settings.note)
        return;
    char message[4096];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    text_make_printable(message);
    context->settings.note(context->settings.user, message);
}
