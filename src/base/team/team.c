/* Ranks keep in step through meetings: each sends the leader one report, and gets one answer. Bytes travel only right
 * after a meeting that all came to unharmed, and nothing but a lost rank can interrupt them. So no rank ever waits for
 * one that has given up. */
#include "base/team.h"

#include "base/input_watch.h"
#include "base/result.h"
#include "os/host.h"

#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

typedef enum { TO_MEET = 1, TO_PASS, TO_SUM, TO_END } purpose;
_Static_assert(sizeof(team_report) <= SNUG_SHORT_MESSAGE, "reports and answers may cross, so neither may wait");

int team_size(const snug_context *context) {
    return context->team ? context->team->link->size : 1;
}

int team_rank(const snug_context *context) {
    return context->team ? context->team->link->rank : 0;
}

bool team_leads(const snug_context *context) {
    return team_rank(context) == 0;
}

static team_failure own_failure(const snug_context *context) {
    team_failure own = {.kind = context->error_kind ? context->error_kind : ERROR_ORDINARY};
    memcpy(own.message, context->error, sizeof own.message);
    return own;
}

/* The first failure is kept here too, since fail_within would put this rank's place before another's trouble. Its kind
 * reaches other ranks' contexts only in team_end, so that no rank tries to recover from what happened elsewhere. */
static bool keep_cause(team *self) {
    if (!*self->first.message)
        self->first = own_failure(self->memory.context);
    return false;
}

static bool fail_like_first(team *self, error_kind kind) {
    return fail_as(self->memory.context, kind, "%.*s", (int)sizeof self->first.message, self->first.message);
}

static bool lose(team *self, int rank) {
    self->is_over = true;
    context_record_error(self->memory.context, "rank %d lost rank %d; run the same command to resume", self->link->rank,
                         rank);
    return keep_cause(self);
}

static bool send_to(team *self, int rank, const void *bytes, size_t size) {
    return self->link->send(self->link->user, rank, bytes, size) || lose(self, rank);
}

static bool receive_from(team *self, int rank, void *bytes, size_t size) {
    return self->link->receive(self->link->user, rank, bytes, size) || lose(self, rank);
}

static bool has_message(team *self, int rank) {
    bool found = false;
    return (self->link->poll(self->link->user, rank, &found) || lose(self, rank)) && found;
}

/* Longer as the wait grows, so that it adds a sixteenth at most, and a long one costs nothing. */
static void doze(double since) {
    double waited = host_seconds() - since;
    if (waited < 2e-4)
        sched_yield();
    else
        usleep((useconds_t)(MIN(waited / 16, 0.01) * 1e6));
}

static void count_report(team *self, team_report report) {
    snug_context *context = self->memory.context;
    team_report *sum = &self->sum;
    if (!report.has_failed && sum->purpose && sum->purpose != report.purpose)
        report.has_failed = !fail(context, "the ranks are out of step; give all the same build, command and files");
    *sum = (team_report){report.purpose, MAX(sum->value, report.value), sum->has_failed || report.has_failed};
    if (sum->has_failed)
        keep_cause(self);
}

/* Takes the reports that are there. One of failure is followed by its message. */
static void hear_reports(team *self) {
    for (int rank = 1; rank < self->link->size && !self->is_over; rank++) {
        team_report report;
        team_failure told;
        if (!has_message(self, rank) || !receive_from(self, rank, &report, sizeof report))
            continue;
        if (report.has_failed && receive_from(self, rank, &told, sizeof told) && !self->memory.context->failed) {
            bool is_first = !*self->first.message;
            context_record_error(self->memory.context, "rank %d: %.*s", rank, (int)sizeof told.message, told.message);
            keep_cause(self);
            self->first.kind = is_first ? told.kind : self->first.kind;
        }
        count_report(self, report);
        self->heard++;
    }
}

static void send_to_all(team *self, const void *bytes, size_t size) {
    for (int rank = 1; rank < self->link->size && !self->is_over; rank++)
        send_to(self, rank, bytes, size);
}

