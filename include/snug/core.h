/* Contexts and results, which every command uses. */
#ifndef SNUG_CORE_H
#define SNUG_CORE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Threads, progress and the last error. A context runs one command at a time. */
typedef struct snug_context snug_context;
/* A jansson object, for programs that use that library too. */
typedef struct json_t snug_result;

typedef struct {
    const char *const *items;
    size_t count;
} snug_strings;

/* A whole number for which zero is a value of its own. */
typedef struct {
    bool given;
    int64_t value;
} snug_optional;

typedef struct {
    int64_t threads; /* 0: every core that this process may use */
    const char *cpu; /* scalar, avx2, avx512 or neon; NULL: the best that this processor has */
    uint64_t memory; /* bytes that the work may hold; 0: most of what is free */
    bool force;      /* outputs may replace existing files, though never an input */
    /* Both are called on the thread that runs the command, which is then in the C locale. They may be NULL. */
    void (*progress)(void *user, const char *phase, double fraction);
    void (*note)(void *user, const char *message);
    void *user;
    /* Where the large products run: a GPU by llama.cpp's name for it, or cpu. NULL: a real GPU if there is one. */
    const char *device;
    uint64_t device_memory;       /* bytes of it that the work may hold; 0: most of what is free */
    const struct snug_team *team; /* see team.h; NULL: this process alone */
    /* Whatever is made to be published may name the user's texts and quote them. */
    bool passages;
    /* For the checkpoints that snug does not convert itself: llama.cpp's source, its convert_hf_to_gguf.py, a program
     * that takes the same arguments, or "none". NULL: that of the llama.cpp checkout which snug was built against. */
    const char *converter;
    /* The folder of ik_llama.cpp's llama-perplexity and llama-cli, which confirm the figures of files with its types
     * and give their answers. NULL: such figures are marked as unconfirmed. */
    const char *runtime_tools;
} snug_settings;

typedef enum { SNUG_PASS = 0, SNUG_FAIL = 1, SNUG_ERROR = 2, SNUG_INCONCLUSIVE = 3 } snug_status;

typedef enum {
    SNUG_NO_FAILURE,
    SNUG_BAD_INPUT,     /* an option or a file; also a fault of a disk, a server, a device or llama.cpp */
    SNUG_NOT_FINITE,    /* a model holds or computes a NaN or an infinity */
    SNUG_OUT_OF_MEMORY, /* the machine's, a device's, or what the settings allow */
    SNUG_CANCELLED
} snug_failure;

const char *snug_version(void);
const char *snug_llama_version(void);

/* NULL when memory is out. */
snug_context *snug_context_new(void);
/* After false, the earlier settings still hold. */
bool snug_configure(snug_context *context, const snug_settings *settings);
void snug_context_free(snug_context *context);
/* Why the last call failed, in a line or two. */
const char *snug_error(const snug_context *context);
/* The kind of that failure, for a program to act on. All ranks of a team get the same. */
snug_failure snug_error_kind(const snug_context *context);
/* Makes long work, running or later, fail soon and cleanly. Safe in a signal handler. */
void snug_cancel(snug_context *context);

/* Reads 4GB, 3.5GiB, 900m or plain bytes. K, M, G and T are powers of 1000; with an i, of 1024. */
bool snug_parse_size(const char *text, uint64_t *bytes);
/* The candidate that `word` is most likely a slip for, or NULL. */
const char *snug_nearest_word(const char *word, snug_strings candidates);

/* The caller frees both strings with free(). The JSON is for publishing: unless the command ran with `passages`, it
 * neither names the user's texts nor quotes them. The text is for the user, and does both, as the result itself does.
 */
char *snug_result_json(const snug_result *result);
char *snug_result_text(const snug_result *result);
/* Paths read as in "candidates.0.kld.mean". A missing value gives NaN or NULL. */
double snug_result_number(const snug_result *result, const char *path);
const char *snug_result_string(const snug_result *result, const char *path);
/* From the result's `verdict`; a result without one has passed. With SNUG_ERROR the result is NULL, or holds the work
 * that was finished, and snug_error() has the cause. */
snug_status snug_result_status(const snug_result *result);
void snug_result_free(snug_result *result);

#endif
