/* Short labels for files, which keep the part of each name that differs from the others'. */
#pragma once

#include "report/collection.h"

enum { LONGEST_LABEL = 36 };

/* Sets each file's `label`. No two are the same, unless the names are. */
void label_files(collection *all);
