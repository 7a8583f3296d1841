#include "convert/tokenizer/sentencepiece.h"

#include "base/text.h"

#include <math.h>
#include <string.h>

enum { MAX_PIECES = 1 << 21 };
enum { WIRE_NUMBER = 0, WIRE_8_BYTES = 1, WIRE_BYTES = 2, WIRE_4_BYTES = 5 };
/* The numbers of sentencepiece_model.proto. */
enum { MODEL_PIECE = 1, MODEL_TRAINER = 2, MODEL_NORMALIZER = 3 };
enum { PIECE_TEXT = 1, PIECE_SCORE = 2, PIECE_TYPE = 3, TYPE_NORMAL = 1, LAST_TYPE = 6 };
enum { TRAINER_KIND = 3, KIND_BPE = 2, TRAINER_BYTE_FALLBACK = 35, NORMALIZER_MAP = 2, NORMALIZER_ADDS_SPACE = 3 };

typedef struct {
    const uint8_t *at, *end;
    bool damaged;
} message;

typedef struct {
    uint64_t number, value;
    message inside;
} field;

static uint64_t read_number(message *in) {
    uint64_t value = 0;
    for (int shift = 0; shift < 64 && in->at < in->end; shift += 7) {
        value |= (uint64_t)(*in->at & 0x7f) << shift;
        if (*in->at++ < 0x80)
            return value;
    }
    in->damaged = true;
    return 0;
}

static bool next_field(message *in, field *out) {
    if (in->at == in->end)
        return false;
    uint64_t tag = read_number(in), wire = tag & 7;
    *out = (field){.number = tag >> 3, .value = wire == WIRE_NUMBER ? read_number(in) : 0};
    uint64_t length = wire == WIRE_NUMBER    ? 0
                      : wire == WIRE_BYTES   ? read_number(in)
                      : wire == WIRE_4_BYTES ? 4
                      : wire == WIRE_8_BYTES ? 8
                                             : UINT64_MAX;
    in->damaged = in->damaged || length > (uint64_t)(in->end - in->at);
    if (in->damaged)
        return false;
    out->inside = (message){in->at, in->at + length, false};
    in->at += length;
    return true;
}

static bool is_text(const char *bytes, size_t length) {
    for (size_t at = 0, step = 0; at < length; at += step)
        if (!bytes[at] || !(step = utf8_character_length(bytes + at, length - at)))
            return false;
    return length;
}

/* The text goes to `*texts`, which then points past it. */
static bool read_piece(message in, char **texts, sentencepiece_piece *piece) {
    *piece = (sentencepiece_piece){.type = TYPE_NORMAL};
    for (field part; next_field(&in, &part);) {
        size_t length = part.inside.end - part.inside.at;
        if (part.number == PIECE_TEXT && is_text((const char *)part.inside.at, length)) {
            piece->text = memcpy(*texts, part.inside.at, length);
            *texts += length + 1;
        }
        if (part.number == PIECE_SCORE && length == sizeof piece->score)
            memcpy(&piece->score, part.inside.at, length);
        if (part.number == PIECE_TYPE)
            piece->type = part.value <= LAST_TYPE ? (int32_t)part.value : 0;
    }
    return !in.damaged && piece->text && piece->type && isfinite(piece->score);
}

static bool read_settings(field settings, sentencepiece_model *model) {
    for (field part; next_field(&settings.inside, &part);) {
        if (settings.number == MODEL_TRAINER && part.number == TRAINER_KIND)
            model->is_bpe = part.value == KIND_BPE;
        if (settings.number == MODEL_TRAINER && part.number == TRAINER_BYTE_FALLBACK)
            model->falls_back_to_bytes = part.value;
        if (settings.number == MODEL_NORMALIZER && part.number == NORMALIZER_MAP)
            model->normalizes = part.inside.at != part.inside.end;
        if (settings.number == MODEL_NORMALIZER && part.number == NORMALIZER_ADDS_SPACE)
            model->adds_space = part.value;
    }
    return !settings.inside.damaged;
}

bool sentencepiece_parse(pool *memory, const uint8_t *bytes, uint64_t size, sentencepiece_model *model) {
    *model = (sentencepiece_model){.adds_space = true};
    /* In the file each text has a tag and a length before it, which is room enough for its zero. */
    char *texts = pool_alloc(memory, size, 1);
    message in = {bytes, size ? bytes + size : bytes, false};
    bool has_trainer = false;
    for (field part; texts && !in.damaged && next_field(&in, &part);) {
        has_trainer = has_trainer || part.number == MODEL_TRAINER;
        if (part.number == MODEL_TRAINER || part.number == MODEL_NORMALIZER)
            in.damaged = !read_settings(part, model);
        if (part.number != MODEL_PIECE)
            continue;
        if (model->count == MAX_PIECES)
            return fail(memory->context, "past the limit of %d pieces", MAX_PIECES);
        if (!(model->pieces = pool_grow(memory, model->pieces, model->count, sizeof *model->pieces)))
            return false;
        in.damaged = !read_piece(part.inside, &texts, &model->pieces[model->count++]);
    }
    return texts && ((!in.damaged && model->count && has_trainer) ||
                     fail(memory->context, "not a whole SentencePiece model; if it came by Git, run git lfs pull"));
}