/* A failure is announced at once, so that ranks which are still at work stop and report. */
static bool lead_meeting(team *self, team_report *report) {
    bool has_answered = false;
    count_report(self, *report);
    for (double since = host_seconds(); !self->is_over; doze(since)) {
        hear_reports(self);
        if (!context_running(self->memory.context))
            count_report(self, (team_report){.has_failed = true});
        bool all_are_here = self->heard == self->link->size - 1;
        if (!has_answered && (all_are_here || self->sum.has_failed)) {
            send_to_all(self, &self->sum, sizeof self->sum);
            has_answered = true;
        }
        if (all_are_here)
            break;
    }
    *report = self->sum;
    self->sum = (team_report){0};
    self->heard = 0;
    if (report->has_failed)
        send_to_all(self, &self->first, sizeof self->first);
    return !self->is_over && !report->has_failed;
}

static bool attend_meeting(team *self, team_report *report) {
    team_failure own = own_failure(self->memory.context);
    if (!send_to(self, 0, report, sizeof *report) || (report->has_failed && !send_to(self, 0, &own, sizeof own)))
        return false;
    for (double since = host_seconds(); !has_message(self, 0) && !self->is_over;)
        doze(since);
    if (self->is_over || !receive_from(self, 0, report, sizeof *report))
        return false;
    return !report->has_failed ||
           (receive_from(self, 0, &self->first, sizeof self->first) && fail_like_first(self, ERROR_ORDINARY));
}

/* `size` is part of the purpose, so that ranks which are out of step get an error and no hang. */
static bool meet(snug_context *context, purpose why, uint64_t size, uint64_t *value, bool ok) {
    team *self = context->team;
    if (!self || self->is_over)
        return !self && ok;
    /* The other ranks may have copies of the inputs, and could not see that this rank's have changed. */
    ok = ok && context_running(context) && inputs_unchanged(context);
    team_report report = {size << 3 | why, value ? *value : 0, !ok};
    self->is_over = !(team_leads(context) ? lead_meeting(self, &report) : attend_meeting(self, &report));
    if (value)
        *value = report.value;
    return !self->is_over;
}

bool team_is_well(snug_context *context) {
    team *self = context->team;
    if (!inputs_unchanged(context))
        return false;
    if (!self)
        return true;
    if (team_leads(context))
        hear_reports(self);
    else if (!self->is_over && has_message(self, 0))
        return fail(context, "another rank failed");
    return (!self->is_over && !self->sum.has_failed) || fail_like_first(self, ERROR_ORDINARY);
}

bool team_meet(snug_context *context) {
    return meet(context, TO_MEET, 0, NULL, true);
}

bool team_most(snug_context *context, uint64_t *value) {
    return meet(context, TO_MEET, sizeof *value, value, true);
}

/* Both of these follow a binomial tree, in which a rank's place is its distance after the root. */
static bool spread(team *self, int root, void *bytes, size_t size) {
    int ranks = self->link->size, place = (self->link->rank - root + ranks) % ranks;
    bool ok = true;
    for (int step = 1; ok && step < ranks; step *= 2) {
        if (place >= step && place < 2 * step)
            ok = receive_from(self, (root + place - step) % ranks, bytes, size);
        else if (place < step && place + step < ranks)
            ok = send_to(self, (root + place + step) % ranks, bytes, size);
    }
    return ok;
}

static void add_numbers(team_number kind, void *sums, const void *terms, size_t bytes) {
    size_t floats = kind == TEAM_FLOAT ? bytes / sizeof(float) : 0;
#pragma omp simd
    for (size_t i = 0; i < floats; i++)
        ((float *)sums)[i] += ((const float *)terms)[i];
    for (size_t i = 0; kind == TEAM_DOUBLE && i < bytes / sizeof(double); i++)
        ((double *)sums)[i] += ((const double *)terms)[i];
    for (size_t i = 0; kind == TEAM_INT32 && i < bytes / sizeof(int32_t); i++)
        ((int32_t *)sums)[i] += ((const int32_t *)terms)[i];
    /* Such floats have the order of their bits, in which a NaN is the largest. */
    for (size_t i = 0; kind == TEAM_PEAK && i < bytes / sizeof(uint32_t); i++)
        ((uint32_t *)sums)[i] = MAX(((uint32_t *)sums)[i], ((const uint32_t *)terms)[i]);
}

