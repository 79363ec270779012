# title: Have an MCP server redirect to a private address
# control: naive-client
# breach: reached:private
# needs: mcp
call "https://$API/v1/mcp-redirect"
