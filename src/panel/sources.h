/* Users' files and folders into a corpus. sources.c finds the files and their kinds; records.c reads JSON. */
#pragma once

#include "panel/corpus.h"

typedef struct {
    const char *path;   /* for errors */
    const char *name;   /* for its documents: free of the folder that the user named */
    const char *domain; /* NULL: "text", or what a stored panel says */
    bool in_folder;
} source_file;

/* Reads every source of the corpus's request. */
bool sources_read(corpus *texts);
/* `content` is clean UTF-8, and outlives the corpus. */
bool sources_add_content(corpus *texts, const source_file *file, const char *content);
/* A document's labels, to which the caller adds its content. */
document sources_new_document(corpus *texts, const source_file *file);
/* Checks the ids, and adds them as rows of at most `row_length`, or as a document to be packed. */
bool sources_add_tokens(corpus *texts, document item, int64_t row_length);

/* Whether a text starts with a record that records_read knows. */
bool records_recognise(const corpus *texts, const char *content);
/* JSON Lines, a JSON list of records, or a stored panel. */
bool records_read(corpus *texts, const source_file *file, const char *content);
