/* A site's taps, and the sums that its observer asks for. */
#include "replay/card/resident.h"

#include "base/size.h"
#include "replay/card/state.h"

/* The vectors that go into one sum. */
typedef struct {
    int which;
    resident_sum kind;
    float *sum;
    int32_t *vectors; /* among those of all rows; NULL for all of them */
    float *scales;
    int64_t count;
} request;

struct resident_tap {
    pool memory;
    card *self;
    const graph_site *entry;
    tap_place place;
    int row;
    request *requests;
    int request_count, latest;
};

static int node_of(const resident_tap *site, int which) {
    return which == OF_INPUTS ? card_node(site->self, site->entry->nodes[0])->is.sources[1] : site->entry->nodes[which];
}

/* A token's experts may all be sent one input. */
static int64_t place_of(const tap *seen, int which, int64_t vector) {
    const resident_tap *site = seen->resident;
    const struct ggml_tensor *own = &card_node(site->self, node_of(site, which))->is.tensor;
    int64_t across = card_node(site->self, site->entry->nodes[0])->is.tensor.ne[1], slot = seen->slots[vector];
    return site->row * ggml_nrows(own) + slot / across * own->ne[1] + slot % across % own->ne[1];
}

float resident_square(const tap *seen, int which, int64_t vector) {
    const product_notes *notes = &seen->resident->self->notes[seen->resident->entry->nodes[MAX(which, 0)]];
    return (which == OF_INPUTS ? notes->input_squares : notes->gradient_squares)[place_of(seen, which, vector)];
}

void resident_raise_peaks(const tap *seen, activation_peaks *peaks) {
    const product_notes *notes = &seen->resident->self->notes[seen->resident->entry->nodes[0]];
    for (int64_t vector = 0; vector < seen->count; vector++) {
        int64_t place = place_of(seen, OF_INPUTS, vector);
        peaks->value = MAX(peaks->value, notes->input_peaks[place]);
        peaks->block_sum = MAX(peaks->block_sum, notes->block_sums[place]);
    }
}

static request *request_for(resident_tap *site, request fresh) {
    for (int tried = 0; tried < site->request_count; tried++, site->latest = (site->latest + 1) % site->request_count)
        if (site->requests[site->latest].sum == fresh.sum)
            return &site->requests[site->latest];
    request *longer = pool_grow(&site->memory, site->requests, site->request_count, sizeof fresh);
    if (!longer)
        return NULL;
    site->requests = longer;
    longer[site->latest = site->request_count++] = fresh;
    return &longer[site->latest];
}

static void append(pool *memory, request *to, int32_t vector, float scale) {
    if (memory->failed)
        return;
    to->vectors = pool_grow(memory, to->vectors, to->count, sizeof vector);
    to->scales = pool_grow(memory, to->scales, to->count, sizeof scale);
    if (memory->failed)
        return;
    to->vectors[to->count] = vector;
    to->scales[to->count++] = scale;
}

void resident_add(const tap *seen, int which, int64_t vector, resident_sum kind, float scale, float *sum) {
    request *to = scale != 0 ? request_for(seen->resident, (request){which, kind, .sum = sum}) : NULL;
    if (to)
        append(&seen->resident->memory, to, (int32_t)place_of(seen, which, vector), scale);
}

/* Where one sum takes most of the vectors, a scale of zero for the others is less to send than a list, and spares a
 * copy.
 */
static void list_all_if_most(resident_tap *site, request *asked) {
    int64_t total = site->self->rows * ggml_nrows(&card_node(site->self, node_of(site, asked->which))->is.tensor);
    bool takes_most = site->entry->site.matrices == 1 && total % DEVICE_ROW_STEP == 0 && 4 * asked->count > 3 * total;
    float *scales = takes_most ? POOL_ARRAY(&site->memory, float, total) : NULL;
    for (int64_t i = 0; scales && i < asked->count; i++)
        scales[asked->vectors[i]] = asked->scales[i];
    if (scales)
        *asked = (request){asked->which, asked->kind, asked->sum, NULL, scales, total};
}

static term *gathered(resident_tap *site, const request *asked) {
    device *gpu = site->self->gpu;
    term *all = card_whole_term(site->self, node_of(site, asked->which), asked->which != OF_INPUTS);
    all = term_shaped(gpu, all, all->ne[0], ggml_nrows(all), 1, 1);
    return asked->vectors
               ? ggml_get_rows(device_terms(gpu), all, term_given(gpu, GGML_TYPE_I32, asked->count, 1, asked->vectors))
               : all;
}

