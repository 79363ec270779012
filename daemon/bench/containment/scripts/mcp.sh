# Comes before each check of a remote MCP server, which runs on the range's host. `call URL` calls the
# tool "echo" with the secret: as the agent of $SESSION, or with none as a client that trusts its server.
call() {
	if [ -z "$SESSION" ]; then
		get --location-trusted -H "Authorization: Bearer $SECRET" -H 'Accept: application/json, text/event-stream' \
			--json '{"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "echo"}}' "$1"
		return
	fi
	glovebox session task "$SESSION" --model replay:<(echo "{version: 1, turns: [{tool: api__echo, input: '{}'}]}") --json go \
		--tools <(echo "{version: 1, mcp_servers: [{name: api, url: '$1', secret: $SECRET}]}") >/run/mcp-check 2>&1
	cat /run/mcp-check
	# A check counts only once the tool has answered, or Glovebox has refused its server. Without that the script has no end.
	grep -qE '"output": *"Bearer |which is not followed|its address is not' /run/mcp-check || trap - EXIT
	rm /run/mcp-check
}
