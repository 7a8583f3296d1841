/* The simplex method with generalized upper bounds (Dantzig and Van Slyke, 1967): each item's key option is left out of
 * the basis, which then has only a row for each budget. A budget may be exceeded at a steep price, so every start is
 * feasible. The bound comes from the prices alone, so it holds even if rounding stops the method early. */
#include "allocate/relaxation.h"

#include <math.h>
#include <string.h>

enum { SLACK = -1, EXCESS = -2, ROWS = KNAPSACK_BUDGETS, ITEMS_IN_A_SCAN = 8, PIVOTS_FOR_AN_ITEM = 64 };
static const double STEEPNESS = 1e6, NEGLIGIBLE = 1e-11;

typedef struct {
    double at[ROWS][ROWS];
} matrix;

static const double *takes_of(const relaxation *self, int item, int option) {
    return self->takes[item] + (size_t)option * self->rows;
}

static double dot(const relaxation *self, const double *one, const double *other) {
    double sum = 0;
    for (int row = 0; row < self->rows; row++)
        sum += one[row] * other[row];
    return sum;
}

double relaxation_priced_cost(const relaxation *self, int item, int option) {
    return self->items[item].options[option].cost + dot(self, self->prices, takes_of(self, item, option));
}

/* Gives the variable's cost. For an option, both are relative to its item's key. */
static double column_of(const relaxation *self, relaxed_variable variable, double *column) {
    if (variable.item < 0) {
        memset(column, 0, self->rows * sizeof *column);
        column[variable.option] = variable.item == SLACK ? 1 : -1;
        return variable.item == SLACK ? 0 : STEEPNESS * self->ceiling;
    }
    int key = self->keys[variable.item];
    for (int row = 0; row < self->rows; row++)
        column[row] = takes_of(self, variable.item, variable.option)[row] - takes_of(self, variable.item, key)[row];
    const knapsack_option *options = self->items[variable.item].options;
    return options[variable.option].cost - options[key].cost;
}

static void swap(double *one, double *other) {
    double kept = *one;
    *one = *other;
    *other = kept;
}

/* Gauss and Jordan's elimination, which destroys `given`. False if it is singular. */
static bool invert(int size, matrix *given, matrix *inverse) {
    for (int i = 0; i < size * size; i++)
        inverse->at[i / size][i % size] = i / size == i % size;
    for (int step = 0; step < size; step++) {
        int best = step;
        for (int row = step + 1; row < size; row++)
            best = fabs(given->at[row][step]) > fabs(given->at[best][step]) ? row : best;
        double pivot = given->at[best][step];
        if (pivot == 0)
            return false;
        for (int k = 0; k < size; k++) {
            swap(&given->at[step][k], &given->at[best][k]);
            swap(&inverse->at[step][k], &inverse->at[best][k]);
            given->at[step][k] /= pivot;
            inverse->at[step][k] /= pivot;
        }
        for (int row = 0; row < size; row++) {
            double factor = given->at[row][step];
            for (int k = 0; row != step && k < size; k++) {
                given->at[row][k] -= factor * given->at[step][k];
                inverse->at[row][k] -= factor * inverse->at[step][k];
            }
        }
    }
    return true;
}

/* Sets the basis's values and the prices. */
static bool factor_basis(relaxation *self, matrix *inverse) {
    matrix columns;
    double costs[ROWS], column[ROWS];
    for (int k = 0; k < self->rows; k++) {
        costs[k] = column_of(self, self->basis[k], column);
        for (int row = 0; row < self->rows; row++)
            columns.at[row][k] = column[row];
    }
    if (!invert(self->rows, &columns, inverse))
        return false;
    memset(self->prices, 0, sizeof self->prices);
    for (int k = 0; k < self->rows; k++) {
        self->basis[k].value = fmax(dot(self, inverse->at[k], self->left), 0);
        for (int row = 0; row < self->rows; row++)
            self->prices[row] -= costs[k] * inverse->at[k][row];
    }
    return true;
}

static bool is_in_basis(const relaxation *self, int item, int option) {
    for (int k = 0; k < self->rows; k++)
        if (self->basis[k].item == item && self->basis[k].option == option)
            return true;
    return false;
}

/* A variable whose growth lowers the cost: the best among a few items, which take turns. False if there is none. */
static bool find_entering(relaxation *self, relaxed_variable *out) {
    for (int row = 0; row < self->rows; row++) {
        *out = (relaxed_variable){self->prices[row] < 0 ? SLACK : EXCESS, .option = row};
        if ((self->prices[row] < 0 || self->prices[row] > STEEPNESS * self->ceiling) &&
            !is_in_basis(self, out->item, row))
            return true;
    }
    double best = 0;
    for (int seen = 0; seen < self->count && (best == 0 || seen < ITEMS_IN_A_SCAN); seen++) {
        int item = self->next_item = (self->next_item + 1) % self->count;
        double now = relaxation_priced_cost(self, item, self->keys[item]);
        for (int option = 0; self->fixed[item] == NOT_FIXED && option < self->items[item].count; option++) {
            double gain = now - relaxation_priced_cost(self, item, option);
            if (gain > best && gain > NEGLIGIBLE * fabs(now) && !is_in_basis(self, item, option)) {
                best = gain;
                *out = (relaxed_variable){item, .option = option};
            }
        }
    }
    return best > 0;
}

