/* The documents that a panel is made from. They are read into a sample first, and tokenized afterwards. Start with
 * corpus_open. */
#pragma once

#include "base/text_stream.h"
#include "engine/tokenizer.h"
#include "panel/sample.h"

typedef struct {
    const char *path;   /* for errors */
    const char *name;   /* for its documents: free of the folder that the user named */
    const char *domain; /* NULL: "text", or what a stored panel says */
    bool in_folder;
} source_file;

typedef struct {
    pool memory;
    const model_file *model;
    const panel_request *request;
    int64_t row_length, vocabulary;
    sample read;
    document *documents; /* after corpus_tokenize, and all with tokens */
    size_t count;
    const char *domains[PANEL_MAX_DOMAINS];
    int built_in_shares[PANEL_MAX_DOMAINS]; /* 0 for the user's domains */
    int domain_count;
    panel_input *inputs;
    size_t input_count;
    int64_t block_tokens;
    json_t *names;       /* how often each file name has been used */
    json_t *fields_seen; /* those of the request's fields that some record had */
} corpus;

/* Call corpus_free whatever the outcome. */
bool corpus_open(snug_context *context, const model_file *model, const panel_request *request, int64_t vocabulary,
                 corpus *out);
void corpus_free(corpus *texts);

/* The index of the domain, which is added if new; -1 on failure. */
int corpus_domain(corpus *texts, const char *name);
/* A document's labels, to which the caller adds its content. */
bool corpus_new_document(corpus *texts, const source_file *file, document *out);
/* Gives it its lot. False if it need not be read. */
bool corpus_draw(corpus *texts, document *item);
/* All that is left of the stream, a passage at a time. A file's text loses the blank lines at its end. */
bool corpus_read_text(corpus *texts, document item, text_stream *stream);
/* Checks the ids, and adds them as rows of at most `row_length`, or as a document to be packed. */
bool corpus_read_tokens(corpus *texts, document item, int64_t row_length);
bool corpus_add_input(corpus *texts, panel_input input);
/* Widens the window to twice its size, for a record that does not end within it. */
bool corpus_widen(corpus *texts, text_stream *stream);

/* Borrows the document's strings and tokens. */
bool corpus_add(corpus *texts, document item);
/* Cuts each document that dwarfs the others into blocks of whole rows, of `row_body` tokens each. */
bool corpus_cut_blocks(corpus *texts, int64_t row_body);
