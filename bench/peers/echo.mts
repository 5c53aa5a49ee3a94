// One tool that returns its argument, on the official SDK. Stateless, for which it needs a server for each request.
import { createServer } from "node:http";
import { json } from "node:stream/consumers";
import { McpServer } from "@modelcontextprotocol/sdk/server/mcp.js";
import { StreamableHTTPServerTransport } from "@modelcontextprotocol/sdk/server/streamableHttp.js";
import { AjvJsonSchemaValidator } from "@modelcontextprotocol/sdk/validation/ajv";
import { z } from "zod";

// Without one, each server builds its own, which is most of what a request costs.
const jsonSchemaValidator = process.env.SHARED_VALIDATOR ? new AjvJsonSchemaValidator() : undefined;
const inputSchema = z.object({ text: z.string() });
const [host, port] = process.argv[2].split(":");

createServer(async (request, response) => {
  const server = new McpServer({ name: "echo", version: "1" }, { jsonSchemaValidator });
  server.registerTool("rivets_echo", { inputSchema }, ({ text }) => ({ content: [{ type: "text", text }] }));
  const transport = new StreamableHTTPServerTransport({ sessionIdGenerator: undefined, enableJsonResponse: true });
  response.on("close", () => void server.close());
  await server.connect(transport);
  await transport.handleRequest(request, response, await json(request));
}).listen(Number(port), host);
