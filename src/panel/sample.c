#include "panel/sample.h"

#include "base/random.h"
#include "base/size.h"
#include "base/text.h"
#include "os/host.h"

#include <stdlib.h>
#include <string.h>

enum {
    /* Far more than a token takes, so that the choice of rows has enough to choose from. */
    ROOM_PER_TOKEN = 64,
    LEAST_ROOM = 4 << 20,
    MOST_ROOM = 256 << 20,
    SMALLEST_DOCUMENT = 32,
    FEWEST_TO_HALVE = 64,
    MOST_BYTES_PER_TOKEN = 6,
    /* A kept byte goes on to be held as tokens, as a row and as a panel. */
    COPIES = 4,
};

bool reading_require_memory(snug_context *context, const char *place, uint64_t bytes) {
    uint64_t left = host_memory_left(context);
    return bytes <= left || fail_as(context, ERROR_OUT_OF_MEMORY,
                                    "%s: reading this far needs --memory %s; raise it, or keep less text with --tokens",
                                    place, size_describe(context->memory - left + bytes + LEAST_ROOM).text);
}

static bool wins(const sample *self, const document *item) {
    return item->lot <= UINT64_MAX >> self->domains[item->domain].halvings;
}

bool sample_draw(sample *self, document *item) {
    self->added++;
    item->lot = random_stream(0, self->domains[item->domain].drawn++) | 1;
    return wins(self, item);
}

static void count_in(sample *self, const document *item, int sign) {
    uint64_t bytes = MAX(item->bytes, SMALLEST_DOCUMENT);
    self->bytes += sign * bytes;
    self->domains[item->domain].bytes += item->lot ? sign * bytes : 0;
    self->domains[item->domain].count += item->lot ? sign : 0;
}

static void halve(sample *self, sampled_domain *domain) {
    size_t kept = 0;
    domain->halvings++;
    for (document *item = self->documents; item < self->documents + self->count; item++) {
        if (wins(self, item)) {
            self->documents[kept++] = *item;
        } else {
            count_in(self, item, -1);
            free(item->owned);
        }
    }
    self->count = kept;
}

static void keep_within_room(sample *self) {
    uint64_t room = MIN(MAX(self->wanted_tokens * ROOM_PER_TOKEN, LEAST_ROOM), MOST_ROOM), total = 0;
    sampled_domain *largest = NULL;
    for (sampled_domain *domain = self->domains; self->bytes > room && domain < self->domains + PANEL_MAX_DOMAINS;
         domain++) {
        if (domain->count < FEWEST_TO_HALVE || domain->halvings == 63)
            continue;
        total += domain->bytes;
        largest = !largest || domain->bytes > largest->bytes ? domain : largest;
    }
    if (largest && total > room)
        halve(self, largest);
}

/* Moves all that the document points to into one allocation. */
static bool take_over(sample *self, document *item) {
    const char **strings[] = {&item->name, &item->place, &item->opening, &item->row_id};
    token_row *lists[] = {&item->tokens, &item->replies};
    size_t size = (item->text ? item->bytes : 0) + 1 + (item->tokens.length + item->replies.length) * sizeof(int32_t);
    for (size_t i = 0; i < COUNT_OF(strings); i++)
        size += *strings[i] ? strlen(*strings[i]) + 1 : 0;
    char *end = item->owned = malloc(size);
    if (!end)
        return fail_out_of_memory(self->context);
    for (size_t i = 0; i < COUNT_OF(lists); i++) {
        if (lists[i]->length)
            lists[i]->tokens = memcpy(end, lists[i]->tokens, lists[i]->length * sizeof(int32_t));
        end += lists[i]->length * sizeof(int32_t);
    }
    for (size_t i = 0; i < COUNT_OF(strings); i++) {
        if (*strings[i])
            end += strlen(*strings[i] = memcpy(end, *strings[i], strlen(*strings[i]) + 1)) + 1;
    }
    if (item->text) {
        item->text = memcpy(end, item->text, item->bytes);
        end[item->bytes] = '\0';
    }
    return true;
}

static bool check_size(sample *self, const document *item) {
    if (!self->wanted_tokens && self->bytes > (uint64_t)MOST_BYTES_PER_TOKEN * PANEL_MAX_TOKENS)
        return fail(self->context, "%s: this is more text than a panel of %d tokens holds; choose with --tokens",
                    item->place, PANEL_MAX_TOKENS);
    uint64_t held = self->bytes + self->count * 2 * sizeof *item;
    if (held < self->checked_bytes + LEAST_ROOM)
        return true;
    self->checked_bytes = held;
    uint64_t in_rows = self->wanted_tokens ? MIN(held, self->wanted_tokens * sizeof(int32_t)) : held;
    return reading_require_memory(self->context, item->place, held + (COPIES - 1) * in_rows);
}

bool sample_add(sample *self, document item) {
    self->added++;
    if (!wins(self, &item))
        return true;
    if (self->count == self->capacity) {
        document *grown = realloc(self->documents, (2 * self->count + 1) * sizeof *grown);
        if (!grown)
            return fail_out_of_memory(self->context);
        self->documents = grown;
        self->capacity = 2 * self->count + 1;
    }
    if (!check_size(self, &item) || !take_over(self, &item))
        return false;
    self->documents[self->count++] = item;
    count_in(self, &item, 1);
    if (self->wanted_tokens)
        keep_within_room(self);
    return true;
}

/* A text whose first passage lost its lot starts with a later one. */
static bool continues(const document *before, const document *item) {
    return item->domain == before->domain && item->passage > 1;
}

bool sample_finish(sample *self) {
    size_t kept = 0;
    bool ok = true;
    for (size_t first = 0, end; first < self->count; first = end) {
        document item = self->documents[first];
        bool is_whole = !self->domains[item.domain].halvings;
        for (end = first + 1; ok && is_whole && end < self->count && continues(&item, &self->documents[end]);)
            end++;
        if (ok && item.passage) {
            text made = {0};
            for (size_t i = first; is_whole && i < end; i++)
                text_add(&made, self->documents[i].text, self->documents[i].bytes);
            if (is_whole) {
                item.text = made.bytes;
                item.bytes = made.length;
                item.passage = 0;
            } else {
                text_printf(&made, "%s#%zu", item.name, item.passage);
                item.name = made.bytes;
            }
            item.owned = NULL;
            ok = made.failed ? fail_out_of_memory(self->context) : take_over(self, &item);
            text_free(&made);
            for (size_t i = first; i < end; i++)
                free(self->documents[i].owned);
        }
        self->documents[kept++] = item;
    }
    self->count = kept;
    return ok;
}

void sample_free(sample *self) {
    for (size_t i = 0; i < self->count; i++)
        free(self->documents[i].owned);
    free(self->documents);
}
