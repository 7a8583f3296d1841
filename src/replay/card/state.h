/* A card from inside. Private to this folder. */
#pragma once

#include "graph/emit/emit.h"
#include "replay/card/card.h"

/* What the host learns of a product with a weight: a number for each vector, row after row. NULL where unwanted. */
typedef struct {
    float *input_peaks, *block_sums, *input_squares, *output_peaks, *gradient_squares;
    bool shares_inputs; /* with an earlier product, which notes them */
    int32_t *routes;    /* of experts */
    int router;         /* the first product with these routes */
    bool has_routes;    /* of the rows under way */
} product_notes;

struct card {
    lane guide; /* walks the stage; its arena is never read. First, so that a step can find its card */
    device *gpu;
    const observer *watch;
    lane *lanes;
    int lane_count, most_rows;
    uint64_t key;            /* of the stage's constants */
    product_notes *notes;    /* by node */
    index_pattern *patterns; /* by node; of constant indices */

    /* The rows under way. */
    int rows;
    const row_steps *steps; /* NULL where the one lane has its row already */
    ggml_backend_buffer_t arena;
    bool *is_blank; /* by root: its gradient stands for zeros, whatever its memory holds */
};

static inline const graph_node *card_node(const card *self, int index) {
    return &self->guide.part->built->nodes[index];
}

static inline bool card_is_in_arena(const card *self, int index) {
    return node_lives_in_arena(card_node(self, card_node(self, index)->root));
}

static inline bool card_take_row(const card *self, lane *taker, int row) {
    return !self->steps || self->steps->take(self->steps->user, taker, row);
}

/* Some bytes of the arena, for each of some rows. */
typedef struct {
    int index; /* of a node that lies there */
    bool of_gradient;
    int first_row, rows;
} card_place;

/* Outside a step: see notes.c. */
bool card_prepare_notes(card *self, pool *memory);
/* Has the lane, which has taken this row, record what was noted of a product. */
bool card_tell_lane(const card *self, lane *taker, int row, int index);
tap_place card_tap_place(const card *self, const tap_site *site);

/* The rest is for use within a step of the device's. */

/* `shape` is the guide's view of the node. NULL on failure, which only a weight or a constant can meet. */
term *card_term(card *self, card_place at, const view *shape);
/* The same for all of the node, and all rows under way. */
term *card_whole_term(card *self, int index, bool of_gradient);
/* All of its root as floats, in rows of a handy length. */
term *card_root_term(card *self, card_place at);
/* If the gradient of this node's root is blank, makes it zeros. */
bool card_fill_blank(card *self, int index);

typedef enum { TO_DEVICE, TO_HOST } direction;
/* Moves one row's bytes under a view of the lane's. */
bool card_move(card *self, const lane *holder, card_place at, const view *shape, direction way);
/* Moves one row's root, in bf16 if `narrows`. On the host it has arrived only after a flush. */
bool card_move_root(card *self, const lane *holder, card_place at, bool narrows, direction way);

bool card_forward(card *self);
bool card_reverse(card *self);
/* An op on the host's lanes, with all that it reads and writes crossing the bus. */
bool card_run_on_cpu(card *self, int index, bool backwards);

/* Brings the routes of a product through experts to its notes. It may flush. */
bool card_fetch_routes(card *self, int index);
bool card_note_product(card *self, int index);
bool card_note_gradient(card *self, int index);
