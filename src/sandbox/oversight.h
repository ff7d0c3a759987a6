/* What an operator does with the policy as a whole. */
#pragma once

#include "sandbox/service.h"

/* Reads the configuration file again. Whatever is wrong with it, the old policy stays.
 * Returns {"policy_sha256", "changed", "advice"}. */
MUST_CHECK json_t *oversight_reload(Service *service, const Client *client, GError **error);
/* The same for SIGHUP: it does not wait, and logs the outcome. */
void oversight_reload_on_signal(Service *service);
/* For a node whose policy is not the cluster's: reloads if its file has that policy by now. */
void oversight_catch_up(Service *service);

/* Every agent that is declared, has a key or has been seen, by name: policy_describe_agent's and
 * store_agent_list's fields, and "keys", the number that work. */
MUST_CHECK json_t *oversight_list_agents(Service *service, const Client *client, GError **error);
