/* A command is a table of flags that fills a struct of options, and a call into the library. */
#pragma once

#include "snug.h"

#include <stdio.h>

typedef enum {
    FLAG_SWITCH,   /* bool */
    FLAG_STRING,   /* const char * */
    FLAG_STRINGS,  /* snug_strings: the flag may repeat */
    FLAG_COUNT,    /* int64_t, at least 1; 32k means 32768 */
    FLAG_OPTIONAL, /* snug_optional: any whole number */
    FLAG_REAL,     /* double, above 0 */
    FLAG_SIZE,     /* uint64_t, above 0: 4GB, 3.5GiB */
} flag_kind;

/* `names` reads "-o --output", or "MODEL" for an argument by position, which is required unless it reads "[MODEL]".
 * A table ends with {0}. */
typedef struct {
    const char *names;
    const char *value_name;
    flag_kind kind;
    size_t offset;
    const char *help;
} flag;

typedef struct {
    const char *name; /* one word, or two as in "panel build" */
    const char *summary;
    const char *example;
    const flag *flags;
    size_t options_size;
    snug_result *(*run)(snug_context *context, const void *options);
    /* A table shared with other commands, for a struct that lies within the options. May be NULL. */
    const flag *more_flags;
    size_t more_offset;
} command;

/* Flags that every command takes. */
typedef struct {
    snug_settings settings;
    bool json, quiet, help;
} common_options;

extern const flag COMMON_FLAGS[];
/* Written by the build from commands/NAME.c, each of which defines `const command NAME_command`. Ends with NULL. */
extern const command *const COMMANDS[];

/* Prints its own error. `options` is zeroed; flags_release frees the lists in it. */
bool flags_parse(const command *chosen, int count, char **arguments, common_options *common, void *options);
void flags_release(const command *chosen, void *options);
bool flag_is_positional(const flag *item);

void help_overview(FILE *out);
void help_command(FILE *out, const command *chosen);

/* Progress with the time left, and notes, on standard error. */
typedef struct {
    char phase[96];
    double started, started_at_fraction, shown, last_fraction;
    bool on_terminal, line_open;
} progress_display;

void progress_attach(progress_display *display, snug_settings *settings);
void progress_clear(progress_display *display);
