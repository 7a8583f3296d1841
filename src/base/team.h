/* The ranks that share a command. Rank 0 leads. Without a team, and outside team_begin and team_end, a process is a
 * team of one, and all of this does nothing.
 *
 * All ranks call each function that returns a bool, in one order and with the same sizes, on the command's thread. A
 * rank that fails goes straight to team_end instead. The others' next such call then fails, as does context_progress.
 */
#pragma once

#include "base/pool.h"

enum { TEAM_EVERYONE = -1 };

/* What a rank says on coming to a meeting, and what the leader answers. */
typedef struct {
    uint64_t purpose, value;
    uint64_t has_failed;
} team_report;

typedef struct {
    error_kind kind;
    char message[sizeof((snug_context *)0)->error];
} team_failure;

typedef struct team {
    pool memory;
    const snug_team *link;
    void *chunk;
    int heard;       /* ranks that have reported to the leader for the next meeting */
    team_report sum; /* of their reports */
    bool is_over;    /* all know of a failure, or a rank is lost */
    team_failure first;
} team;

/* Follow it with team_end, whatever the outcome. */
bool team_begin(snug_context *context, team *self);
/* Takes `result`. If all ranks are `ok`, each gets the leader's; otherwise NULL, and the first failure. */
snug_result *team_end(snug_context *context, snug_result *result, bool ok);

int team_size(const snug_context *context);
int team_rank(const snug_context *context);
/* Whether this is rank 0. It takes no other rank's part. */
bool team_leads(const snug_context *context);
/* For context_progress: false once another rank has failed. It never waits, and any rank may ask alone. */
bool team_is_well(snug_context *context);

/* Sharing out work. Only the last of these waits for the other ranks. */

/* Items go to the ranks in turn, so a rank takes its own number too. All take TEAM_EVERYONE. */
bool team_takes(const snug_context *context, int64_t item);
/* The place among all items of the one that this rank took as its `own`th. */
size_t team_place_among_all(const snug_context *context, size_t own);
/* The most that a rank gets of so many items. */
int64_t team_even_share(const snug_context *context, int64_t count);
/* A rank for each item, where they differ in weight. */
int *team_deal(pool *memory, const uint64_t *weights, size_t count);
/* Runs `task` on one rank after another. */
bool team_take_turns(snug_context *context, bool (*task)(void *user), void *user);

/* Summing results, and agreeing on them. */

/* Waits, asleep, until all are here. */
bool team_meet(snug_context *context);
/* The largest of the ranks' values. */
bool team_most(snug_context *context, uint64_t *value);
/* One rank's bytes to another, or to TEAM_EVERYONE. The rest may give NULL. */
bool team_pass(snug_context *context, int from, int to, void *bytes, uint64_t size);
/* The leader's bytes, to everyone. */
bool team_tell(snug_context *context, void *bytes, uint64_t size);
/* The leader's array and its length; the others get them in `memory`. */
bool team_tell_array(pool *memory, void **array, size_t *count, size_t item_size);

/* Of TEAM_PEAK, a float that is not negative, the largest is kept in place of the sum. */
typedef enum { TEAM_FLOAT, TEAM_DOUBLE, TEAM_INT32, TEAM_PEAK } team_number;
/* Adds the ranks' numbers in a fixed order, for one rank or TEAM_EVERYONE. The others' are spoilt. */
bool team_sum(snug_context *context, team_number kind, void *numbers, uint64_t bytes, int to);
