/* How ranks share out calibration's rows and the curvature's groups, and sum what they find. A group's owner stores its
 * curvature, prices it and rounds it. Owners follow from the shapes and the number of ranks alone, so curvature never
 * travels once it is summed, and a resumed run finds it where it is needed. */
#pragma once

#include "base/team.h"
#include "curvature/curvature.h"

/* Without tokens, for an estimate. */
token_row *rows_of_length(pool *memory, size_t count, int64_t length);
/* This rank's. Refuses too few rows for each rank to have one. */
token_row *rows_share_out(pool *memory, const token_row *rows, size_t count, size_t *own_count);
/* A rank for each group; TEAM_EVERYONE for an embedding or a head, which may outweigh a rank's whole share. */
int *group_owners(pool *memory, const model_curvature *curvature);
/* By site: the owner of its group, or rank 0. */
int *site_owners(pool *memory, const model_curvature *curvature, int site_count);

/* One rank does it for each group. It fills in that group's own places in `sums`, so their sum is exact. */
typedef bool group_task(pool *scratch, const model_curvature *curvature, const curvature_group *group, void *user);
/* All ranks call it, and all get the sums. */
bool groups_share_out(const model_curvature *curvature, group_task *task, void *user, team_number kind, void *sums,
                      uint64_t sum_bytes);
