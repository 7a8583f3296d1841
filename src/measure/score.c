/* One tile at a time: each worker takes a chunk of the vocabulary, has every side make its logits there, and measures
 * them while they are in cache. The chunks are then joined in their own order, whoever measured them. */
#include "measure/score.h"

#include "base/parallel.h"
#include "base/size.h"
#include "device/device.h"
#include "format/base_file.h"
#include "kernel/divergence.h"
#include "measure/walk_split.h"

#include <inttypes.h>
#include <math.h>

enum {
    LEADERS = 5,
    CHUNKS_ON_A_DEVICE = 8, /* at once, since the hidden states go up for each product */
};

/* The likeliest tokens so far, best first. Of equal logits the lower id leads, so the order of arrival is free. */
typedef struct {
    float logits[LEADERS];
    int32_t tokens[LEADERS];
} leaders;

typedef struct {
    size_t row;
    int64_t position;
    int32_t next_token;
    double reference_mass;
} place;

typedef struct {
    snug_context *context;
    const panel *rows;
    const divergence_kernels *kernels;
    side **sides; /* the reference, then the candidates */
    size_t side_count;
    int64_t chunks, done;
    int workers;
    position_score **out; /* for each side but the first */

    const position_tile *tile;
    bool masses_known;
    atomic_bool *side_failed; /* [side] */
    place *places;            /* [position] */
    float *logits;            /* [worker][2][position × chunk] */
    leaders *leading;         /* [worker][side][position] */
    float *next_logits;       /* [side][position] */
    position_score *made;     /* [position][side], but for the first side */
    divergence *parts;        /* [side][position][chunk], but for the first side */
} scorer;

static void clear_leaders(leaders *top) {
    for (int i = 0; i < LEADERS; i++) {
        top->logits[i] = -INFINITY;
        top->tokens[i] = -1;
    }
}

static void offer(leaders *top, float logit, int32_t token) {
    int at = LEADERS;
    while (at > 0 && (logit > top->logits[at - 1] || (logit == top->logits[at - 1] && token < top->tokens[at - 1])))
        at--;
    if (at == LEADERS)
        return;
    for (int i = LEADERS - 1; i > at; i--) {
        top->logits[i] = top->logits[i - 1];
        top->tokens[i] = top->tokens[i - 1];
    }
    top->logits[at] = logit;
    top->tokens[at] = token;
}

static leaders *leaders_of(const scorer *job, int worker, size_t side_index, int64_t position) {
    return &job->leading[(worker * job->side_count + side_index) * TILE_POSITIONS + position];
}

static divergence *parts_of(const scorer *job, size_t side_index, int64_t position) {
    return &job->parts[((side_index - 1) * TILE_POSITIONS + position) * job->chunks];
}

/* A base file knows nothing of the far tail. As llama-perplexity does, the sum then leaves it out. */
static bool leaves_out_tail(const scorer *job, size_t side_index) {
    return job->sides[0]->clamped || job->sides[side_index]->clamped;
}

typedef struct {
    int64_t first, count;
    int worker;
} chunk;

static void note_tokens(const scorer *job, chunk at, size_t side_index, int64_t position, const float *logits,
                        float largest) {
    int64_t next = job->places[position].next_token - at.first;
    if (next >= 0 && next < at.count)
        job->next_logits[side_index * TILE_POSITIONS + position] = logits[next];
    leaders *top = leaders_of(job, at.worker, side_index, position);
    if (largest < top->logits[LEADERS - 1] || largest == -INFINITY)
        return;
    for (int64_t i = 0; i < at.count; i++)
        if (logits[i] >= top->logits[LEADERS - 1])
            offer(top, logits[i], (int32_t)(at.first + i));
}

static divergence measure_without_tail(const scorer *job, const float *reference, const float *candidate, int64_t count,
                                       double reference_mass) {
    float kept[DIVERGENCE_CHUNK], floor = (float)(reference_mass + BASE_FILE_TAIL);
#pragma omp simd
    for (int64_t i = 0; i < count; i++)
        kept[i] = reference[i] <= floor ? -INFINITY : reference[i];
    return job->kernels->measure(kept, candidate, count);
}

