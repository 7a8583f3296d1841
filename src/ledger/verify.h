/* A ledger beside what llama-server took. Both add "measured" to the result, and fail its verdict if they differ. */
#pragma once

#include "ledger/ledger.h"
#include "ledger/server_log.h"

bool verify_against_log(const ledger_subject *subject, const server_settings *settings, const ledger *book,
                        const server_log *log, json_t *result);
/* `program` as for boot_server. */
bool verify_by_booting(const ledger_subject *subject, const server_settings *settings, const ledger *book,
                       const char *program, json_t *result);
