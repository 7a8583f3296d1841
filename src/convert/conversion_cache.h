/* Converted checkpoints, kept as converted/PLACE/STATE/NAME.gguf. PLACE stands for the checkpoint's path and STATE for
 * the size and times of its files, so a changed checkpoint is converted again and its old GGUF removed. */
#pragma once

#include "base/pool.h"

/* The path of the GGUF. A model from the hub goes by `hub_name`, since each commit has a folder of its own. */
const char *conversion_cached(pool *memory, const char *folder, const char *hub_name, const char *name);
