/* Several processes, on one machine or many, that share a command. docs/cluster.md says how the work is split. */
#ifndef SNUG_TEAM_H
#define SNUG_TEAM_H

#include <stdbool.h>
#include <stddef.h>

enum { SNUG_SHORT_MESSAGE = 64, SNUG_LONGEST_MESSAGE = 1 << 20 };

/* With a team in their settings, all ranks call snug_fit, snug_capture or snug_compare with the same options. Rank 0
 * writes the files, and all get the same result or the same error. Other commands ignore the team.
 *
 * The program carries the messages, over MPI or anything else that keeps the order of those between two ranks. The
 * functions are called on the thread that runs the command, and are false if the other rank is lost. */
typedef struct snug_team {
    int rank, size;
    /* How many ranks, this one included, divide the default threads and the default memory. 0 means 1. */
    int sharing_cores, sharing_memory;
    /* May wait for the receiver, unless the message is no longer than SNUG_SHORT_MESSAGE. */
    bool (*send)(void *user, int to, const void *bytes, size_t size);
    /* Waits for the next message, which has just this size. */
    bool (*receive)(void *user, int from, void *bytes, size_t size);
    /* Says, without waiting, whether a message is there. */
    bool (*poll)(void *user, int from, bool *has_message);
    void *user;
} snug_team;

#endif
