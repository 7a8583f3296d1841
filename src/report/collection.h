/* What a set of results says together: the files that they speak of, and which figures may stand side by side. */
#pragma once

#include "report/stored.h"

enum { COLLECTION_MAX_FILES = 128, COLLECTION_MAX_TRIALS = 64 };

/* Told apart by hash, since a name is often used again. */
typedef struct {
    const char *sha256; /* may be empty */
    const char *name;   /* without folders; no two files share one */
    const char *label;  /* see labels.h */
    const char *preset; /* that llama-quantize made it by, if it is a baseline of a fit; else empty */
    double bytes, bits_per_weight;
    bool ours;                /* made by fit or bisect */
    int colour;               /* among the files that are ours, or among the others */
    const json_t *fit;        /* fit's account of it, or NULL */
    const json_t *fit_result; /* that holds this account */
    const json_t *tensors;    /* with their types, or NULL */
} collected_file;

typedef struct {
    const collected_file *file;
    const json_t *statistics;
    const char *exposure;
    const json_t *grade; /* NULL in the results of older releases */
} measurement;

static inline bool measurement_is_ruined(const measurement *item) {
    return word_is(item->grade, "word", "ruined");
}

/* Files scored on the same positions, against the same reference, with the same arithmetic. */
typedef struct {
    const char *key;
    const json_t *result;                    /* one that describes these conditions */
    measurement items[COLLECTION_MAX_FILES]; /* by size */
    size_t count;
} trial;

typedef struct {
    pool memory;
    json_t *results; /* as given */
    snug_strings paths;
    const char *title;
    collected_file files[COLLECTION_MAX_FILES];
    size_t file_count;
    trial *trials[COLLECTION_MAX_TRIALS]; /* those with the most files first */
    size_t trial_count;
} collection;

/* Call collection_close whatever the outcome. `title` may be NULL. */
bool collection_open(snug_context *context, snug_strings paths, const char *title, collection *out);
/* The same for one result that is not saved yet, but will be as `path[0]`. It takes the result. */
bool collection_of_result(snug_context *context, json_t *result, const char *const *path, collection *out);
void collection_close(collection *all);

/* Whether it reads OWNER/NAME, as a repository on the hub does. */
bool repository_is_valid(const char *name);
/* The next result of a kind, or NULL. Start `cursor` at 0. */
const json_t *collection_next(const collection *all, result_kind kind, size_t *cursor);
/* The file behind an object with `path`, `sha256` and `bytes`, or NULL. */
const collected_file *collection_find(const collection *all, const json_t *described);
/* Its name, or else its path without folders. */
const char *collection_name(const collection *all, const json_t *described);
/* What a compare records of its candidate at `index`, for collection_find. */
const json_t *collection_candidate(const json_t *compared, size_t index);
/* The same for a side of a bench. */
const json_t *collection_side(const json_t *timed, size_t index);
/* The trial that holds a compare's figures. */
const trial *collection_trial_of(collection *all, const json_t *compared);
const measurement *trial_find(const trial *scored, const collected_file *file);
