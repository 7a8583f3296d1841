#include "compare/grade/grade.h"

#include <math.h>

static const struct {
    const char *word;
    double limit;
} GRADES[] = {
    [GRADE_EXCELLENT] = {"excellent", 0.02},
    [GRADE_GOOD] = {"good", 0.1},
    [GRADE_DEGRADED] = {"degraded", 0.3},
    [GRADE_RUINED] = {"ruined", INFINITY},
};

/* Between the sizes in docs/figures.md, one more bit for each weight divides the KLD by 3 or more. */
static const double KLD_RATIO_OF_A_BIT = 3;

double grade_limit(grade_level level) {
    return GRADES[level].limit;
}

grade_level grade_of_kld(double kld) {
    grade_level level = GRADE_EXCELLENT;
    while (level < GRADE_RUINED && !(kld <= GRADES[level].limit))
        level++;
    return level;
}

static size_t count_faults(const transcript *said, answer_fault fault) {
    size_t count = 0;
    for (size_t i = 0; said->own && i < said->questions->count; i++)
        count += answer_find_fault(said->originals[i], said->own[i]) == fault;
    return count;
}

/* Greedy answers part at any near tie, so even a faithful file goes astray now and then. */
static bool is_ruined_by_answers(const transcript *said) {
    size_t faults = count_faults(said, FAULT_LOOPS) + count_faults(said, FAULT_RUNS_ON);
    return said->is_not_finite || (faults >= 2 && 2 * faults > said->questions->count);
}

grade_level grade_of_file(double kld, const transcript *said) {
    return is_ruined_by_answers(said) ? GRADE_RUINED : grade_of_kld(kld);
}

double grade_extrapolate_good_bytes(double kld, double bytes, double parameters) {
    return bytes + parameters / 8 * log(kld / grade_limit(GRADE_GOOD)) / log(KLD_RATIO_OF_A_BIT);
}

static json_t *describe_answer(answer said) {
    static const char *const ENDINGS[] = {[ANSWER_STOPS] = "stops", [ANSWER_IS_CUT] = "cut", [ANSWER_LOOPS] = "loops"};
    return json_pack("{s:o, s:I, s:s}", "text", result_text(said.text), "tokens", (json_int_t)said.tokens, "ending",
                     ENDINGS[said.ending]);
}

static json_t *describe_exchange(const transcript *said, size_t index) {
    static const char *const FAULTS[] = {[FAULT_NONE] = NULL, [FAULT_LOOPS] = "loops", [FAULT_RUNS_ON] = "runs_on"};
    answer original = said->originals[index], own = said->own[index];
    return json_pack("{s:s, s:o, s:o, s:s?}", "prompt", said->questions->texts[index], "reference",
                     describe_answer(original), "candidate", describe_answer(own), "fault",
                     FAULTS[answer_find_fault(original, own)]);
}

json_t *grade_to_json(snug_context *context, double kld, const transcript *said, double good_bytes) {
    grade_level level = grade_of_file(kld, said), by_kld = grade_of_kld(kld);
    bool has_advice = by_kld > GRADE_GOOD && good_bytes > 0 && good_bytes < 0x1p62;
    json_t *out = json_pack(
        "{s:s, s:s, s:o, s:o, s:o, s:I, s:I, s:o, s:[]}", "word", GRADES[level].word, "by_kld", GRADES[by_kld].word,
        "kld_above", result_real(by_kld == GRADE_EXCELLENT ? NAN : GRADES[by_kld - 1].limit), "kld_up_to",
        result_real(GRADES[by_kld].limit), "good_bytes",
        has_advice ? json_integer((json_int_t)ceil(good_bytes)) : json_null(), "loops",
        (json_int_t)count_faults(said, FAULT_LOOPS), "runs_on", (json_int_t)count_faults(said, FAULT_RUNS_ON),
        "unanswered", result_text(said->unanswered), "answers");
    bool ok = out || fail_out_of_memory(context);
    for (size_t i = 0; ok && said->own && i < said->questions->count; i++)
        ok = result_append(context, json_object_get(out, "answers"), describe_exchange(said, i));
    return result_finish(out, ok);
}
