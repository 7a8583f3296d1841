#include "replay/traversal.h"

#include "base/parallel.h"
#include "format/model_layout.h"
#include "os/host.h"
#include "replay/card/card.h"
#include "replay/carry.h"

typedef struct {
    const traversal_request *request;
    pool memory;
    schedule plan;
    lane *lanes;
    scratch *tap_rooms; /* one for each worker */
    /* A row's carries: a slot for the values that enter each stage but the first, and two for gradients. */
    spill carries;
    double work_done, work_total;
    replay_place place;

    /* The stage and the wave of rows under way. */
    stage part;
    card *on_card; /* NULL on the CPU */
    int stage_index;
    size_t first_member;
    int wave_size;
    const graph_site **sites;
} traversal;

uint64_t traversal_trail_bytes(const graph *built, int block) {
    uint64_t bytes = 0;
    for (int earlier = 1; earlier < block; earlier++)
        bytes += graph_carry_bytes(built, built->blocks[earlier].first_node);
    return bytes;
}

/* Of the gradients that leave a stage. The two take turns, so that rows can run again after a kill. */
static carry_slot gradient_slot(traversal *run, int stage_index, size_t member) {
    return (carry_slot){&run->carries, member * run->plan.row_bytes + stage_index % 2 * run->plan.slot_bytes};
}

/* Where the values that enter a stage wait. A forward traversal needs them only once, so one slot serves. */
static carry_slot value_slot(traversal *run, int stage_index, size_t member) {
    const traversal_request *request = run->request;
    if (request->trail && (!request->trail_is_full || stage_index == 0))
        return (carry_slot){request->trail,
                            request->trail_base +
                                member * traversal_trail_bytes(request->built, request->built->block_count) +
                                traversal_trail_bytes(request->built, run->plan.starts[stage_index])};
    uint64_t within_row = run->plan.mode == STAGE_REVERSE ? (stage_index + 1) * run->plan.slot_bytes : 0;
    return (carry_slot){&run->carries, member * run->plan.row_bytes + within_row};
}

static bool finish_row(const replay_job *job, lane *self) {
    const graph *built = self->part->built;
    view hidden = lane_value(self, built->hidden);
    if (job->hidden)
        memcpy(job->hidden[self->row], hidden.data, self->length * hidden.ne[0] * sizeof(float));
    if (self->part->mode != STAGE_REVERSE)
        return true;
    int root = built->nodes[built->hidden].root;
    memset(lane_gradient(self, root).data, 0, node_bytes(&built->nodes[root]));
    return job->seed(job->watch->user, self->row, self->index, (const float *)hidden.data,
                     (float *)lane_gradient(self, built->hidden).data);
}

static bool take_row(void *user, lane *self, int place) {
    const traversal *run = user;
    const replay_job *job = run->request->job;
    size_t row = run->request->members[run->first_member + place];
    lane_take_row(self, row, job->rows[row]);
    self->routes = route_log_row(run->request->settings.routes, job->rows[row]);
    self->peaks = job->peaks ? job->peaks[row] : NULL;
    return true;
}

static bool enter_stage(void *user, lane *self, int place) {
    traversal *run = user;
    return lane_move_carry(self, LOAD_VALUES, run->part.first_node,
                           value_slot(run, run->stage_index, run->first_member + place));
}

static bool turn_at_end(void *user, lane *self, int place) {
    traversal *run = user;
    const stage *part = &run->part;
    size_t member = run->first_member + place;
    if (part->end_node == part->built->count)
        return finish_row(run->request->job, self);
    return part->mode == STAGE_REVERSE
               ? lane_move_carry(self, LOAD_GRADIENTS, part->end_node, gradient_slot(run, run->stage_index + 1, member))
               : lane_move_carry(self, SAVE_VALUES, part->end_node, value_slot(run, run->stage_index + 1, member));
}

static bool leave_backwards(void *user, lane *self, int place) {
    traversal *run = user;
    return lane_move_carry(self, SAVE_GRADIENTS, run->part.first_node,
                           gradient_slot(run, run->stage_index, run->first_member + place));
}

static bool explain_bad_row(traversal *run, lane *self, int place) {
    if (run->request->job->bad_row)
        atomic_store(run->request->job->bad_row, self->row);
    return enter_stage(run, self, place) && lane_explain_overflow(self);
}

static bool run_row(void *user, int64_t index, int worker) {
    (void)worker;
    traversal *run = user;
    int place = (int)index;
    lane *self = &run->lanes[place];
    if (!take_row(run, self, place) || !enter_stage(run, self, place) || !lane_forward(self))
        return false;
    if (!lane_ends_finite(self))
        return explain_bad_row(run, self, place);
    return turn_at_end(run, self, place) &&
           (run->part.mode != STAGE_REVERSE || (lane_reverse(self) && leave_backwards(run, self, place)));
}

