/* Which side is right about the rows that have an answer. */
#include "gate/decisions/decision.h"

#include <string.h>

unsigned decision_marks(const decision *row) {
    if (row->scoring != BY_REPLY)
        return row->right_option >= 0 ? MARK_RIGHT : 0;
    return MARK_RIGHT | (row->expected.calls ? MARK_VALID_CALLS | MARK_SAME_CALLS : MARK_EXACT_TEXT);
}

static bool is_same(const char *given, const char *expected) {
    return given && strcmp(given, expected) == 0;
}

/* An expected text may spell out reasoning or a call, as the model does. */
static unsigned mark_reply(const reply *expected, const reply *said) {
    if (!said->stopped)
        return 0;
    if (expected->calls)
        return (said->calls_are_valid ? MARK_VALID_CALLS : 0) |
               (is_same(said->calls, expected->calls) ? MARK_RIGHT | MARK_SAME_CALLS : 0);
    bool exact = (!said->calls && is_same(said->content, expected->content)) || is_same(said->text, expected->content);
    return exact ? MARK_RIGHT | MARK_EXACT_TEXT : 0;
}

static unsigned mark_answer(const decision *row, answer given, int32_t top) {
    return given.said ? mark_reply(&row->expected, given.said) : top == row->right_option ? MARK_RIGHT : 0;
}

bool answers_mark(pool *memory, decision_list list, const answer *reference, const answer *candidate, evidence *found) {
    if (!list.count)
        return true;
    option_change *changes = pool_copy(memory, found->options, list.count * sizeof *changes);
    for (size_t i = 0; changes && i < found->scored.row_count; i++) {
        size_t at = found->scored.rows[i].row;
        const decision *row = &list.rows[at];
        const position_score *tops = found->scored.rows[i].positions;
        if (reference[at].count != row->option_count && row->right_option >= 0)
            return fail(memory->context, "row '%s' has %lld options, and %lld probabilities", row->label.id,
                        (long long)row->option_count, (long long)reference[at].count);
        changes[at].marks = (uint8_t)decision_marks(row);
        changes[at].reference_marks = (uint8_t)mark_answer(row, reference[at], tops->reference_top);
        changes[at].candidate_marks = (uint8_t)mark_answer(row, candidate[at], tops->candidate_top);
    }
    found->options = changes;
    found->of_replies = decisions_expect_replies(list);
    return changes;
}

static const char *what_gives(unsigned mark) {
    return mark == MARK_RIGHT ? "has an `answer`" : mark == MARK_EXACT_TEXT ? "expects a text" : "expects a tool call";
}

static bool check_bound(snug_context *context, decision_list list, const gate_rule *rule, const rule_bound *bound) {
    const statistic *item = bound->statistic;
    if (decisions_expect_replies(list) && !(item->traits & OF_REPLIES))
        return fail(context,
                    "rule %s bounds %s, which generated replies lack; they have accuracy, exact_match, valid_calls, "
                    "same_calls, top1 and flips",
                    rule->name, item->key);
    unsigned marks = 0;
    for (const decision *row = list.rows; item->mark && row < list.rows + list.count; row++) {
        if (!rule_bound_covers(bound, row->label.domain))
            continue;
        if (row->right_option == ANSWER_IS_NO_OPTION)
            return fail(context, "rule %s bounds %s, and the answer of row '%s' is none of its options", rule->name,
                        item->key, row->label.id);
        marks |= decision_marks(row);
    }
    return (marks & item->mark) == item->mark ||
           fail(context, "rule %s bounds %s, and no row of --decisions%s%s %s", rule->name, item->key,
                bound->domain ? " in " : "", bound->domain ? bound->domain : "", what_gives(item->mark));
}

bool decisions_check_rule(snug_context *context, decision_list list, const gate_rule *rule) {
    bool ok = true;
    for (size_t i = 0; ok && i < rule->count; i++)
        ok = check_bound(context, list, rule, &rule->bounds[i]);
    return ok;
}
