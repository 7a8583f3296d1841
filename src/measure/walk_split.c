/* The rows are cut into stretches of about equal length, which the ranks take in turn. In each round the leader keeps
 * its own tiles at once, and the others hold theirs in a scratch file until it asks. */
#include "measure/walk_split.h"

#include "base/output.h"
#include "base/size.h"
#include "base/team.h"

/* Enough to keep a rank's cores busy. A kill loses one round at most. */
enum { GROUPS_IN_A_STRETCH = 64 };

typedef struct {
    pool memory;
    const tile_work *work;
    score_request *stretches;
    size_t count;
    int from; /* the rank whose tiles are being handed over */
    output_file held;
    uint64_t handed; /* bytes of it */
    void *room;      /* for a tile */
} split;

static int64_t tokens_between(const score_request *request, size_t start, size_t end) {
    int64_t tokens = 0;
    for (size_t i = start; i < end; i++)
        tokens += request->rows->rows[request_row(request, i)].length;
    return tokens;
}

/* A group goes to the stretch in which its first token lies, so the leader's first is never empty. */
static score_request *cut_stretches(pool *memory, const score_request *request, size_t *count) {
    size_t rows = request_row_count(request), groups = 0, ranks = team_size(memory->context);
    for (size_t start = 0; start < rows; start = request_group_end(request, start))
        groups++;
    *count = ranks * divide_up((int64_t)groups, (int64_t)ranks * GROUPS_IN_A_STRETCH);
    score_request *stretches = POOL_ARRAY(memory, score_request, *count);
    size_t *selection = POOL_ARRAY(memory, size_t, rows), end = 0;
    if (!stretches || !selection)
        return NULL;
    for (size_t i = 0; i < rows; i++)
        selection[i] = request_row(request, i);
    uint64_t total = tokens_between(request, 0, rows), before = 0;
    for (size_t i = 0; i < *count; i++) {
        size_t start = end;
        while (end < rows && (i + 1 == *count || before * *count < total * (i + 1))) {
            size_t next = request_group_end(request, end);
            before += tokens_between(request, end, next);
            end = next;
        }
        stretches[i] = (score_request){request->rows, selection + start, end - start, .from = request->from};
    }
    return stretches;
}

static bool make_and_keep(void *user, const position_tile *tile) {
    const tile_work *work = ((split *)user)->work;
    const void *bytes = work->make(work->user, tile);
    return bytes && work->keep(work->user, tile, bytes);
}

static bool make_and_hold(void *user, const position_tile *tile) {
    split *self = user;
    const void *bytes = self->work->make(self->work->user, tile);
    return bytes && output_write(&self->held, bytes, tile->positions * self->work->position_bytes);
}

static bool hand_over(void *user, const position_tile *tile) {
    split *self = user;
    snug_context *context = self->memory.context;
    uint64_t size = tile->positions * self->work->position_bytes;
    if (team_rank(context) == self->from) {
        if (!output_read_at(&self->held, self->handed, self->room, size))
            return false;
        self->handed += size;
    }
    return team_pass(context, self->from, 0, self->room, size) &&
           (!team_leads(context) || self->work->keep(self->work->user, tile, self->room));
}

static bool finish_round(split *self, const score_request *stretches) {
    snug_context *context = self->memory.context;
    side *idle = &(side){.memory = {.context = context}};
    self->handed = 0;
    for (self->from = 1; self->from < team_size(context); self->from++)
        if (!walk_tiles(&stretches[self->from], &idle, 1, hand_over, self))
            return false;
    return team_leads(context) || output_resize(&self->held, 0);
}

static bool walk_in_rounds(split *self, const score_request *request, side *const *sides, size_t count) {
    snug_context *context = self->memory.context;
    size_t ranks = team_size(context);
    bool leads = team_leads(context);
    self->stretches = cut_stretches(&self->memory, request, &self->count);
    self->room = pool_alloc(&self->memory, TILE_POSITIONS, self->work->position_bytes);
    bool ok = !self->memory.failed && (leads || output_open_scratch(context, NULL, &self->held));
    for (size_t first = 0; ok && first < self->count; first += ranks) {
        score_request own = self->stretches[first + team_rank(context)];
        own.phase = request->phase;
        own.progress_before = (double)first / (double)self->count;
        own.progress_after = 1 - (double)(first + ranks) / (double)self->count;
        ok = walk_tiles(&own, sides, count, leads ? make_and_keep : make_and_hold, self) &&
             finish_round(self, self->stretches + first);
    }
    return ok;
}

static bool is_split(const snug_context *context, const score_request *request) {
    return request->is_split && team_size(context) > 1;
}

bool walk_split(const score_request *request, side *const *sides, size_t count, const tile_work *work) {
    split self = {{.context = sides[0]->memory.context}, .work = work};
    bool ok = is_split(self.memory.context, request) ? walk_in_rounds(&self, request, sides, count)
                                                     : walk_tiles(request, sides, count, make_and_keep, &self);
    output_close(&self.held);
    pool_free(&self.memory);
    return ok;
}

bool walk_own_rows(pool *memory, const score_request *request, score_request *out) {
    *out = *request;
    if (!is_split(memory->context, request))
        return true;
    size_t count = 0, *own = POOL_ARRAY(memory, size_t, request_row_count(request));
    const score_request *stretches = own ? cut_stretches(memory, request, &count) : NULL;
    *out = (score_request){request->rows, own, .from = request->from};
    for (size_t i = team_rank(memory->context); stretches && i < count; i += team_size(memory->context))
        for (size_t k = 0; k < stretches[i].selected; k++)
            own[out->selected++] = stretches[i].selection[k];
    return stretches;
}