static void measure_chunk(const scorer *job, chunk at, size_t s, const float *reference, const float *candidate,
                          int64_t stride) {
    for (int64_t i = 0; i < job->tile->positions; i++) {
        const float *a = reference + i * stride, *b = candidate + i * stride;
        divergence part = job->masses_known && leaves_out_tail(job, s)
                              ? measure_without_tail(job, a, b, at.count, job->places[i].reference_mass)
                              : job->kernels->measure(a, b, at.count);
        parts_of(job, s, i)[at.first / DIVERGENCE_CHUNK] = part;
        if (s == 1)
            note_tokens(job, at, 0, i, a, part.reference_top);
        note_tokens(job, at, s, i, b, part.candidate_top);
    }
}

int64_t score_tokens_at_once(const snug_context *context) {
    return DIVERGENCE_CHUNK * (*device_identity(context) ? CHUNKS_ON_A_DEVICE : 1);
}

static bool measure_chunks(void *user, int64_t index, int worker) {
    const scorer *job = user;
    int64_t most = score_tokens_at_once(job->context), first = index * most;
    int64_t count = MIN(most, job->sides[0]->vocabulary - first);
    float *reference = job->logits + (int64_t)worker * 2 * TILE_POSITIONS * most;
    float *candidate = reference + TILE_POSITIONS * most;
    for (size_t s = 0; s < job->side_count; s++) {
        if (!job->sides[s]->logits(job->sides[s], job->tile, first, count, s == 0 ? reference : candidate)) {
            job->side_failed[s] = true;
            return false;
        }
        for (int64_t done = 0; s > 0 && done < count; done += DIVERGENCE_CHUNK)
            measure_chunk(job, (chunk){first + done, MIN(DIVERGENCE_CHUNK, count - done), worker}, s, reference + done,
                          candidate + done, count);
    }
    return true;
}

static bool sweep_vocabulary(scorer *job) {
    for (size_t i = 0; i < job->workers * job->side_count * TILE_POSITIONS; i++)
        clear_leaders(&job->leading[i]);
    if (parallel_for(job->context, divide_up(job->sides[0]->vocabulary, score_tokens_at_once(job->context)),
                     measure_chunks, job))
        return true;
    /* Workers may fail on different sides at once. The reference then takes the blame. */
    for (size_t s = 0; s < job->side_count; s++)
        if (job->side_failed[s])
            return fail_within(job->context, "%s", job->sides[s]->name);
    return false;
}

static leaders overall_leaders(const scorer *job, size_t side_index, int64_t position) {
    leaders top = *leaders_of(job, 0, side_index, position);
    for (int worker = 1; worker < job->workers; worker++) {
        const leaders *found = leaders_of(job, worker, side_index, position);
        for (int i = 0; i < LEADERS; i++)
            offer(&top, found->logits[i], found->tokens[i]);
    }
    return top;
}

/* The share of the reference's leaders above `floor` that lead the candidate too. */
static float shared_leaders(const leaders *reference, const leaders *candidate, double floor) {
    int counted = 0, shared = 0;
    for (; counted < LEADERS && reference->logits[counted] > floor; counted++)
        for (int i = 0; i < LEADERS; i++)
            shared += reference->tokens[counted] == candidate->tokens[i];
    return (float)shared / (float)MAX(counted, 1);
}

static float cosine(const side *a, const side *b, int64_t position) {
    if (a->width == 0 || a->width != b->width)
        return NAN;
    const float *x = a->hidden + position * a->width, *y = b->hidden + position * a->width;
    double xy = 0, xx = 0, yy = 0;
#pragma omp simd reduction(+ : xy, xx, yy)
    for (int64_t i = 0; i < a->width; i++) {
        xy += (double)x[i] * y[i];
        xx += (double)x[i] * x[i];
        yy += (double)y[i] * y[i];
    }
    return xx * yy > 0 ? (float)(xy / sqrt(xx * yy)) : (float)(xx == yy);
}

