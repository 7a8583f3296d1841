/* The tiny models' tokenizer: four special tokens, the 256 bytes, and common English pairs. */
#include "tiny_layout.h"

#include "tiny_model.h"

static const char *const SPECIALS[TINY_FIRST_BYTE] = {"<s>", "<|endoftext|>", "<|im_start|>", "<|im_end|>"};
static const char CHAT_TEMPLATE[] =
    "{% for message in messages %}"
    "{{ '<|im_start|>' + message['role'] + '\n' + message['content'] + '<|im_end|>' + '\n' }}"
    "{% endfor %}{% if add_generation_prompt %}{{ '<|im_start|>assistant\n' }}{% endif %}";

enum { FIRST_PAIR = TINY_FIRST_BYTE + 256, PAIRS = TINY_VOCABULARY - FIRST_PAIR, NORMAL_TOKEN = 1, CONTROL_TOKEN = 3 };

/* GPT-2's spelling: a byte that does not print takes the next code point from 256. */
static void spell_bytes(pool *memory, const char **tokens) {
    int next_spare = 256;
    for (int byte = 0; byte < 256; byte++) {
        bool prints = (byte > 32 && byte < 127) || (byte > 160 && byte != 173);
        int point = prints ? byte : next_spare++;
        tokens[byte] = point < 128 ? pool_format(memory, "%c", point)
                                   : pool_format(memory, "%c%c", 0xc0 | point >> 6, 0x80 | (point & 63));
    }
}

void tiny_tokenizer_add(model_writer *writer) {
    static const char COMMON[] = "etaoinsrhldcum";
    const char *tokens[TINY_VOCABULARY], *merges[PAIRS];
    int32_t kinds[TINY_VOCABULARY];
    for (int i = 0; i < TINY_VOCABULARY; i++)
        kinds[i] = i < TINY_FIRST_BYTE ? CONTROL_TOKEN : NORMAL_TOKEN;
    for (int i = 0; i < TINY_FIRST_BYTE; i++)
        tokens[i] = SPECIALS[i];
    spell_bytes(&writer->memory, tokens + TINY_FIRST_BYTE);
    for (int i = 0; i < PAIRS; i++) {
        const char *left = tokens[TINY_FIRST_BYTE + (i < 26 ? ' ' : COMMON[(i - 26) / 7])];
        const char *right = tokens[TINY_FIRST_BYTE + (i < 26 ? 'a' + i : COMMON[(i - 26) % 7])];
        merges[i] = pool_format(&writer->memory, "%s %s", left, right);
        tokens[FIRST_PAIR + i] = pool_format(&writer->memory, "%s%s", left, right);
    }
    model_set_string(writer, "tokenizer.ggml.model", "gpt2");
    model_set_string(writer, "tokenizer.ggml.pre", "gpt-2");
    model_set_strings(writer, "tokenizer.ggml.tokens", (snug_strings){tokens, TINY_VOCABULARY});
    model_set_array(writer, "tokenizer.ggml.token_type", GGUF_TYPE_INT32, kinds, TINY_VOCABULARY, sizeof *kinds);
    model_set_strings(writer, "tokenizer.ggml.merges", (snug_strings){merges, PAIRS});
    model_set_u32(writer, "tokenizer.ggml.bos_token_id", TINY_BOS);
    model_set_u32(writer, "tokenizer.ggml.eos_token_id", TINY_EOS);
    model_set_bool(writer, "tokenizer.ggml.add_bos_token", true);
    model_set_string(writer, "tokenizer.chat_template", CHAT_TEMPLATE);
}
