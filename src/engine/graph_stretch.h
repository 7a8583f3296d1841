/* The graph of a long row, without the cache and the masks that libllama would fill for it. Private to this folder. */
#pragma once

#include "engine/graph_recorder.h"

/* As record_row from position 0. A graph that cannot be stretched is recorded whole, or refused if that would take more
 * memory than is left. */
bool record_long_row(pool *memory, const stand_in_row *from, int64_t length, recording *out);
