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
    FLAG_MEMORY,   /* the same, but as memory is sold: 16GB is 16 GiB */
    FLAG_MEMORIES, /* SNUG_MAX_GPUS of those: the flag may repeat */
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

/* A row of a table that starts a group in --help and the man page. The most used groups come first. */
#define HEADING(title) {.names = "", .help = (title)}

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
    bool takes_pasted_flags; /* the rest of llama-server's, into the snug_serving at `more_offset` */
    bool splits;             /* across ranks */
    size_t words_offset;     /* of the snug_strings in the options that get the command's own words; 0 for none */
} command;

/* Defines a command that hands the options of its file's FLAGS to `call`. The rest are its other fields. */
#define COMMAND(variable, call, options_type, ...)                                                                     \
    static snug_result *run(snug_context *context, const void *options) {                                              \
        return call(context, (const options_type *)options);                                                           \
    }                                                                                                                  \
    const command variable = {.flags = FLAGS, .options_size = sizeof(options_type), .run = run, __VA_ARGS__}

/* Flags that every command takes. */
typedef struct {
    snug_settings settings;
    bool json, quiet, help;
    /* If given, it gets the words that went to the command's own flags, without servers' addresses. */
    const char **own_words;
    size_t own_word_count;
} common_options;

extern const flag COMMON_FLAGS[];
/* Written by the build from commands/NAME.c, each of which defines `const command NAME_command`. Ends with NULL. */
extern const command *const COMMANDS[];

/* The command that `words` start with, or NULL. `length` is how many of them name it. */
const command *command_find(int count, char **words, int *length);
bool word_asks_for_help(const char *word);
/* As "panel build" is in "panel". */
bool command_is_in_group(const command *item, const char *group);
/* For words that name none: lists a group's commands or suggests one, and gives the exit status. */
int command_explain_unknown(int count, char **words);
/* "snug: MESSAGE" on standard error, harmless to a terminal. Always false. */
bool complain(const char *format, ...) __attribute__((format(printf, 1, 2)));
/* From now on a crash ends with a message; one inside llama.cpp, with the status of an error. */
void crashes_explain(void);

enum { MAX_SPELLINGS = 256, MAX_SPELLING_LENGTH = 48 };

/* Every spelling of every flag that a command takes. */
typedef struct {
    char names[MAX_SPELLINGS][MAX_SPELLING_LENGTH];
    const flag *flags[MAX_SPELLINGS];
    size_t offsets[MAX_SPELLINGS]; /* within the options, or within common_options from `first_common` on */
    size_t count, first_borrowed, first_common;
} spellings;

void spellings_list(const command *chosen, spellings *all);
/* `all->count` if there is none. */
size_t spellings_find(const spellings *all, const char *name);

/* Prints its own error. `options` is zeroed; flags_release frees the lists in it. */
bool flags_parse(const command *chosen, int count, char **arguments, common_options *common, void *options);
void flags_release(const command *chosen, void *options);
bool flag_is_positional(const flag *item);

extern const char HELP_PURPOSE[];
void help_overview(FILE *out);
/* "snug fit MODEL [FLAGS]" */
void help_usage(FILE *out, const command *chosen);
void help_command(FILE *out, const command *chosen);
void man_page(FILE *out);
/* What may stand for the last of `words`, a line each: the word, a tab, and what it does. */
void complete_words(FILE *out, int count, char **words);

/* Progress with the time left, and notes, on standard error. */
typedef struct {
    char phase[96];
    double started, started_at_fraction, shown, last_fraction;
    bool on_terminal, line_open;
} progress_display;

void progress_attach(progress_display *display, snug_settings *settings);
void progress_clear(progress_display *display);