static bool check_mass(const scorer *job, size_t side_index, const place *at, double mass) {
    return isfinite(mass) ||
           fail_as(
               job->context, ERROR_NOT_FINITE, "%s has %s at row %s, position %" PRId64, job->sides[side_index]->name,
               isnan(mass) ? "a NaN or +inf among its logits" : "no logit above -inf, and so NaN for probabilities,",
               job->rows->labels[at->row].id, at->position) ||
           fail_blaming(job->context, job->sides[side_index]->name);
}

/* A floored value says only that the token was at least this surprising. Of all values that allows, this takes the
 * nearest to the other side's, so that the floor itself never shows as a difference. */
static float next_token_nll(const scorer *job, size_t side_index, int64_t position, float top, double own,
                            double other) {
    bool is_floor = job->sides[side_index]->clamped &&
                    base_file_is_floor(job->next_logits[side_index * TILE_POSITIONS + position], top);
    return (float)(is_floor && isfinite(other) ? MAX(own, other) : own);
}

/* Tokens at the floor are in no order, so none of them leads. */
static void drop_floored_leaders(leaders *top) {
    for (int i = 1; i < LEADERS; i++)
        if (base_file_is_floor(top->logits[i], top->logits[0]))
            top->tokens[i] = -1;
}

static bool finish_position(const scorer *job, size_t s, int64_t position) {
    const place *at = &job->places[position];
    divergence whole = divergence_join(parts_of(job, s, position), job->chunks);
    if (!check_mass(job, 0, at, whole.reference_mass) || !check_mass(job, s, at, whole.candidate_mass))
        return false;
    double reference_mass = whole.reference_mass, candidate_mass = whole.candidate_mass, floor = -INFINITY;
    if (leaves_out_tail(job, s)) {
        reference_mass = at->reference_mass;
        candidate_mass = job->sides[s]->clamped ? 0 : whole.candidate_mass;
        floor = reference_mass + BASE_FILE_TAIL;
        /* The join took the kept tokens for the whole distribution. This undoes that. */
        double kept = whole.reference_mass - reference_mass;
        whole.kld = MAX(0, exp(kept) * (whole.kld + kept + candidate_mass - whole.candidate_mass));
    }
    leaders reference = overall_leaders(job, 0, position), candidate = overall_leaders(job, s, position);
    if (job->sides[s]->clamped)
        drop_floored_leaders(&candidate);
    double reference_nll = reference_mass - job->next_logits[position];
    double candidate_nll = candidate_mass - job->next_logits[s * TILE_POSITIONS + position];
    double confidence = MIN(1, exp(reference.logits[0] - reference_mass));
    job->made[position * (job->side_count - 1) + s - 1] = (position_score){
        .kld = (float)whole.kld,
        .reference_nll = next_token_nll(job, 0, position, reference.logits[0], reference_nll, candidate_nll),
        .candidate_nll = next_token_nll(job, s, position, candidate.logits[0], candidate_nll, reference_nll),
        .confidence = (float)confidence,
        .margin = (float)(confidence - exp(reference.logits[1] - reference_mass)),
        .cosine = cosine(job->sides[0], job->sides[s], position),
        .reference_top = reference.tokens[0],
        .candidate_top = candidate.tokens[0],
        .top5 = shared_leaders(&reference, &candidate, floor),
    };
    return true;
}

/* Where only a candidate is clamped, the reference's tail is not known until its mass is. */
static bool find_reference_masses(scorer *job) {
    bool needed = false;
    for (size_t s = 1; s < job->side_count; s++)
        needed |= job->sides[s]->clamped && !job->sides[0]->clamped;
    job->masses_known = false;
    if (needed && !sweep_vocabulary(job))
        return false;
    for (int64_t i = 0; needed && i < job->tile->positions; i++)
        job->places[i].reference_mass = divergence_join(parts_of(job, 1, i), job->chunks).reference_mass;
    return job->masses_known = true;
}

