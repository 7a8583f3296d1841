/* The positions of largest divergence, with the text around them. */
#include "compare/comparison.h"

#include <math.h>

enum { WORST_POSITIONS = 10, CONTEXT_TOKENS = 16, TOKENS_BEFORE = 40, TOKENS_AFTER = 8 };

typedef struct {
    const row_scores *row;
    int64_t index;
} scored_place;

static float kld_at(scored_place place) {
    return place.row->positions[place.index].kld;
}

/* Those with any divergence, worst first. */
static int find_worst(const scores *scored, scored_place *worst) {
    int count = 0;
    for (const row_scores *row = scored->rows; row < scored->rows + scored->row_count; row++) {
        for (scored_place place = {row, 0}; place.index < row->count; place.index++) {
            if (!(kld_at(place) > (count < WORST_POSITIONS ? 0 : kld_at(worst[count - 1]))))
                continue;
            int at = count < WORST_POSITIONS ? count++ : count - 1;
            for (; at > 0 && kld_at(place) > kld_at(worst[at - 1]); at--)
                worst[at] = worst[at - 1];
            worst[at] = place;
        }
    }
    return count;
}

static json_t *spell(const tokenizer *words, const int32_t *tokens, int64_t count) {
    text out = {0};
    if (words)
        tokenizer_decode(words, tokens, count, &out);
    for (int64_t i = 0; !words && i < count; i++)
        text_printf(&out, "<#%d>", tokens[i]);
    for (size_t i = 0; i < out.length; i++)
        out.bytes[i] = out.bytes[i] ? out.bytes[i] : '?';
    json_t *spelled = out.failed ? NULL : result_text(out.bytes ? out.bytes : "");
    text_free(&out);
    return spelled;
}

static bool ends_inside_character(const text *spelled) {
    size_t start = spelled->length;
    while (start > 0 && (spelled->bytes[start - 1] & 0xc0) == 0x80)
        start--;
    return start > 0 && spelled->length - start < 3 &&
           !utf8_character_length(spelled->bytes + start - 1, spelled->length - start + 1);
}

/* The end of the tokens from `first` on that spell whole characters. */
static int64_t piece_end(const tokenizer *words, const int32_t *tokens, int64_t first, int64_t limit) {
    text spelled = {0};
    int64_t end = first;
    while (words && end + 1 < limit) {
        tokenizer_decode(words, tokens + end, 1, &spelled);
        if (!ends_inside_character(&spelled))
            break;
        end++;
    }
    text_free(&spelled);
    return end + 1;
}

/* Each token has the KLD of the position that predicts it. */
static json_t *describe_passage(const tokenizer *words, const scores *scored, scored_place worst) {
    token_row row = scored->source->rows[worst.row->row];
    int64_t next = scores_position(scored, worst.row, worst.index) + 1;
    json_t *pieces = json_array();
    for (int64_t first = MAX(0, next - TOKENS_BEFORE - 3), end; first < MIN(row.length, next + 1 + TOKENS_AFTER);
         first = end) {
        end = piece_end(words, row.tokens, first, row.length);
        /* Those before only bring the pieces into step with the characters. */
        if (end <= next - TOKENS_BEFORE)
            continue;
        double kld = NAN;
        for (int64_t token = first; token < end; token++) {
            const position_score *at = scores_at(scored, worst.row, token - 1);
            kld = at ? fmax(kld, at->kld) : kld;
        }
        json_t *piece = json_pack("{s:o, s:o, s:o*}", "text", spell(words, row.tokens + first, end - first), "kld",
                                  result_real(kld), "worst", first <= next && next < end ? json_true() : NULL);
        if (json_array_append_new(pieces, piece) != 0)
            return result_finish(pieces, false);
    }
    return pieces;
}

json_t *worst_positions(const tokenizer *words, const scores *scored) {
    scored_place worst[WORST_POSITIONS];
    json_t *list = json_array();
    for (int i = 0, count = find_worst(scored, worst); i < count; i++) {
        const position_score *at = &worst[i].row->positions[worst[i].index];
        const row_label *label = &scored->source->labels[worst[i].row->row];
        int64_t position = scores_position(scored, worst[i].row, worst[i].index),
                shown = MIN(CONTEXT_TOKENS, position + 1);
        const int32_t *next = scored->source->rows[worst[i].row->row].tokens + position + 1;
        json_t *item =
            json_pack("{s:s, s:s, s:I, s:o, s:o, s:o, s:o, s:o, s:f, s:o}", "row", label->id, "domain", label->domain,
                      "position", (json_int_t)position, "kld", result_real(at->kld), "context",
                      spell(words, next - shown, shown), "next", spell(words, next, 1), "reference_top",
                      spell(words, &at->reference_top, 1), "candidate_top", spell(words, &at->candidate_top, 1),
                      "confidence", (double)at->confidence, "tokens", describe_passage(words, scored, worst[i]));
        if (json_array_append_new(list, item) != 0)
            return result_finish(list, false);
    }
    return list;
}