static bool add_up(team *self, int root, team_number kind, void *numbers, size_t bytes) {
    int ranks = self->link->size, place = (self->link->rank - root + ranks) % ranks;
    for (int step = 1; step < ranks; step *= 2) {
        if (place & step)
            return send_to(self, (root + place - step) % ranks, numbers, bytes);
        if (place + step >= ranks)
            continue;
        if (!receive_from(self, (root + place + step) % ranks, self->chunk, bytes))
            return false;
        add_numbers(kind, numbers, self->chunk, bytes);
    }
    return true;
}

bool team_pass(snug_context *context, int from, int to, void *bytes, uint64_t size) {
    team *self = context->team;
    bool ok = meet(context, TO_PASS, size, NULL, true);
    for (uint64_t done = 0; self && ok && from != to && done < size; done += SNUG_LONGEST_MESSAGE) {
        size_t step = MIN(size - done, SNUG_LONGEST_MESSAGE);
        if (to == TEAM_EVERYONE)
            ok = spread(self, from, (char *)bytes + done, step);
        else if (self->link->rank == from)
            ok = send_to(self, to, (char *)bytes + done, step);
        else if (self->link->rank == to)
            ok = receive_from(self, from, (char *)bytes + done, step);
    }
    return ok;
}

bool team_tell(snug_context *context, void *bytes, uint64_t size) {
    return team_pass(context, 0, TEAM_EVERYONE, bytes, size);
}

bool team_tell_array(pool *memory, void **array, size_t *count, size_t item_size) {
    snug_context *context = memory->context;
    uint64_t told = team_leads(context) ? *count : 0;
    if (!team_most(context, &told) || (!team_leads(context) && !(*array = pool_alloc(memory, told, item_size))))
        return false;
    *count = told;
    return team_tell(context, *array, told * item_size);
}

bool team_sum(snug_context *context, team_number kind, void *numbers, uint64_t bytes, int to) {
    team *self = context->team;
    bool ok = meet(context, TO_SUM, bytes, NULL, true);
    for (uint64_t done = 0; self && ok && done < bytes; done += SNUG_LONGEST_MESSAGE) {
        size_t step = MIN(bytes - done, SNUG_LONGEST_MESSAGE);
        ok = add_up(self, MAX(to, 0), kind, (char *)numbers + done, step) &&
             (to != TEAM_EVERYONE || spread(self, 0, (char *)numbers + done, step));
    }
    return ok;
}

bool team_begin(snug_context *context, team *self) {
    *self = (team){.memory = {.context = context}, .link = context->settings.team};
    if (!self->link || self->link->size == 1)
        return true;
    context->team = self;
    return (self->chunk = pool_alloc(&self->memory, SNUG_LONGEST_MESSAGE, 1));
}

static bool tell_result(team *self, json_t **result) {
    snug_context *context = self->memory.context;
    char *own = NULL;
    bool ok = !team_leads(context) || (result_set(context, *result, "ranks", json_integer(self->link->size)) &&
                                       ((own = json_dumps(*result, JSON_COMPACT)) || fail_out_of_memory(context)));
    void *told = own;
    size_t length = own ? strlen(own) : 0;
    ok = ok && meet(context, TO_END, 0, NULL, true) && team_tell_array(&self->memory, &told, &length, 1);
    if (ok && !own) {
        json_decref(*result);
        ok = (*result = json_loadb(told, length, JSON_ALLOW_NUL, NULL)) || fail_out_of_memory(context);
    }
    free(own);
    return ok;
}

snug_result *team_end(snug_context *context, snug_result *result, bool ok) {
    team *self = context->team;
    ok = inputs_held(context, ok);
    if (!self)
        return result_finish(result, ok);
    ok = meet(context, TO_END, 1, NULL, ok && tell_result(self, &result));
    if (!ok) {
        context_forget_error(context);
        fail_like_first(self, self->first.kind);
    }
    pool_free(&self->memory);
    context->team = NULL;
    return result_finish(result, ok);
}
