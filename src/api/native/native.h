/* The native API: docs/api.md. */
#pragma once

#include "api/call.h"

/* The body, an object with none but these fields. */
MUST_CHECK json_t *call_read_json(const Call *call, const char *const *fields, GError **error);
/* The same, where no body is as good as an empty object. */
MUST_CHECK json_t *call_read_options(const Call *call, const char *const *fields, GError **error);
/* The query, as an object of strings. */
json_t *call_parameters(const Call *call);
MUST_CHECK bool call_respond(const Call *call, int status, const json_t *body, GError **error);

/* `id` is the path's variable part, if it has one. */
typedef bool Handler(const Call *call, const char *id, GError **error);

/* POST /v1/run, with a body that has been read. */
MUST_CHECK bool serve_run_of(const Call *call, json_t *body, GError **error);

Handler serve_key_create, serve_key_list, serve_key_revoke, serve_session_open, serve_approval_list,
    serve_approval_get, serve_approve, serve_deny, serve_proposal_create, serve_proposal_run,
    serve_agent_list, serve_policy_reload;
Handler serve_health, serve_self, serve_pools, serve_nodes;
Handler serve_record, serve_record_checkpoint, serve_record_key, serve_record_report, serve_metrics;
Handler serve_cdp_share, serve_cdp_connect, serve_view_share;
Handler serve_console, serve_sandbox_samples;
Handler serve_sandbox_changes;
Handler serve_mcp, serve_mcp_wrap;
Handler serve_template_build, serve_template_list, serve_template_remove, serve_upload_get,
    serve_upload_put;
Handler serve_run, serve_sandbox_create, serve_sandbox_list, serve_sandbox_get, serve_sandbox_kill,
    serve_sandbox_run, serve_sandbox_copy, serve_sandbox_shell;