static const void *score_tile(void *user, const position_tile *tile) {
    scorer *job = user;
    job->tile = tile;
    place *at = job->places;
    for (const position_span *span = tile->spans; span < tile->spans + tile->span_count; span++)
        for (int64_t position = span->first; position < span->first + span->count; position++)
            *at++ = (place){span->row, position, job->rows->rows[span->row].tokens[position + 1], 0};
    if (!find_reference_masses(job) || !sweep_vocabulary(job))
        return NULL;
    for (int64_t position = 0; position < tile->positions; position++)
        for (size_t s = 1; s < job->side_count; s++)
            if (!finish_position(job, s, position))
                return NULL;
    return job->made;
}

static bool keep_scores(void *user, const position_tile *tile, const void *bytes) {
    scorer *job = user;
    const position_score *next = bytes;
    for (int64_t position = 0; position < tile->positions; position++)
        for (size_t s = 1; s < job->side_count; s++)
            job->out[s][job->done + position] = *next++;
    job->done += tile->positions;
    return true;
}

static bool check_side(snug_context *context, const score_request *request, const side *one) {
    if (one->vocabulary != request->rows->vocabulary)
        return fail(context,
                    "%s has a vocabulary of %" PRId64 " tokens and the rows one of %" PRId64 ": the tokenizers differ",
                    one->name, one->vocabulary, request->rows->vocabulary);
    if (one->vocabulary > (int64_t)DIVERGENCE_CHUNK * DIVERGENCE_MAX_PARTS)
        return fail(context, "%s has a vocabulary of more than %d tokens", one->name,
                    DIVERGENCE_CHUNK * DIVERGENCE_MAX_PARTS);
    return request->from >= one->first_position ||
           fail(context, "%s holds no position before %" PRId64 "; raise --score-from", one->name, one->first_position);
}

/* Gives the room for all positions. */
static position_score *lay_out(pool *memory, const score_request *request, scores *out) {
    *out = (scores){.source = request->rows, .from = request->from, .positions = request_positions(request)};
    position_score *all = POOL_ARRAY(memory, position_score, out->positions);
    if (!all || !(out->rows = POOL_ARRAY(memory, row_scores, request_row_count(request))))
        return NULL;
    const position_score *next = all;
    for (size_t i = 0; i < request_row_count(request); i++) {
        size_t row = request_row(request, i);
        int64_t count = scored_positions(request->rows->rows[row], request->from);
        if (count > 0)
            out->rows[out->row_count++] = (row_scores){row, count, next};
        next += count;
    }
    return all;
}

/* The runs of a row's positions that count: [first, end) for each `run` from 0, until this is false. */
static bool counted_run(const scores *scored, size_t row, int64_t run, int64_t *first, int64_t *end) {
    token_row replies = scored->source->labels[row].replies;
    if (2 * run >= MAX(replies.length, 2))
        return false;
    *first = MAX(replies.length ? replies.tokens[2 * run] - 1 : 0, scored->from);
    *end = MAX(replies.length ? replies.tokens[2 * run + 1] - 1 : MAX_ROW_LENGTH, *first);
    return true;
}

int64_t scores_position(const scores *scored, const row_scores *row, int64_t index) {
    int64_t first = 0, end = 0;
    for (int64_t run = 0; counted_run(scored, row->row, run, &first, &end) && index >= end - first; run++)
        index -= end - first;
    return first + index;
}

const position_score *scores_at(const scores *scored, const row_scores *row, int64_t position) {
    for (int64_t run = 0, index = 0, first, end; counted_run(scored, row->row, run, &first, &end); run++) {
        if (position >= first && position < end && index + position - first < row->count)
            return &row->positions[index + position - first];
        index += end - first;
    }
    return NULL;
}

