#include "panel/corpus.h"

#include "base/size.h"

#include <string.h>

enum {
    MAX_DOCUMENTS = 1 << 21,
    /* Of a domain far larger than the panel, only so much is tokenized. */
    KEPT_BYTES_PER_TOKEN = 32,
    KEPT_BYTES_AT_LEAST = 2 << 20,
    PASSAGE_BYTES = 1 << 14,
    /* A document is long if it fills this many rows and more than a part of the corpus. Blocks of one text are more
     * alike than documents, so where there are enough documents to resample, only one that dwarfs them is cut. */
    LONG_ROWS = 8,
    LONG_PART = 20,
    LONG_PART_AMONG_ENOUGH = 4,
    ENOUGH_DOCUMENTS = 10,
};

int corpus_domain(corpus *texts, const char *name) {
    for (int i = 0; i < texts->domain_count; i++)
        if (strcmp(texts->domains[i], name) == 0)
            return i;
    if (texts->domain_count == PANEL_MAX_DOMAINS) {
        context_record_error(texts->memory.context, "more than %d domains; write DOMAIN=FOLDER to join subfolders",
                             PANEL_MAX_DOMAINS);
        return -1;
    }
    texts->domains[texts->domain_count] = pool_string(&texts->memory, name, strlen(name));
    return texts->memory.failed ? -1 : texts->domain_count++;
}

bool corpus_add(corpus *texts, document item) {
    if (texts->count == MAX_DOCUMENTS)
        return fail(texts->memory.context, "%s: past the limit of %d documents", item.place, MAX_DOCUMENTS);
    document *grown = pool_grow(&texts->memory, texts->documents, texts->count, sizeof item);
    if (!grown || texts->memory.failed || item.domain < 0)
        return false;
    texts->documents = grown;
    texts->documents[texts->count++] = item;
    return true;
}

document corpus_new_document(corpus *texts, const source_file *file) {
    int domain = corpus_domain(texts, file->domain ? file->domain : "text");
    return (document){.name = file->name, .place = file->path, .domain = domain};
}

bool corpus_add_tokens(corpus *texts, document item, int64_t row_length) {
    snug_context *context = texts->memory.context;
    token_row all = item.tokens;
    if (all.length < 2)
        return fail(context, "%s: a row needs at least two token ids", item.place);
    for (int64_t i = 0; i < all.length; i++)
        if (all.tokens[i] < 0 || all.tokens[i] >= texts->vocabulary)
            return fail(context, "%s: the token id %d at position %lld is outside the model's vocabulary of %lld",
                        item.place, all.tokens[i], (long long)i, (long long)texts->vocabulary);
    item.bytes = all.length * sizeof *all.tokens;
    if (texts->request->pack)
        return corpus_add(texts, item);
    item.is_row = true;
    for (int64_t at = 0; at + 1 < all.length; at += row_length) {
        item.tokens = (token_row){all.tokens + at, MIN(row_length, all.length - at)};
        if (!corpus_add(texts, item))
            return false;
    }
    return true;
}

bool corpus_add_input(corpus *texts, panel_input input) {
    panel_input *grown = pool_grow(&texts->memory, texts->inputs, texts->input_count, sizeof input);
    if (!grown)
        return false;
    texts->inputs = grown;
    texts->inputs[texts->input_count++] = input;
    return true;
}

/* The built-in chats use tools and system prompts, which not every template takes, so such a chat is left out. */
static bool encode_conversation(corpus *texts, const document *item, token_list *list) {
    snug_context *context = texts->memory.context;
    json_t *record = json_loads(item->conversation, JSON_ALLOW_NUL, NULL);
    bool ok = record ? chat_encode(texts->chats, record, CHAT_AS_IT_IS, list) : fail_out_of_memory(context);
    json_decref(record);
    if (ok || texts->request->sources.count || !chat_template_failed(texts->chats))
        return ok;
    if (!texts->refused_chats++)
        context_note(context, "Some built-in chats are left out, such as %s, since %s", item->name,
                     context_error_cause(context));
    context_forget_error(context);
    return true;
}

static bool tokenize_and_add(corpus *texts, const tokenizer *words, document item, token_list *scratch) {
    if (item.text || item.conversation) {
        scratch->count = 0;
        if (!(item.text ? tokenizer_encode(words, item.text, item.bytes, SPECIALS_AS_TEXT, scratch)
                        : encode_conversation(texts, &item, scratch)))
            return context_running(texts->memory.context) && fail_within(texts->memory.context, "%s", item.place);
        item.tokens = (token_row){pool_copy(&texts->memory, scratch->ids, scratch->count * 4), scratch->count};
    }
    if (!item.text && item.tokens.length && item.tokens.tokens && item.tokens.tokens[0] == tokenizer_bos(words))
        item.tokens = (token_row){item.tokens.tokens + 1, item.tokens.length - 1};
    return corpus_add(texts, item);
}

/* Keeps `share` of a domain's bytes, evenly spaced. */
typedef struct {
    double share, credit;
} thinning;

static bool is_kept(thinning *domain, uint64_t bytes) {
    bool kept = domain->share >= 1 || domain->credit >= 0;
    domain->credit += (domain->share - kept) * (double)bytes;
    return kept;
}

