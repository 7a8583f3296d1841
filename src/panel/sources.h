/* Users' files and folders into a corpus. sources.c finds the files and their kinds; records.c reads JSON. */
#pragma once

#include "panel/corpus.h"

/* Reads every source of the corpus's request. */
bool sources_read(corpus *texts);
/* `content` is clean UTF-8, and outlives the corpus. */
bool sources_add_content(corpus *texts, const source_file *file, const char *content);

/* Whether a text starts with a record that records_read knows. */
bool records_recognise(const corpus *texts, const char *content);
/* JSON Lines, a JSON list of records, or a stored panel. */
bool records_read(corpus *texts, const source_file *file, const char *content);
