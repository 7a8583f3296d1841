/* How ranks share out calibration's rows and the curvature's groups, and sum what they find. A group's owner stores its
 * curvature, prices it and rounds it. Owners follow from the shapes and the number of ranks alone, so curvature never
 * travels once it is summed, and a resumed run finds it where it is needed. */
#pragma once

#include "base/team.h"
#include "curvature/curvature.h"

/* Refuses too few rows for each rank to have one. */
bool rows_check_shares(snug_context *context, size_t count);
/* Every Nth row. */
token_row *rows_own_share(pool *memory, const token_row *rows, size_t count, size_t *own_count);

/* A rank for each group; TEAM_EVERYONE for an embedding or a head, which may outweigh a rank's whole share. */
int *group_owners(pool *memory, const model_curvature *curvature);
bool is_ours(const snug_context *context, int owner);

/* A task that one rank does for each group. It fills in that group's own places in `sums`, so their sum is exact. */
typedef struct {
    bool (*visit)(pool *scratch, const model_curvature *curvature, const curvature_group *group, void *user);
    void *user;
    team_number kind;
    void *sums;
    uint64_t sum_bytes;
    void *orders; /* the leader's, which all get first; may be NULL */
    uint64_t order_bytes;
} group_task;
/* All ranks call it, and all get the sums. */
bool groups_share_out(const model_curvature *curvature, const group_task *task);