/* Up to the end of a line, or failing that of a character. */
static uint64_t passage_length(const char *string, uint64_t available, uint64_t wanted) {
    if (available <= 2 * wanted)
        return available;
    const char *line_end = memchr(string + wanted, '\n', wanted);
    while (!line_end && (string[wanted] & 0xc0) == 0x80)
        wanted++;
    return line_end ? (uint64_t)(line_end + 1 - string) : wanted;
}

static bool add_thinned(corpus *texts, const tokenizer *words, document item, thinning *domain, token_list *scratch) {
    uint64_t wanted = MAX(PASSAGE_BYTES, 16 * texts->row_length);
    if (!item.text || domain->share >= 1 || item.bytes <= 2 * wanted)
        return !is_kept(domain, item.bytes) || tokenize_and_add(texts, words, item, scratch);
    document passage = item;
    for (uint64_t at = 0, number = 1; at < item.bytes; at += passage.bytes, number++) {
        passage.text = item.text + at;
        passage.bytes = passage_length(passage.text, item.bytes - at, wanted);
        if (!is_kept(domain, passage.bytes))
            continue;
        passage.name = pool_format(&texts->memory, "%s#%llu", item.name, (unsigned long long)number);
        if (!tokenize_and_add(texts, words, passage, scratch))
            return false;
        texts->block_tokens = MAX(texts->block_tokens, scratch->count);
    }
    return true;
}

static bool plan_thinning(corpus *texts, thinning *domains) {
    uint64_t bytes[PANEL_MAX_DOMAINS] = {0}, total = 0;
    for (size_t i = 0; i < texts->count; i++)
        bytes[texts->documents[i].domain] += texts->documents[i].is_row ? 0 : texts->documents[i].bytes;
    for (int i = 0; i < texts->domain_count; i++)
        total += bytes[i];
    int64_t wanted = texts->request->max_tokens;
    if (!wanted && total > UINT64_C(6) * PANEL_MAX_TOKENS)
        return fail(texts->memory.context, "%s of text is more than a panel of %d tokens holds; choose with --tokens",
                    size_describe(total).text, PANEL_MAX_TOKENS);
    double kept = MAX((double)wanted * KEPT_BYTES_PER_TOKEN, KEPT_BYTES_AT_LEAST);
    for (int i = 0; i < texts->domain_count; i++)
        domains[i] = (thinning){.share = wanted ? kept / (double)MAX(bytes[i], 1) : 1};
    return true;
}

bool corpus_tokenize(corpus *texts, const tokenizer *words) {
    thinning domains[PANEL_MAX_DOMAINS];
    bool ok = plan_thinning(texts, domains) && (texts->chats = chat_renderer_open(words));
    const document *unread = texts->documents;
    size_t count = texts->count;
    texts->count = 0;
    token_list scratch = {0};
    for (size_t i = 0; ok && i < count; i++)
        ok = context_progress(texts->memory.context, "tokenizing", (double)i / (double)count) &&
             (unread[i].is_row ? corpus_add(texts, unread[i])
                               : add_thinned(texts, words, unread[i], &domains[unread[i].domain], &scratch));
    token_list_free(&scratch);
    chat_renderer_close(texts->chats);
    return ok && context_progress(texts->memory.context, "tokenizing", 1);
}

static bool is_long(const document *item, int64_t row_body, int64_t least) {
    return !item->is_row && item->tokens.length >= LONG_ROWS * row_body && item->tokens.length > least;
}

static bool add_blocks(corpus *texts, document item, int64_t block) {
    document part = item;
    for (int64_t at = 0; at < item.tokens.length; at += block) {
        part.name = pool_format(&texts->memory, "%s#%lld", item.name, (long long)(at / block) + 1);
        part.tokens = (token_row){item.tokens.tokens + at, MIN(block, item.tokens.length - at)};
        if (!corpus_add(texts, part))
            return false;
    }
    texts->block_tokens = MAX(texts->block_tokens, block);
    return true;
}

bool corpus_cut_blocks(corpus *texts, int64_t row_body) {
    const document *whole = texts->documents;
    size_t count = texts->count;
    int64_t total = 0, in_long = 0;
    for (size_t i = 0; i < count; i++)
        total += whole[i].tokens.length;
    int64_t least = total / (count < ENOUGH_DOCUMENTS ? LONG_PART : LONG_PART_AMONG_ENOUGH);
    for (size_t i = 0; i < count; i++)
        in_long += is_long(&whole[i], row_body, least) ? whole[i].tokens.length : 0;
    int64_t rows = MIN(in_long / PANEL_BLOCKS_WANTED, PANEL_LARGEST_BLOCK_TOKENS) / row_body;
    texts->count = 0;
    for (size_t i = 0; i < count; i++)
        if (!(is_long(&whole[i], row_body, least) ? add_blocks(texts, whole[i], MAX(rows, 1) * row_body)
                                                  : corpus_add(texts, whole[i])))
            return false;
    return true;
}

void corpus_free(corpus *texts) {
    json_decref(texts->names);
    json_decref(texts->fields_seen);
    pool_free(&texts->memory);
}
