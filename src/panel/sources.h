/* Users' files and folders into a corpus. sources.c finds the files and their kinds, records.c reads JSON, and
 * token_files.c reads ids. */
#pragma once

#include "panel/corpus.h"

/* Reads every source of the corpus's request, or else the built-in text. */
bool sources_read(corpus *texts);

/* Whether the stream's window starts with a record that records_read knows. */
bool records_recognise(const corpus *texts, const source_file *file, const text_stream *stream);
/* JSON Lines, a JSON list of records, or a stored panel. */
bool records_read(corpus *texts, const source_file *file, text_stream *stream);

/* A row on each line, with spaces or commas between the ids, in brackets or not. */
bool decimal_ids_read(corpus *texts, const source_file *file, text_stream *stream);
bool binary_ids_read(corpus *texts, const source_file *file);
