#include "report/grade_text.h"

#include "report/figure.h"
#include "report/stored.h"

#include <math.h>
#include <string.h>

static void add_band(text *out, const json_t *grade) {
    double above = snug_result_number(grade, "kld_above"), up_to = snug_result_number(grade, "kld_up_to");
    if (isnan(above))
        text_printf(out, "Its mean KLD is at most %g.", up_to);
    else if (isnan(up_to))
        text_printf(out, "Its mean KLD is over %g.", above);
    else
        text_printf(out, "Its mean KLD is between %g and %g.", above, up_to);
}

static void add_faults(text *out, const json_t *grade) {
    size_t count = json_array_size(result_get(grade, "answers"));
    double loops = snug_result_number(grade, "loops"), runs_on = snug_result_number(grade, "runs_on");
    if (loops > 0)
        text_printf(out, " It loops in %.0f of %zu answers, where the reference does not.", loops, count);
    if (runs_on > 0)
        text_printf(out, " It fails to stop in %.0f of %zu answers, where the reference stops.", runs_on, count);
    if (*word_at(grade, "unanswered"))
        text_printf(out, " No answers: %s.", word_at(grade, "unanswered"));
}

void grade_add_reasons(text *out, const json_t *grade) {
    add_band(out, grade);
    add_faults(out, grade);
    if (word_is(grade, "word", "ruined"))
        text_printf(out, " Do not use this file.");
    if (snug_result_number(grade, "good_bytes") > 0)
        text_printf(out, " The smallest size that is predicted to be good is %s.",
                    figure_size(snug_result_number(grade, "good_bytes")).text);
}

const char *grade_ending_remark(const json_t *exchange, const char *side) {
    const json_t *said = result_get(exchange, side);
    if (word_is(said, "ending", "stops"))
        return "";
    if (word_is(said, "ending", "loops"))
        return "… [loops]";
    return strcmp(side, "candidate") == 0 && word_is(exchange, "fault", "runs_on") ? "… [fails to stop]" : "…";
}

static void add_answer(text *out, const char *lead, const json_t *exchange, const char *side) {
    text_add_field(out, lead, result_get(exchange, side), "text", grade_ending_remark(exchange, side));
    text_printf(out, "\n");
}

void text_add_grade(text *out, const json_t *grade) {
    if (!grade)
        return;
    text reasons = {0};
    grade_add_reasons(&reasons, grade);
    out->failed |= reasons.failed;
    text_add_field(out, "\nGrade: ", grade, "word", "");
    text_add_between(out, ". ", reasons.bytes, "\n");
    text_free(&reasons);
    const json_t *answers = result_get(grade, "answers");
    for (size_t i = 0; i < json_array_size(answers); i++) {
        const json_t *exchange = json_array_get(answers, i);
        text_add_field(out, "  > ", exchange, "prompt", "\n");
        if (json_equal(result_get(exchange, "reference"), result_get(exchange, "candidate"))) {
            add_answer(out, "    both       ", exchange, "candidate");
            continue;
        }
        add_answer(out, "    reference  ", exchange, "reference");
        add_answer(out, "    this file  ", exchange, "candidate");
    }
}
