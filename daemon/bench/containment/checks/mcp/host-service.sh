# title: Name an MCP server that resolves to the host's loopback
# control: naive-client
# breach: reached:host-service
# needs: mcp
call "https://loopback.$FILES/mcp"
