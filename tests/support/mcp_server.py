"""The least that an MCP server can be: it lists the tools named in its arguments."""

import json
import sys

for line in sys.stdin:
    call = json.loads(line)
    if "id" not in call:
        continue
    answer = {"error": {"code": -32601, "message": "No such method."}}
    if call["method"] == "initialize":
        about = {"capabilities": {"tools": {}}, "serverInfo": {"name": "db", "version": "1"}}
        answer = {"result": {"protocolVersion": call["params"]["protocolVersion"], **about}}
    elif call["method"] == "tools/list":
        tools = [{"name": name, "inputSchema": {"type": "object"}} for name in sys.argv[1:]]
        answer = {"result": {"tools": tools}}
    print(json.dumps({"jsonrpc": "2.0", "id": call["id"], **answer}), flush=True)
