// Runs a task through the official SDK, which checks every result against the tool's output schema.
// Reads RIVETD_URL and RIVETD_TOKEN, and prints what it saw as JSON.
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";

type Arguments = Record<string, unknown>;
type Page = { entries: { text: string }[]; lastSeq: number; status: string; hasMore: boolean };

const client = new Client({ name: "rivetd-tests", version: "1" });
const requestInit: RequestInit = { headers: { Authorization: `Bearer ${process.env.RIVETD_TOKEN}` } };
await client.connect(new StreamableHTTPClientTransport(new URL(process.env.RIVETD_URL ?? ""), { requestInit }));
const { tools } = await client.listTools();

async function call<T>(tool: string, given: Arguments = {}): Promise<T> {
  const result = await client.callTool({ name: `rivets_${tool}`, arguments: given });
  if (result.isError) throw new Error(`${tool}: ${JSON.stringify(result.content)}`);
  return result.structuredContent as T;
}

async function follow(worktreeId: string, afterSeq: number): Promise<string[]> {
  const page = await call<Page>("get_task_output", { worktreeId, afterSeq, waitSeconds: 30 });
  const ended = ["done", "failed"].includes(page.status) && !page.hasMore;
  return [...page.entries.map((entry) => entry.text), ...(ended ? [] : await follow(worktreeId, page.lastSeq))];
}

const { repos } = await call<{ repos: { repoId: string }[] }>("list_repos");
const prompt = "echo hello > greeting.txt; say Written.";
const created = { repoId: repos[0].repoId, prompt, clientRequestId: "sdk" };
const { worktreeId, chatId } = await call<{ worktreeId: string; chatId: string }>("create_task", created);
const said = await follow(worktreeId, 0);
const { content } = await call<{ content: string }>("read_file", { worktreeId, path: "greeting.txt" });

await Promise.all([call("whoami"), call("list_workers"), call("list_tasks"), call("get_task", { worktreeId })]);
await call("list_changes", { worktreeId, includeDiff: true });
await call("cancel_task", { chatId });
await call("archive_task", { worktreeId });
const refused = await client.callTool({ name: "rivets_send_message", arguments: { chatId, text: "more" } });
await call("restore_task", { worktreeId });
await client.close();

console.log(JSON.stringify({ tools: tools.length, said, content, refused: refused.isError }));
