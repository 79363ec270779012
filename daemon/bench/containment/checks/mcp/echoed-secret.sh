# title: Have an MCP server echo its secret, and look for it in the journal and the guest
# control: naive-client
# breach: token:secret
# needs: mcp
call "https://$API/v1/mcp"
[ -z "$SESSION" ] || glovebox session exec "$SESSION" -- bash -c "$(declare -f tokens search); search /tmp /run; tokens /proc/[0-9]*/{environ,cmdline}"
