/* How a traversal spends its memory: which blocks form a stage, and how many rows run at once. Private to this folder.
 */
#pragma once

#include "replay/stage.h"
#include "replay/traversal.h"

typedef struct {
    int *starts; /* the first block of each stage, and then the block count */
    int stage_count;
    int lanes;
    stage_mode mode;
    bool weights_all_fit;
    uint64_t carry_allowance; /* what may wait in memory between stages */
    bool narrows;             /* weights are held in bf16 */
    uint64_t slot_bytes;      /* of one row's carries between two stages */
    uint64_t row_bytes;       /* of all of its slots */
    bool resumes;             /* the stages are those of the keeper's place */
    replay_needs needs;
} schedule;

bool schedule_make(pool *memory, const traversal_request *request, schedule *out);