static bool keep_replies(pool *memory, scores *scored) {
    const scores *whole = pool_copy(memory, scored, sizeof *scored);
    position_score *next = POOL_ARRAY(memory, position_score, scored->positions);
    *scored = (scores){scored->source, scored->from, POOL_ARRAY(memory, row_scores, scored->row_count), .whole = whole};
    if (memory->failed)
        return false;
    for (const row_scores *row = whole->rows; row < whole->rows + whole->row_count; row++) {
        row_scores kept = {row->row, 0, next};
        for (int64_t run = 0, first, end; counted_run(scored, row->row, run, &first, &end); run++)
            for (int64_t index = first - scored->from; index < MIN(end - scored->from, row->count); index++)
                next[kept.count++] = row->positions[index];
        if (kept.count)
            scored->rows[scored->row_count++] = kept;
        scored->positions += kept.count;
        next += kept.count;
    }
    return scored->positions > 0 ||
           fail(memory->context, "no reply of the assistant lies after position %" PRId64 "; lower --score-from",
                scored->from);
}

bool score_sides(pool *memory, const score_request *request, side *reference, side *const *candidates, size_t count,
                 scores *out) {
    snug_context *context = memory->context;
    pool work = {.context = context};
    scorer job = {.context = context,
                  .rows = request->rows,
                  .kernels = KERNELS(divergence_kernels, context->cpu),
                  .side_count = count + 1,
                  .chunks = divide_up(reference->vocabulary, DIVERGENCE_CHUNK),
                  .workers = parallel_workers(context)};
    job.sides = POOL_ARRAY(&work, side *, count + 1);
    job.out = POOL_ARRAY(&work, position_score *, count + 1);
    job.side_failed = POOL_ARRAY(&work, atomic_bool, count + 1);
    job.places = POOL_ARRAY(&work, place, TILE_POSITIONS);
    job.logits = POOL_ARRAY(&work, float, (int64_t)job.workers * 2 * TILE_POSITIONS * score_tokens_at_once(context));
    job.leading = POOL_ARRAY(&work, leaders, job.workers * (count + 1) * TILE_POSITIONS);
    job.next_logits = POOL_ARRAY(&work, float, (count + 1) * TILE_POSITIONS);
    job.parts = POOL_ARRAY(&work, divergence, count * TILE_POSITIONS * job.chunks);
    job.made = POOL_ARRAY(&work, position_score, count * TILE_POSITIONS);
    bool ok = !work.failed && request_check(context, request);
    for (size_t s = 0; ok && s <= count; s++) {
        job.sides[s] = s == 0 ? reference : candidates[s - 1];
        ok = check_side(context, request, job.sides[s]) &&
             (s == 0 || (job.out[s] = lay_out(memory, request, &out[s - 1])));
    }
    ok = ok && walk_split(request, job.sides, count + 1,
                          &(tile_work){count * sizeof *job.made, score_tile, keep_scores, &job});
    pool_free(&work);
    for (size_t s = 0; ok && s < count && panel_reply_tokens(request->rows); s++)
        ok = keep_replies(memory, &out[s]);
    return ok;
}

double score_probability_change(const position_score *at) {
    return exp(-(double)at->candidate_nll) - exp(-(double)at->reference_nll);
}

const row_scores *scores_find_row(const scores *scored, size_t row) {
    for (size_t i = 0; i < scored->row_count; i++)
        if (scored->rows[i].row == row)
            return &scored->rows[i];
    return NULL;
}

double scores_kld(const scores *scored) {
    double kld = 0;
    for (const row_scores *row = scored->rows; row < scored->rows + scored->row_count; row++)
        kld += row_scores_kld(row) * (double)row->count / (double)scored->positions;
    return kld;
}

double row_scores_kld(const row_scores *row) {
    double sum = 0;
    for (int64_t i = 0; i < row->count; i++)
        sum += row->positions[i].kld;
    return sum / (double)row->count;
}
