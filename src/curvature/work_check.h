/* What an earlier run left of a calibration is checked once, before it is used. Whatever is damaged is removed, and so
 * made again. */
#pragma once

#include "work/folder.h"

/* All ranks call it, each with the number of calibration rows that it runs. */
bool work_remove_damaged(snug_context *context, const work_folder *work, int site_count, int64_t own_rows);
