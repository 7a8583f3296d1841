/* llama.cpp's Jinja engine has no C interface, and its server mends messages for each family of templates. So the
 * llama-server that came with libllama is asked, as a private child process. */
#pragma once

#include "base/http.h"
#include "engine/chat/template_model.h"

/* Start with `template_server server = {.words = words}`. */
typedef struct {
    const tokenizer *words;
    template_sayings sayings; /* may be set before the first request */
    http_client *client;
    int process, log;
    bool template_failed; /* in the last request */
    char breakdown[512];  /* why the template ended the server, which then stays down */
} template_server;

/* Appends the prompt for a request to /apply-template. The first request starts the server. */
bool template_server_apply(template_server *server, const json_t *request, text *out);
/* The server's model answers the request with one of its sayings. Gives the message that the server makes of that,
 * which the caller owns, or JSON's null where it makes none. */
json_t *template_server_say(template_server *server, json_t *request, size_t saying);
void template_server_stop(template_server *server);
