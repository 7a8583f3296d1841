/* Pages, cards and plots of a collection, for any command that writes them. */
#pragma once

#include "base/output.h"
#include "report/collection.h"

enum { REPORT_MAX_OUTPUTS = 8 };

/* Writes each of `paths` in the form that its ending names, short of the commit, and adds it to the array `written`.
 * Close `files` whatever the outcome. */
bool report_write(collection *all, snug_strings paths, output_file *files, json_t *written);
