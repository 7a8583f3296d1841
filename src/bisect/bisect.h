/* `snug bisect` from inside: the state that its files share. */
#pragma once

#include "bisect/weights.h"
#include "gate/run.h"
#include "replay/replay.h"

typedef struct {
    snug_context *context;
    pool memory;
    const snug_bisect_options *options;
    json_t *result;
    gate_rule rule, target;
    model_file reference, candidate;
    bisect_weights weights;

    tokenizer *words;
    panel choosing_rows, held_out_rows; /* of running text */
    eval_set choosing, held_out;
    answer_file observed;

    const char *journal_path;
    json_t *journal; /* {plan, before, selection, observed_worst, outcomes}: all that a resumed run need not redo */
    eval_subset selection; /* of `choosing` */
    bool candidate_passed;
} bisection;

/* Reads and splits the rows, and runs nothing. */
bool bisect_read_rows(bisection *state);
bool bisect_run_reference(bisection *state, eval_set *set);
void bisect_free_rows(bisection *state);

/* Takes up an earlier run's journal if its inputs, rules, rows and settings were the same. */
bool bisect_open_journal(bisection *state, const char *path);
bool bisect_save_journal(const bisection *state);
/* Always false. */
bool bisect_refuse_journal(const bisection *state);
/* Whether the journal has it. */
bool bisect_recall_outcome(const bisection *state, bisect_trial *trial);
bool bisect_record_outcome(const bisection *state, const bisect_trial *trial);

/* From the gate on the candidate into the journal; and from there into the state and the result. */
bool bisect_select_rows(bisection *state, const gate_run *gate);
bool bisect_load_selection(bisection *state);

/* bisect_search over `selection`, by replay. */
bool bisect_run_search(bisection *state, bisect_findings *found);

bool bisect_report_search(const bisection *state, const bisect_findings *found);
json_t *bisect_describe_choice(const bisection *state, const bisect_trial *trial);
