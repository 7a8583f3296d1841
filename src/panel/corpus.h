/* The documents that a panel is made from. They are read first and tokenized afterwards, so that a large source can be
 * thinned in between. Start with `corpus texts = {.memory = {.context = context}, .model = ..., .request = ...}`. */
#pragma once

#include "engine/chat.h"
#include "panel/panel.h"

typedef struct {
    const char *path;   /* for errors */
    const char *name;   /* for its documents: free of the folder that the user named */
    const char *domain; /* NULL: "text", or what a stored panel says */
    bool in_folder;
} source_file;

/* It holds text, a conversation or tokens; after corpus_tokenize, always tokens. */
typedef struct {
    const char *name;
    const char *place; /* for errors: the file and line */
    int domain;
    uint64_t bytes; /* about how large it is */
    const char *text;
    const char *conversation; /* as JSON, which takes far less memory than its values */
    token_row tokens;
    bool is_row;        /* the tokens are a finished row: no BOS is added, and nothing is joined to them */
    const char *row_id; /* of a stored panel's row */
} document;

typedef struct {
    pool memory;
    const model_file *model;
    const panel_request *request;
    int64_t row_length, vocabulary;
    document *documents;
    size_t count;
    const char *domains[PANEL_MAX_DOMAINS];
    int domain_count;
    panel_input *inputs;
    size_t input_count;
    int64_t block_tokens;
    chat_renderer *chats;
    size_t refused_chats;
    json_t *names;       /* how often each file name has been used */
    json_t *fields_seen; /* those of the request's fields that some record had */
} corpus;

/* The index of the domain, which is added if new; -1 on failure. */
int corpus_domain(corpus *texts, const char *name);
/* Borrows the document's strings and tokens. */
bool corpus_add(corpus *texts, document item);
/* A document's labels, to which the caller adds its content. */
document corpus_new_document(corpus *texts, const source_file *file);
/* Checks the ids, and adds them as rows of at most `row_length`, or as a document to be packed. */
bool corpus_add_tokens(corpus *texts, document item, int64_t row_length);
bool corpus_add_input(corpus *texts, panel_input input);
bool corpus_tokenize(corpus *texts, const tokenizer *words);
/* Cuts each document that dwarfs the others into blocks of whole rows, of `row_body` tokens each. */
bool corpus_cut_blocks(corpus *texts, int64_t row_body);
void corpus_free(corpus *texts);