static const tap_site *public_site(const traversal *run, const graph_site *entry) {
    return &run->request->public_sites[entry->site.index].site;
}

static bool show_site(void *user, int64_t index, int worker) {
    traversal *run = user;
    const graph_site *entry = run->sites[index];
    for (int i = 0; i < run->wave_size; i++)
        if (!lane_show_site(&run->lanes[i], entry, public_site(run, entry), run->request->job->watch,
                            &run->tap_rooms[worker]))
            return false;
    return true;
}

/* Many sites share out well between threads. With few, each site's own products are shared out. */
static bool show_wave(traversal *run, int site_count) {
    if (site_count >= 4 * parallel_workers(run->request->context))
        return parallel_for(run->request->context, site_count, show_site, run);
    for (int i = 0; i < site_count; i++)
        if (!show_site(run, i, 0))
            return false;
    return true;
}

static bool load_weights(const traversal *run, bool for_card) {
    weight_cache *weights = run->request->weights;
    product_needs products = run->plan.products;
    products.reverses = run->part.mode == STAGE_REVERSE;
    weights->streams_experts = run->plan.needs.streams_experts;
    weights->serves_a_card = for_card;
    return weights_load(weights, run->part.built, run->part.first_node, run->part.end_node, products,
                        run->plan.weights_all_fit);
}

static bool show_head(void *user, lane *self, int place) {
    (void)place;
    traversal *run = user;
    return lane_show_site(self, run->sites[0], public_site(run, run->sites[0]), run->request->job->watch,
                          run->tap_rooms);
}

/* The head is the last site, and so the first of its stage's. Only the CPU can say where a bad value arises. */
static bool run_wave_on_card(traversal *run, int site_count) {
    bool has_head = site_count > 0 && run->sites[0]->site.use == USE_HEAD;
    row_steps steps = {take_row, enter_stage, turn_at_end, leave_backwards, has_head ? show_head : NULL, run};
    int bad = -1;
    bool ok = card_pass_rows(run->on_card, run->wave_size, &steps, &bad);
    if (ok && bad >= 0)
        return load_weights(run, false) && take_row(run, run->lanes, bad) && explain_bad_row(run, run->lanes, bad);
    for (int i = has_head; ok && i < site_count; i++)
        ok = card_show_site(run->on_card, run->sites[i], public_site(run, run->sites[i]), run->tap_rooms);
    return ok;
}

static bool tell_observer(traversal *run, int site_count, bool beginning) {
    const observer *watch = run->request->job->watch;
    for (int i = 0; i < site_count; i++) {
        bool (*hook)(void *, const tap_site *) = beginning ? watch->begin : watch->end;
        if (hook && !hook(watch->user, public_site(run, run->sites[i])))
            return false;
    }
    return true;
}

static double stage_work(const traversal *run, int index, stage_mode mode) {
    return (run->plan.starts[index + 1] - run->plan.starts[index]) * (mode == STAGE_REVERSE ? 3 : 1);
}

static bool save_place(traversal *run) {
    const replay_job *job = run->request->job;
    return device_collect_sums(run->request->context) && output_sync(&run->carries.file) &&
           job->keeper->save(job->watch->user, &run->place);
}

static bool run_waves(traversal *run, int site_count) {
    const traversal_request *request = run->request;
    const replay_keeper *keeper = request->job->keeper;
    for (run->first_member = run->place.rows_done; run->first_member < request->count;
         run->first_member += run->wave_size) {
        run->wave_size = (int)MIN((size_t)(run->on_card ? run->plan.card_rows : run->plan.lanes),
                                  request->count - run->first_member);
        if (!(run->on_card
                  ? run_wave_on_card(run, site_count)
                  : parallel_for(request->context, run->wave_size, run_row, run) && show_wave(run, site_count)))
            return false;
        run->place.rows_done += run->wave_size;
        if (keeper && keeper->is_due(request->job->watch->user) && !save_place(run))
            return false;
        double done = run->work_done + stage_work(run, run->stage_index, run->part.mode) *
                                           (double)run->place.rows_done / (double)request->count;
        double fraction =
            request->progress_from + (request->progress_to - request->progress_from) * done / run->work_total;
        if (request->job->phase && !context_progress(request->context, request->job->phase, fraction))
            return false;
    }
    return true;
}

static void free_rooms(traversal *run) {
    for (int i = 0; run->lanes && i < run->plan.lanes; i++)
        workspace_free(&run->lanes[i].space);
    for (int i = 0; run->tap_rooms && i < run->request->context->threads; i++) {
        pool_free(&run->tap_rooms[i].memory);
        run->tap_rooms[i] = (scratch){0};
    }
}

