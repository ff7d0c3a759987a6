/* What a model may do through MCP, within what the policy has allowed its key. */
#pragma once

#include "sandbox/sandbox.h"
#include "wire/mcp.h"

/* A request on its way to the MCP server that runs in the sandbox: decides, and records it. */
MUST_CHECK bool sandbox_admit_mcp_request(const Sandbox *sandbox, const char *const *tools,
                                          const McpMessage *request, GError **error);