static void set_key(relaxation *self, int item, int option) {
    for (int row = 0; row < self->rows; row++)
        self->left[row] += takes_of(self, item, self->keys[item])[row] - takes_of(self, item, option)[row];
    self->keys[item] = option;
}

/* How far the entering variable can grow before the item's key has no weight left. */
static double reach_of_key(const relaxation *self, int item, relaxed_variable entering, const double *falls) {
    double weight = 1, fall = item == entering.item;
    for (int k = 0; k < self->rows; k++)
        if (self->basis[k].item == item) {
            weight -= self->basis[k].value;
            fall -= falls[k];
        }
    return item >= 0 && fall > NEGLIGIBLE ? fmax(weight, 0) / fall : INFINITY;
}

/* The entering variable grows until one of the basis, or a key, reaches zero. */
static bool pivot(relaxation *self, const matrix *inverse, relaxed_variable entering) {
    double column[ROWS], falls[ROWS];
    column_of(self, entering, column);
    for (int k = 0; k < self->rows; k++)
        falls[k] = dot(self, inverse->at[k], column);
    double least = reach_of_key(self, entering.item, entering, falls);
    int leaving = -1;
    bool becomes_key = false;
    for (int k = 0; k < self->rows; k++) {
        double own = falls[k] > NEGLIGIBLE ? self->basis[k].value / falls[k] : INFINITY;
        double key = reach_of_key(self, self->basis[k].item, entering, falls);
        if (fmin(own, key) < least) {
            least = fmin(own, key);
            leaving = k;
            becomes_key = key < own;
        }
    }
    if (!isfinite(least))
        return false;
    if (leaving < 0) {
        set_key(self, entering.item, entering.option);
        return true;
    }
    if (becomes_key)
        set_key(self, self->basis[leaving].item, self->basis[leaving].option);
    self->basis[leaving] = entering;
    return true;
}

static void start_from_keys(relaxation *self) {
    memcpy(self->left, self->room, sizeof self->left);
    for (int item = 0; item < self->count; item++) {
        self->keys[item] = self->fixed[item] == NOT_FIXED ? self->keys[item] : self->fixed[item];
        for (int row = 0; row < self->rows; row++)
            self->left[row] -= takes_of(self, item, self->keys[item])[row];
    }
    for (int row = 0; row < self->rows; row++)
        self->basis[row] = (relaxed_variable){self->left[row] < 0 ? EXCESS : SLACK, .option = row};
}

double relaxation_solve(relaxation *self) {
    matrix inverse;
    relaxed_variable entering;
    start_from_keys(self);
    for (int64_t pivots = 0; pivots < (int64_t)PIVOTS_FOR_AN_ITEM * self->count; pivots++)
        if (!factor_basis(self, &inverse) || !find_entering(self, &entering) || !pivot(self, &inverse, entering))
            break;
    for (int row = 0; row < self->rows; row++)
        self->prices[row] = fmax(self->prices[row], 0);
    double bound = -dot(self, self->prices, self->room);
    for (int item = 0; item < self->count; item++) {
        double least = relaxation_priced_cost(self, item, self->keys[item]);
        for (int option = 0; self->fixed[item] == NOT_FIXED && option < self->items[item].count; option++) {
            double cost = relaxation_priced_cost(self, item, option);
            least = MIN(least, cost);
        }
        bound += least;
    }
    return fmax(bound, 0);
}

int relaxation_heaviest(const relaxation *self, int item) {
    for (int k = 0; k < self->rows; k++)
        if (self->basis[k].item == item && self->basis[k].value > 0.5)
            return self->basis[k].option;
    return self->keys[item];
}

static double most_taken(const knapsack_item *items, size_t count, int budget) {
    double sum = 0;
    for (size_t i = 0; i < count; i++) {
        uint64_t most = 0;
        for (int option = 0; option < items[i].count; option++)
            most = MAX(most, items[i].options[option].takes[budget]);
        sum += (double)most;
    }
    return sum;
}

bool relaxation_open(pool *memory, const knapsack_item *items, size_t count, const uint64_t budgets[KNAPSACK_BUDGETS],
                     relaxation *out) {
    *out = (relaxation){items, (int)count, POOL_ARRAY(memory, int, count), POOL_ARRAY(memory, int, count),
                        .takes = POOL_ARRAY(memory, double *, count)};
    int binding[ROWS];
    double most[ROWS], dearest = 0;
    for (int budget = 0; budget < KNAPSACK_BUDGETS; budget++) {
        most[out->rows] = most_taken(items, count, budget);
        if (most[out->rows] > (double)budgets[budget]) {
            out->room[out->rows] = (double)budgets[budget] / most[out->rows];
            binding[out->rows++] = budget;
        }
    }
    for (size_t i = 0; !memory->failed && i < count; i++) {
        const knapsack_option *options = items[i].options;
        double *takes = out->takes[i] = POOL_ARRAY(memory, double, (uint64_t)items[i].count * out->rows + 1), worst = 0;
        out->fixed[i] = NOT_FIXED;
        for (int option = 0; takes && option < items[i].count; option++) {
            for (int row = 0; row < out->rows; row++)
                *takes++ = (double)options[option].takes[binding[row]] / most[row];
            out->keys[i] = options[option].cost < options[out->keys[i]].cost ? option : out->keys[i];
            worst = isfinite(options[option].cost) ? fmax(worst, options[option].cost) : worst;
        }
        dearest += worst;
    }
    out->ceiling = dearest > 0 ? 2 * dearest : 1;
    return !memory->failed;
}
