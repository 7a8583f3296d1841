/* One candidate on one evaluation set: the rule's bounds, and the checks that make them believable. */
#pragma once

#include "format/model_writer.h"
#include "gate/eval_set.h"
#include "panel/fingerprint.h"

/* A model, stored logits of running text, or stored answers to decisions. */
typedef struct {
    const char *name;
    const model_file *model;
    side *logits; /* over the evaluation set's rows; a model needs none */
    const answer_file *stored;
    const model_file *keys; /* a GGUF that may say which rows shaped it */
} gate_candidate;

typedef struct {
    const gate_rule *rule;
    bool red_arms;
    bool for_choosing; /* these rows are meant to choose a candidate, so the verdict is never final */
    snug_strings red, calibration, chosen_on;
    const model_file *vocabulary; /* for reading calibration text; may be NULL */
} gate_request;

/* Its allocations are the evaluation set's. */
typedef struct {
    snug_context *context;
    const eval_set *set;
    const gate_candidate *candidate;
    const gate_request *request;
    json_t *report;
    snug_status verdict;
    evidence found;          /* without rows after a NaN */
    const answer *given;     /* of decisions */
    const row_peak *peaks;   /* of running text, where it was replayed */
    size_t loudest_decision; /* the row with the largest activation */
    bool engine_disagrees;
    double engine_worst; /* the largest finite error that libllama gave one of the worst rows */
    size_t finite_check; /* its place among the checks, from 1; 0 until it is made */
    size_t red_arms;
    const char *green_arm; /* the first that ran and did not break the rule */
    replay *run;
    json_t *inputs_of; /* the result that lists the files read, or NULL */
} gate_run;

/* Fills `report`, an object, with `verdict`, `checks` and all that docs/gates.md lists after them. */
bool gate_evaluate(const eval_set *set, const gate_candidate *candidate, const gate_request *request, json_t *report,
                   gate_run *out);
/* Before the long work: refuses bad files in the request, and adds the others to the result's inputs. */
bool gate_check_request(const eval_set *set, const gate_candidate *candidate, const gate_request *request,
                        json_t *result);
/* From "[NAME=]FILE". */
const char *red_arm_path(const char *given);
/* Whether the recorded error is a NaN or an overflow in this candidate, which is a verdict and no error. */
bool gate_error_is_nan(const snug_context *context, const char *candidate);
/* Moves that error into the report, as a FAIL. */
bool gate_fail_for_nan(pool *memory, const char *candidate, json_t *report);
/* Forgets the recorded error, and gives it without the candidate's folder, since notes get published. */
const char *gate_take_error(pool *memory, const char *candidate);
/* {id, source, document, kld, max_abs_dp, mean_abs_dp, argmax_moved}, and for a decision both sides' probabilities. */
json_t *gate_describe_row(const gate_run *gate, const row_scores *row);

/* As JSON Lines. `candidate` names it in each line, and may be NULL. */
bool gate_write_rows(const gate_run *gate, const char *candidate, output_file *file);

/* Adds these rows to those that the model's keys name as having chosen it. */
bool gate_record_choosing_rows(pool *memory, const panel *rows, bool of_text, const model_file *earlier,
                               model_writer *writer);
/* Sets seen[row] for the rows that are mostly the fingerprint's text. */
bool rows_mark_seen(pool *memory, const panel *rows, const fingerprint *print, bool *seen, exposure *found);
/* The same for the rows that gate_record_choosing_rows named in `model`, which may be NULL. */
bool rows_mark_chosen(pool *memory, const panel *rows, const model_file *model, bool *seen);

/* The rest is for the gate's own files. */

/* SNUG_ERROR stands for a check that does not apply, and reads SKIPPED. */
#define CHECK_SKIPPED SNUG_ERROR
bool gate_add_check(gate_run *gate, const char *name, snug_status status, const char *note, ...) PRINTF_LIKE(4);
/* The candidate model over these rows, in the evaluation set's arithmetic. */
side *gate_open_side(gate_run *gate, const panel *inputs);
replay *gate_replay(gate_run *gate);

/* `snug gate`, where the rows are decisions. */
bool gate_decisions(pool *memory, const snug_gate_options *options, gate_request *request, json_t *result);
/* Takes NULL for `path`, and then does nothing. */
bool gate_save_rows(const gate_run *gate, const char *path);

/* For each row of the evaluation set: did it calibrate or choose the candidate? */
const bool *gate_find_seen_rows(gate_run *gate);
bool gate_check_unseen_rows(gate_run *gate, const bool *seen);
/* The first that the candidate gets wrong: those that the reference gets right, then the others. */
bool gate_list_wrong_rows(const gate_run *gate);
/* Lists the worst rows, and runs them again in libllama. */
bool gate_confirm_worst_rows(gate_run *gate);

typedef struct {
    const char *name;
    decision_list decisions; /* to be run, or else ... */
    answer_file stored;      /* ... their answers */
    const size_t *rows;      /* of the evaluation set, that each perturbs */
} perturbed_rows;

perturbed_rows *gate_load_perturbed_rows(const gate_run *gate);
/* Each adds the check `repeat`, and any red arms. */
bool gate_probe_text(gate_run *gate);
bool gate_probe_decisions(gate_run *gate, const perturbed_rows *perturbed);

/* `changed` sets the perturbed candidate against the unperturbed one; NULL if the arm cannot run, for `reason`. */
bool gate_add_red_arm(gate_run *gate, const char *name, const evidence *changed, const char *reason);
bool gate_check_red_arms(gate_run *gate);
/* A copy in which all but the first token and the last few are the donor's. */
int32_t *swap_context(pool *memory, token_row row, token_row donor);
/* Calls `probe` with the candidate over `inputs`, its embedding's rows each moved by one. */
typedef bool damage_probe(gate_run *gate, side *damaged, const void *user, evidence *changed);
bool gate_damage_tensor(gate_run *gate, const panel *inputs, damage_probe *probe, const void *user);
