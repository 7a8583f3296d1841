#include "panel/selection.h"

#include "panel/replies.h"

enum { SHORTEST_EXCERPT = 128 };

/* What is left of a document. */
typedef struct {
    size_t document;
    int64_t first, end;
    bool from_end;
} remainder_of_document;

/* A ring of the documents that still have tokens. */
typedef struct {
    remainder_of_document *ring;
    size_t capacity, front, count;
    size_t untouched;
    bool shortens;
    int64_t available, quota, used;
} domain_queue;

typedef struct {
    pool *memory;
    const corpus *texts;
    const selection_rules *rules;
    domain_queue domains[PANEL_MAX_DOMAINS];
    int64_t target, used;
    selection *out;
} selector;

static void push(domain_queue *domain, remainder_of_document rest) {
    domain->ring[(domain->front + domain->count++) % domain->capacity] = rest;
}

static remainder_of_document pop(domain_queue *domain) {
    remainder_of_document rest = domain->ring[domain->front];
    domain->front = (domain->front + 1) % domain->capacity;
    domain->count--;
    domain->untouched -= domain->untouched > 0;
    return rest;
}

/* A row that is not packed needs two tokens. */
static bool is_usable(const selection_rules *rules, int64_t tokens) {
    return tokens >= (rules->pack ? 1 : 2 - rules->lead);
}

static int64_t tokens_as_rows(const selection_rules *rules, const document *item) {
    int64_t length = item->tokens.length, body = rules->row_length - rules->lead;
    if (item->is_row || rules->pack)
        return length;
    return length / body * rules->row_length + (is_usable(rules, length % body) ? length % body + rules->lead : 0);
}

static size_t reverse_bits(size_t value, size_t limit) {
    size_t reversed = 0;
    for (size_t bit = 1; bit < limit; bit *= 2)
        reversed = 2 * reversed + ((value & bit) != 0);
    return reversed;
}

/* In bit-reversed order, so that the first few documents are evenly spaced through the source. */
static bool fill_queue(selector *state, int index, size_t *members) {
    domain_queue *domain = &state->domains[index];
    const document *documents = state->texts->documents;
    size_t limit = 1;
    domain->shortens = state->rules->shorten && state->texts->built_in_shares[index];
    for (size_t i = 0; i < state->texts->count; i++)
        if (documents[i].domain == index && is_usable(state->rules, documents[i].tokens.length))
            members[domain->capacity++] = i;
    if (!(domain->ring = POOL_ARRAY(state->memory, remainder_of_document, domain->capacity)))
        return false;
    while (limit < domain->capacity)
        limit *= 2;
    for (size_t i = 0; i < limit; i++) {
        size_t rank = reverse_bits(i, limit);
        if (rank >= domain->capacity)
            continue;
        const document *item = &documents[members[rank]];
        /* The opening of a conversation is all prompt and tool schemas, so every second one gives its end. */
        bool from_end = domain->shortens && state->rules->pack && item->form == AS_CHAT && rank % 2;
        push(domain, (remainder_of_document){members[rank], 0, item->tokens.length, from_end});
        domain->available += tokens_as_rows(state->rules, item);
    }
    domain->untouched = domain->count;
    return true;
}

/* Shares `target` by weight. What a small domain cannot take goes to the others. */
static void share_by_weight(selector *state) {
    for (int64_t left = state->target; left > 0;) {
        int64_t weight = 0, pot = left;
        for (int i = 0; i < state->texts->domain_count; i++)
            weight += state->domains[i].quota < state->domains[i].available ? state->rules->weights[i] : 0;
        if (!weight)
            return;
        for (int i = 0; i < state->texts->domain_count; i++) {
            domain_queue *domain = &state->domains[i];
            int64_t share = MAX(pot * state->rules->weights[i] / weight, 1);
            share = MIN(MIN(share, left), domain->available - domain->quota);
            domain->quota += share;
            left -= share;
        }
    }
}

static bool share_equally(selector *state) {
    int count = state->texts->domain_count;
    int64_t unit = state->rules->pack ? state->rules->row_length : 1, needed = MAX(unit, 2);
    int64_t quota = state->target / count;
    if (state->rules->max_tokens && quota < needed)
        return fail(state->memory->context, "%d equal domains need --tokens of at least %lld", count,
                    (long long)needed * count);
    for (int i = 0; i < count; i++) {
        if (state->domains[i].available < needed)
            return fail(state->memory->context, "the domain '%s' has too little text for a row",
                        state->texts->domains[i]);
        quota = MIN(quota, state->domains[i].available);
    }
    for (int i = 0; i < count; i++)
        state->domains[i].quota = quota / unit * unit;
    state->target = quota / unit * unit * count;
    return true;
}

/* The one furthest behind its quota, or NULL. Packed rows are whole, so they may overrun a quota. */
static domain_queue *next_domain(selector *state) {
    bool exact = state->rules->equal_domains || !state->rules->pack;
    domain_queue *best = NULL;
    double best_progress = 0;
    for (domain_queue *domain = state->domains; domain < state->domains + state->texts->domain_count; domain++) {
        if (!domain->count || (exact && domain->quota - domain->used < 2))
            continue;
        double progress = ((double)domain->used + (double)state->rules->row_length / 2) / (double)MAX(domain->quota, 1);
        if (!best || progress < best_progress) {
            best = domain;
            best_progress = progress;
        }
    }
    return best;
}

