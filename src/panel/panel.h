/* A panel: rows of token ids with where they came from, sealed by hashes. Every command that reads text makes one.
 * Each function that fills a panel zeroes it first; call panel_free whatever the outcome. */
#pragma once

#include "base/result.h"
#include "format/model_file.h"
#include "format/token_row.h"

enum { PANEL_DEFAULT_ROW_LENGTH = 512, PANEL_MAX_TOKENS = 1 << 24, PANEL_MAX_ROWS = 1 << 18 };
enum { PANEL_MAX_DOMAINS = 256, PANEL_MAX_FILE_BYTES = 1 << 28 };
/* A long text falls into about so many blocks, each of which counts as a document. */
enum { PANEL_BLOCKS_WANTED = 32, PANEL_LARGEST_BLOCK_TOKENS = 4096 };

typedef struct {
    const char *id, *domain;
    const char *document; /* rows of one document are resampled together */
    digest token_hash;    /* of the ids as little-endian int32 */
    token_row replies;    /* of a chat, which alone are scored: see replies.h */
} row_label;

/* A file that was read to make a panel. */
typedef struct {
    const char *path;
    uint64_t bytes;
    digest hash;
    bool in_folder; /* the user named only its folder */
} panel_input;

typedef struct {
    pool memory;
    token_row *rows;
    row_label *labels;
    size_t count;
    int64_t tokens;
    int64_t vocabulary;
    digest hash;           /* of the rows' tokens, domains and grouping into documents; not of any name of a file */
    digest tokenizer_hash; /* of the vocabulary: equal where ids mean the same. Empty where it is not known */
    int64_t block_tokens;  /* if not 0, long texts fell into blocks of at most so many tokens, each a document */
    panel_input *inputs;   /* not sealed, and not stored */
    size_t input_count;
    const char *model_path; /* the GGUF whose tokenizer read the user's sources, or NULL; not stored */
} panel;

typedef enum { BUILT_IN_NONE, BUILT_IN_CALIBRATION, BUILT_IN_HELD_OUT } built_in_text;

typedef struct {
    snug_strings sources;   /* [DOMAIN=]FILE: text, a folder, JSON Lines, token ids or a stored panel; or "built-in" */
    built_in_text built_in; /* for no sources, and for "built-in", which is otherwise the held-out text */
    int64_t row_length;     /* the longest row; 0 means 512. A stored panel's rows stay as they are */
    bool pack;              /* join documents so that every row is full; a stored panel's rows stay as they are */
    int64_t max_tokens;     /* 0: all. The rows kept are spread over the domains and documents */
    int64_t min_tokens;     /* fewer is an error that says how much text is needed */
    bool equal_domains;     /* every domain gets the same number of tokens */
    snug_strings fields;    /* the fields of a JSON Lines record that hold its text */
    bool whole_chats;       /* all of a chat is scored, as it is in packed rows, and not the replies alone */
} panel_request;

bool panel_source_is_built_in(const char *source);

/* Rows hold at least two tokens. The model's header is enough. */
bool panel_make(snug_context *context, const model_file *model, const panel_request *request, panel *out);
/* Copies and seals. `labels` may be NULL, and so may any string in them: a row is then its own document, in the domain
 * "text". `tokenizer_digest` may be NULL. */
bool panel_from_rows(snug_context *context, const token_row *rows, const row_label *labels, size_t count,
                     int64_t vocabulary, const digest *tokenizer_digest, panel *out);
/* Without its inputs. */
bool panel_copy(snug_context *context, const panel *rows, panel *out);
void panel_free(panel *rows);

/* The stored form, "snug.panel/1", or 2 with replies. Reading checks every hash. */
json_t *panel_to_json(snug_context *context, const panel *rows);
bool panel_from_json(snug_context *context, const json_t *stored, panel *out);
bool panel_load(snug_context *context, const char *path, panel *out);
/* The same, for a file that has been read. */
bool panel_parse(snug_context *context, const char *path, const char *content, panel *out);
bool panel_save(snug_context *context, const panel *rows, const char *path);
/* Whether a text starts as a stored panel does, even a damaged one. */
bool panel_text_has_magic(const char *start);
/* From its first bytes. False for a pipe, which is left unread. */
bool panel_has_magic(const char *path);

json_t *tokens_to_json(token_row row);
bool tokens_from_json(pool *memory, const json_t *list, token_row *row);
bool panel_hash_tokens(snug_context *context, token_row row, digest *out);
/* 0 where every row is scored whole. */
int64_t panel_reply_tokens(const panel *rows);
/* A row's "replies": NULL for none, and absent means none. */
json_t *replies_to_json(const row_label *label);
bool replies_from_json(pool *memory, const json_t *row, row_label *label);
/* Refuses a model in which the panel's ids mean something else. */
bool panel_check_model(snug_context *context, const panel *rows, const model_file *model);

/* {sha256, tokenizer_sha256, vocabulary, rows, tokens, documents, block_tokens, reply_tokens?, domains: [{name, rows,
 * tokens}]} */
json_t *panel_summary(snug_context *context, const panel *rows);
/* Hashes a file that has been read. */
bool panel_describe_input(pool *memory, const char *path, panel_input *out);
/* Copies them. */
bool panel_set_inputs(panel *rows, const panel_input *inputs, size_t count);
/* Adds the files that were read to the result's inputs. */
bool panel_add_inputs(snug_context *context, const panel *rows, const char *role, json_t *result);
/* The files behind the rows, for output_check, after `others`. */
snug_strings panel_input_paths(pool *memory, const panel *rows, snug_strings others);
