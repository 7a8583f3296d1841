/* Which rank stores a group's curvature, prices it and rounds it. That follows from the shapes and the number of ranks
 * alone, so curvature never travels once it is summed, and a resumed run finds it where it is needed. */
#pragma once

#include "curvature/curvature.h"

/* A rank for each group; TEAM_EVERYONE for an embedding or a head, which may outweigh a rank's whole share. */
int *group_owners(pool *memory, const curvature *source);
bool is_ours(const snug_context *context, int owner);