/* How much of `room` the domain's next document should fill. */
static int64_t excerpt_length(const selector *state, const domain_queue *domain, int64_t room) {
    if (!domain->shortens || !domain->untouched || domain->quota >= domain->available)
        return room;
    int64_t fair = MAX((domain->quota - domain->used) / (int64_t)domain->untouched, SHORTEST_EXCERPT);
    return state->rules->pack ? room / MAX((room + 3 * fair / 4) / fair, 1) : MIN(room, fair);
}

/* Where replies are scored, up to half of an excerpt is what led to the first. */
static int64_t excerpt_start(const document *item, remainder_of_document rest, int64_t count) {
    if (!item->replies.length)
        return rest.from_end ? rest.end - count : rest.first;
    return MAX(MIN(replies_next(item->replies, rest.first) - count / 2, rest.end - count), rest.first);
}

static bool take(selector *state, domain_queue *domain, int64_t count, int64_t gap) {
    selection *out = state->out;
    remainder_of_document rest = pop(domain);
    if (!(out->excerpts = pool_grow(state->memory, out->excerpts, out->count, sizeof *out->excerpts)))
        return false;
    const document *item = &state->texts->documents[rest.document];
    int64_t first = excerpt_start(item, rest, count);
    out->excerpts[out->count++] = (excerpt){out->rows, rest.document, first, count, gap};
    if (rest.from_end)
        rest.end -= count;
    else
        rest.first = first + count;
    bool has_more_to_score = !item->replies.length || replies_next(item->replies, rest.first + 1) < rest.end;
    if (!item->is_row && has_more_to_score && is_usable(state->rules, rest.end - rest.first))
        push(domain, rest);
    return true;
}

static int64_t next_length(const domain_queue *domain) {
    return domain->ring[domain->front].end - domain->ring[domain->front].first;
}

static const document *next_document(const selector *state, const domain_queue *domain) {
    return &state->texts->documents[domain->ring[domain->front].document];
}

static bool add_single_row(selector *state, domain_queue *domain) {
    bool is_row = next_document(state, domain)->is_row;
    int64_t lead = is_row ? 0 : state->rules->lead, length = lead + next_length(domain);
    int64_t left = state->rules->pack ? state->target - state->used : domain->quota - domain->used;
    if (!is_row)
        length = MIN(length, excerpt_length(state, domain, state->rules->row_length));
    /* Captures and dumps know a panel's row only whole. */
    bool is_sealed = next_document(state, domain)->row_id;
    if (!is_sealed || state->rules->pack || state->rules->equal_domains) {
        length = MIN(length, left);
        /* One token could not be a row, and the quota would be missed. */
        length -= left - length == 1 && length > 2;
    }
    domain->used += length;
    state->used += length;
    bool ok = take(state, domain, length - lead, 0);
    state->out->rows++;
    return ok;
}

/* A row keeps to one domain while that lasts. One that cannot be filled is dropped. */
static bool add_packed_row(selector *state, domain_queue *domain) {
    size_t first_excerpt = state->out->count;
    int64_t room = state->rules->row_length - state->rules->lead;
    domain->used += state->rules->lead;
    for (int64_t gap = 0; room > 0 && domain && !next_document(state, domain)->is_row; gap = state->rules->separator) {
        gap = MIN(gap, room - 1);
        int64_t count = MIN(next_length(domain), excerpt_length(state, domain, room - gap));
        if (!take(state, domain, count, gap))
            return false;
        room -= gap + count;
        domain->used += gap + count;
        if (!domain->count)
            domain = next_domain(state);
    }
    if (room > 0) {
        state->out->count = first_excerpt;
        return true;
    }
    state->used += state->rules->row_length;
    state->out->rows++;
    return true;
}

bool selection_make(pool *memory, const corpus *texts, const selection_rules *rules, selection *out) {
    *out = (selection){0};
    selector state = {.memory = memory, .texts = texts, .rules = rules, .out = out};
    state.target = rules->max_tokens ? rules->max_tokens : INT32_MAX;
    size_t *members = POOL_ARRAY(memory, size_t, texts->count);
    for (int i = 0; i < texts->domain_count; i++)
        if (!members || !fill_queue(&state, i, members))
            return false;
    if (!rules->equal_domains)
        share_by_weight(&state);
    else if (texts->domain_count && !share_equally(&state))
        return false;
    for (domain_queue *domain; (domain = next_domain(&state));) {
        bool packed = rules->pack && !next_document(&state, domain)->is_row;
        if (state.target - state.used < (packed ? rules->row_length : 2))
            break;
        if (!(packed ? add_packed_row(&state, domain) : add_single_row(&state, domain)))
            return false;
        if (state.used > PANEL_MAX_TOKENS || out->rows > PANEL_MAX_ROWS)
            return fail(memory->context, "a panel holds at most %d tokens in %d rows; choose fewer with --tokens",
                        PANEL_MAX_TOKENS, PANEL_MAX_ROWS);
    }
    return true;
}