static bool run_stage(traversal *run, int index, stage_mode mode) {
    const traversal_request *request = run->request;
    const graph *built = request->built;
    stage *part = &run->part;
    pool memory = {.context = request->context};
    run->stage_index = index;
    bool ok = stage_lay_out(&memory, built, run->plan.starts[index], run->plan.starts[index + 1], mode, part) &&
              load_weights(run, run->plan.card_rows > 0);
    if (run->plan.stage_count > 1 && request->context->settings.memory)
        host_trim_memory();
    for (int i = 0; ok && i < run->plan.lanes; i++)
        ok = (run->lanes[i].arena = pool_alloc(&memory, part->arena_bytes, 1));
    if (ok && run->plan.card_rows)
        ok = (run->on_card = card_open(&memory, run->lanes, run->plan.lanes, run->plan.card_rows, request->job));
    int site_count = 0;
    for (int i = built->site_count - 1; ok && mode != STAGE_FORWARD && i >= 0; i--)
        if (stage_holds_site(part, &built->sites[i]))
            run->sites[site_count++] = &built->sites[i];
    ok = device_end_sums(request->context, ok && tell_observer(run, site_count, true) && run_waves(run, site_count));
    card_close(run->on_card);
    run->on_card = NULL;
    pool_free(&memory);
    /* Page faults also map the tensors beside those that were streamed. */
    for (size_t i = 0; run->plan.needs.streams_experts && i < built->model->part_count; i++)
        file_release_pages(built->model->parts[i].bytes, built->model->parts[i].size);
    if (request->job->makes_room && mode != STAGE_FORWARD) {
        free_rooms(run);
        weights_free(request->weights);
        host_trim_memory();
    }
    return ok && tell_observer(run, site_count, false);
}

static bool open_carries(traversal *run) {
    const traversal_request *request = run->request;
    const replay_keeper *keeper = request->job->keeper;
    uint64_t bytes = run->plan.row_bytes * request->count;
    if (!keeper)
        return spill_open(request->context, bytes, run->plan.carry_allowance, request->settings.work_folder,
                          &run->carries);
    if (!spill_resume(request->context, keeper->activations, &run->carries))
        return false;
    if (run->plan.resumes && run->carries.file.size == bytes) {
        run->place = keeper->from;
        return true;
    }
    keeper->forget(request->job->watch->user);
    run->place.stage_count = run->plan.stage_count;
    memcpy(run->place.starts, run->plan.starts, (run->plan.stage_count + 1) * sizeof *run->plan.starts);
    return output_resize(&run->carries.file, bytes);
}

static bool prepare(traversal *run) {
    const traversal_request *request = run->request;
    const graph *built = request->built;
    const schedule *plan = &run->plan;
    run->lanes = POOL_ARRAY(&run->memory, lane, plan->lanes);
    run->tap_rooms = POOL_ARRAY(&run->memory, scratch, request->context->threads);
    run->sites = POOL_ARRAY(&run->memory, const graph_site *, built->site_count);
    for (int i = 0; run->lanes && i < plan->lanes; i++)
        run->lanes[i] =
            (lane){request->context, request->weights, request->settings.activations,
                   request->job->precision != PRECISION_FULL, &run->part, i,
                   .tokens = POOL_ARRAY(&run->memory, int32_t, built->row_length),
                   .output_peaks = request->job->watch ? POOL_ARRAY(&run->memory, float, built->count) : NULL,
                   .row_names = request->job->names, .narrows_carries = request->job->narrows_carries,
                   /* A model with none is an original, which must not overflow with the file that it judges. */
                   .imitates_f16_weights = model_has_quantized_weights(built->model)};
    for (int i = 0; i < plan->stage_count; i++) {
        run->work_total += stage_work(run, i, plan->mode);
        if (plan->mode == STAGE_REVERSE && i + 1 < plan->stage_count)
            run->work_total += stage_work(run, i, STAGE_FORWARD);
    }
    return !run->memory.failed && open_carries(run);
}

static bool run_stages(traversal *run) {
    bool reverses = run->plan.mode == STAGE_REVERSE;
    int last = run->plan.stage_count - 1, last_step = reverses ? 2 * last : last;
    const replay_job *job = run->request->job;
    for (int step = 0; step <= last_step && !(job->is_satisfied && job->is_satisfied(job->watch->user)); step++) {
        int index = step <= last ? step : 2 * last - step;
        stage_mode mode = reverses && step < last ? STAGE_FORWARD : run->plan.mode;
        if (step == run->place.step) {
            if (!run_stage(run, index, mode))
                return false;
            run->place.step++;
            run->place.rows_done = 0;
            if (run->request->job->keeper && step < last_step && !save_place(run))
                return false;
        }
        run->work_done += stage_work(run, index, mode);
    }
    return true;
}

bool traverse_rows(const traversal_request *request) {
    traversal run = {.request = request, .memory = {.context = request->context}};
    bool ok = schedule_make(&run.memory, request, &run.plan) && prepare(&run) && run_stages(&run);
    free_rooms(&run);
    spill_close(&run.carries);
    pool_free(&run.memory);
    return ok;
}