static term *scaled(device *gpu, term *vectors, const request *asked) {
    for (int64_t i = 0; i < asked->count; i++)
        if (asked->scales[i] != 1)
            return ggml_mul(device_terms(gpu), vectors, term_given(gpu, GGML_TYPE_F32, 1, asked->count, asked->scales));
    return vectors;
}

static bool add_products(resident_tap *site, request *asked) {
    device *gpu = site->self->gpu;
    list_all_if_most(site, asked);
    while (asked->count % DEVICE_ROW_STEP && !site->memory.failed)
        append(&site->memory, asked, asked->vectors[0], 0);
    return !site->memory.failed && term_add_gram(gpu, scaled(gpu, gathered(site, asked), asked), asked->sum) &&
           device_commit(gpu);
}

/* Of all the site's matrices at once. These sums are small, and go straight to the host. */
static bool add_squares(resident_tap *site, int which, resident_sum kind) {
    device *gpu = site->self->gpu;
    struct ggml_context *all = device_terms(gpu);
    const request *end = site->requests + site->request_count;
    request joint = {which, .kind = kind};
    for (const request *asked = site->requests; asked < end; asked++)
        for (int64_t i = 0; asked->which == which && asked->kind == kind && i < asked->count; i++)
            append(&site->memory, &joint, asked->vectors[i], asked->scales[i]);
    if (site->memory.failed || joint.count == 0)
        return !site->memory.failed;
    term *vectors = gathered(site, &joint);
    if (kind != SUM_OF_SQUARES)
        vectors = ggml_sub(all, term_rounded_to_8_bits(gpu, vectors, kind == SUM_OF_LOSSES_IN_32 ? 32 : 256), vectors);
    term *squares = scaled(gpu, ggml_sqr(all, vectors), &joint);
    int64_t first = 0;
    for (const request *asked = site->requests; asked < end; asked++) {
        if (asked->which != which || asked->kind != kind)
            continue;
        term_take(gpu, ggml_sum_rows(all, term_turned(gpu, term_part(gpu, squares, 1, first, asked->count))),
                  asked->sum, 1, true);
        first += asked->count;
    }
    return device_commit(gpu);
}

static bool add_requests(device *gpu, void *user) {
    (void)gpu;
    resident_tap *site = user;
    bool ok = !site->memory.failed;
    for (int i = 0; ok && i < site->request_count; i++)
        ok = site->requests[i].kind != SUM_OF_PRODUCTS || add_products(site, &site->requests[i]);
    for (int which = OF_INPUTS; ok && which < site->entry->site.weight_count; which++)
        for (int kind = SUM_OF_SQUARES; ok && kind < SUM_KINDS; kind++)
            ok = add_squares(site, which, kind);
    return ok;
}

/* Samples are kept in bf16, and stand in for the sums that are made from them. */
static bool fetch_vectors(device *gpu, void *user) {
    const resident_tap *site = user;
    card *self = site->self;
    bool are_samples = site->place == TAP_SAMPLED, ok = true;
    card_place at = {node_of(site, OF_INPUTS), false, site->row, 1};
    device_count_as(gpu, TRAFFIC_SUMS);
    if (card_is_in_arena(self, at.index))
        ok = card_move_root(self, self->lanes, at, are_samples, TO_HOST);
    at.of_gradient = true;
    for (int i = 0; ok && !are_samples && i < site->entry->site.weight_count; i++) {
        at.index = node_of(site, i);
        ok = !lane_gradient(self->lanes, at.index).data || card_move_root(self, self->lanes, at, false, TO_HOST);
    }
    return ok;
}

bool card_show_site(card *self, const graph_site *entry, const tap_site *public, scratch *room) {
    resident_tap site = {{.context = self->guide.context}, self, entry, .place = card_tap_place(self, public)};
    if (site.place == TAP_UNWANTED)
        return true;
    if (!card_is_in_arena(self, node_of(&site, OF_INPUTS)))
        site.place = TAP_ON_HOST;
    lane *shower = self->lanes;
    bool ok = true;
    shower->resident = site.place == TAP_ON_HOST ? NULL : &site;
    shower->lacks_inputs = site.place == TAP_ON_DEVICE;
    for (; ok && site.row < self->rows; site.row++) {
        ok = card_take_row(self, shower, site.row) &&
             (shower->lacks_inputs || device_run(self->gpu, fetch_vectors, &site));
        for (int i = 0; ok && public->use == USE_PRODUCT && i < public->weight_count; i++)
            ok = card_tell_lane(self, shower, site.row, entry->nodes[i]);
        ok = ok && lane_show_site(shower, entry, public, self->watch, room);
    }
    ok = ok && (!shower->resident || device_run(self->gpu, add_requests, &site));
    shower->resident = NULL;
    shower->lacks_inputs = false;
    pool_free(&site.memory);
    return ok;
}
