// Usage: agent.mjs sdk|client ENDPOINT PROXY. Prints what one of the TypeScript clients sees.
import { fetch, ProxyAgent } from "undici";

const [library, endpoint, proxy] = process.argv.slice(2);
const { Client, StreamableHTTPClientTransport } =
  library === "client"
    ? await import("@modelcontextprotocol/client")
    : {
        ...(await import("@modelcontextprotocol/sdk/client/index.js")),
        ...(await import("@modelcontextprotocol/sdk/client/streamableHttp.js")),
      };

const client = new Client({ name: "agent", version: "1" }, { versionNegotiation: { mode: "auto" } });
const dispatcher = new ProxyAgent(proxy);
const transport = new StreamableHTTPClientTransport(new URL(endpoint), {
  fetch: (url, options) => fetch(url, { ...options, dispatcher }),
});
await client.connect(transport);
console.log(transport.protocolVersion);

const { tools } = await client.listTools();
console.log(tools.map((tool) => tool.name).sort().join(" "));

const found = await client.callTool({ name: "find_actions", arguments: { query: "note" } });
for (const [name, action] of [["read_action", "get_note"], ["run_action", "delete_note"]]) {
  const { handle } = found.structuredContent.actions.find((card) => card.name === action);
  const result = await client.callTool({ name, arguments: { handle, arguments: { id: "1" } } });
  const { text } = result.content[0];
  console.log(result.isError ? text.split(":")[0] : text);
}
await client.close();
