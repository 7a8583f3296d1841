#include "measure/walk.h"

#include "base/size.h"

#include <inttypes.h>

enum { BATCH_TOKENS = 8192, BATCH_ROWS_PER_THREAD = 4 };
/* Heads are decoded once where that saves this many times, and all together take this part of an uncapped memory. */
enum { TILES_WORTH_A_HURRY = 6, PART_FOR_HEADS = 8 };

size_t request_row_count(const score_request *request) {
    return request->selection ? request->selected : request->rows->count;
}

size_t request_row(const score_request *request, size_t index) {
    return request->selection ? request->selection[index] : index;
}

int64_t scored_positions(token_row row, int64_t from) {
    return MAX(0, row.length - 1 - from);
}

int64_t request_positions(const score_request *request) {
    int64_t total = 0;
    for (size_t i = 0; i < request_row_count(request); i++)
        total += scored_positions(request->rows->rows[request_row(request, i)], request->from);
    return total;
}

size_t request_group_end(const score_request *request, size_t start) {
    size_t end = start;
    for (int64_t held = 0; end < request_row_count(request); end++)
        if ((held += scored_positions(request->rows->rows[request_row(request, end)], request->from)) > TILE_POSITIONS)
            break;
    return MAX(end, start + 1);
}

bool request_check(snug_context *context, const score_request *request) {
    if (request->from < 0)
        return fail(context, "--score-from must be 0 or more");
    return request_positions(request) > 0 ||
           fail(context, "no row has a token after position %" PRId64 "; lower --score-from, or use longer rows",
                request->from);
}

int64_t longest_row(const panel *rows) {
    return longest_of_rows(rows->rows, rows->count);
}

typedef struct {
    snug_context *context;
    const score_request *request;
    side *const *sides;
    size_t side_count;
    tile_visitor *visit;
    void *user;
    size_t *rows; /* those with a scored position */
    size_t count;
    int64_t tile; /* its most positions */
    int64_t done, total;
} walk;

static int64_t positions_of(const walk *job, size_t index) {
    return scored_positions(job->request->rows->rows[job->rows[index]], job->request->from);
}

static size_t group_end(const walk *job, size_t start) {
    if (job->tile < TILE_POSITIONS)
        return start + 1;
    return request_group_end(&(score_request){job->request->rows, job->rows, job->count, .from = job->request->from},
                             start);
}

/* Enough rows to keep every core busy, unless their hidden states would take over an eighth of the memory. */
static size_t batch_end(const walk *job, size_t start) {
    uint64_t token_bytes = 0;
    for (size_t i = 0; i < job->side_count; i++)
        token_bytes += job->sides[i]->load ? job->sides[i]->width * sizeof(float) : 0;
    size_t end = start, threads = job->context->threads;
    uint64_t tokens = 0;
    do {
        for (size_t stop = group_end(job, end); end < stop; end++)
            tokens += job->request->rows->rows[job->rows[end]].length;
    } while (end < job->count && tokens * token_bytes < job->context->memory / 8 &&
             (tokens < BATCH_TOKENS || end - start < BATCH_ROWS_PER_THREAD * threads));
    return end;
}

uint64_t walk_batch_bytes(const snug_context *context, const score_request *request, uint64_t token_bytes,
                          uint64_t cap) {
    uint64_t longest = longest_row(request->rows), group = MAX(longest, 2 * TILE_POSITIONS);
    uint64_t tokens =
        MIN((uint64_t)request->rows->tokens, MAX(BATCH_TOKENS, BATCH_ROWS_PER_THREAD * context->threads * longest));
    return MIN(MIN(tokens * token_bytes, cap / 8) + group * token_bytes, request->rows->tokens * token_bytes);
}

static bool visit_tile(walk *job, const position_tile *tile) {
    for (size_t i = 0; i < job->side_count; i++)
        if (job->sides[i]->seek && !job->sides[i]->seek(job->sides[i], tile))
            return false;
    job->done += tile->positions;
    return job->visit(job->user, tile) && context_running(job->context);
}

static bool visit_group(walk *job, size_t start, size_t end) {
    position_span spans[TILE_POSITIONS];
    int64_t from = job->request->from, positions = 0;
    for (size_t i = start; i < end; i++) {
        spans[i - start] = (position_span){job->rows[i], from, positions_of(job, i)};
        positions += spans[i - start].count;
    }
    if (positions <= job->tile)
        return visit_tile(job, &(position_tile){spans, end - start, positions});
    for (int64_t at = 0; at < positions;) {
        int64_t count = divide_up(positions - at, divide_up(positions - at, job->tile));
        if (!visit_tile(job, &(position_tile){&(position_span){job->rows[start], from + at, count}, 1, count}))
            return false;
        at += count;
    }
    return true;
}

static bool show_progress(const walk *job) {
    const score_request *request = job->request;
    double share = 1 - request->progress_before - request->progress_after;
    return !request->phase ||
           context_progress(job->context, request->phase,
                            request->progress_before + share * (double)job->done / (double)MAX(job->total, 1));
}

static bool visit_batch(walk *job, size_t start, size_t end) {
    bool runs_ahead = false;
    for (size_t i = 0; i < job->side_count; i++) {
        side *one = job->sides[i];
        runs_ahead |= one->load && one->head;
        if (one->load && !one->load(one, job->rows + start, end - start))
            return false;
    }
    /* After a replay most of a batch's work is done, and progress by the tile would upset the time left. */
    for (size_t stop; start < end; start = stop)
        if (!visit_group(job, start, stop = group_end(job, start)) || (!runs_ahead && !show_progress(job)))
            return false;
    return show_progress(job);
}

static bool hurry_sides(const walk *job, uint64_t allowance) {
    bool ok = true;
    for (size_t i = 0; i < job->side_count; i++)
        ok = (!job->sides[i]->hurry || job->sides[i]->hurry(job->sides[i], ok ? allowance / job->side_count : 0)) && ok;
    return ok;
}

bool walk_tiles(const score_request *request, side *const *sides, size_t count, tile_visitor *visit, void *user) {
    pool memory = {.context = sides[0]->memory.context};
    walk job = {memory.context,
                request,
                sides,
                count,
                visit,
                user,
                .tile = TILE_POSITIONS,
                .total = request_positions(request)};
    for (size_t i = 0; i < count; i++) {
        job.tile = MIN(job.tile, side_tile_positions(sides[i]));
        sides[i]->walked = request->rows;
    }
    job.rows = POOL_ARRAY(&memory, size_t, request_row_count(request));
    for (size_t i = 0; job.rows && i < request_row_count(request); i++) {
        job.rows[job.count] = request_row(request, i);
        job.count += positions_of(&job, job.count) > 0;
    }
    bool hurries = job.total >= TILES_WORTH_A_HURRY * job.tile && !job.context->settings.memory;
    bool ok = job.rows && show_progress(&job) && hurry_sides(&job, hurries ? job.context->memory / PART_FOR_HEADS : 0);
    for (size_t start = 0, end; ok && start < job.count; start = end)
        ok = visit_batch(&job, start, end = batch_end(&job, start));
    hurry_sides(&job, 0);
    for (size_t i = 0; i < count; i++)
        sides[i]->walked = NULL;
    pool_free(&memory);
    return ok;
}
