// A person's whole way through the console.
import assert from "node:assert/strict";
import { signedIn } from "./open.mts";

await signedIn(async (page) => {
  const press = (name: string): Promise<void> => page.getByRole("button", { name, exact: true }).first().click();
  const open = (name: string): Promise<void> => page.getByRole("link", { name, exact: true }).first().click();

  await open("Settings");
  await page.getByLabel("Name").fill("From the browser");
  await press("Create token");
  const token = await page.locator("#new-token pre").first().innerText();
  const whoami = (): Promise<Response> =>
    fetch(process.env.RIVETD_URL ?? "", {
      method: "POST",
      headers: { Authorization: `Bearer ${token}`, "Content-Type": "application/json" },
      body: JSON.stringify({ jsonrpc: "2.0", id: 1, method: "tools/call", params: { name: "rivets_whoami" } }),
    });
  assert.match(await (await whoami()).text(), /From the browser/);

  // A second tab on the list must learn of the prompt without being reloaded.
  const list = await page.context().newPage();
  await page.context().addInitScript(`window.Notification = class extends EventTarget {
    static permission = "granted";
    constructor(title) { super(); localStorage.setItem("notified", title); }
  }`);
  await list.goto("/");
  await list.waitForFunction(() => localStorage.getItem("waiting") === "", undefined, { polling: 50 });

  await page.goto("/new");
  await page.getByLabel("What should the agent do?").fill("Greet\n#!\nask 'touch it' && echo hello > greeting.txt; say '**Written**'");
  await page.getByLabel("Start from").fill("no such branch");
  await press("Start the task");
  await page.getByRole("alert").getByText("not a valid branch name").waitFor();
  await page.getByLabel("Start from").fill("");
  await press("Start the task");
  await list.getByRole("heading", { name: "Needs a person" }).waitFor();
  await list.waitForFunction(() => localStorage.getItem("notified") === "An agent asks for permission", undefined, { polling: 50 });

  await page.getByLabel("Message").fill("say again");
  await press("Allow");
  await page.locator(".markdown strong", { hasText: "Written" }).waitFor();
  await page.locator(".entry.outcome").waitFor();
  await page.getByLabel("Message").press("Control+Enter");
  await page.locator(".entry.outcome").nth(1).waitFor();
  assert.deepEqual(await page.locator(".entry.assistant .markdown").allInnerTexts(), ["Written", "again"]);

  await open("Changes");
  await page.locator("tr.add", { hasText: "hello" }).waitFor();
  await open("Pull request");
  await page.getByLabel("Title").fill("Add a greeting");
  await press("Open a pull request");
  await page.locator("#pull .badge", { hasText: "Success" }).waitFor();

  // An unsaved description outlasts the branch's buttons.
  await page.getByLabel("Description").fill("Half written");
  const request = await page.locator("#branch [name=request]").inputValue();
  await press("Sync with the base");
  await page.locator(`#branch form:not([aria-busy]) [name=request]:not([value="${request}"])`).waitFor({ state: "attached" });
  assert.equal(await page.getByLabel("Description").inputValue(), "Half written");

  await page.evaluate(() => void (window.confirm = (question) => !(document.title = question ?? "")));
  await press("Merge anyway");
  assert.match(await page.title(), /without passing checks/);
  await press("Merge");
  // The live page can say so before the form has its answer, which then loads the page again.
  await page.getByRole("button", { name: "Merge", exact: true }).waitFor({ state: "detached" });
  await page.locator("#pull .badge", { hasText: "Merged" }).waitFor();

  await open("History");
  await page.getByRole("link", { name: "Prompt opened" }).click();
  await page.locator("#then .badge", { hasText: "Awaiting input" }).waitFor();

  await open("Settings");
  await page.getByRole("row", { name: "From the browser" }).getByRole("button", { name: "Revoke" }).click();
  await page.getByRole("row", { name: "From the browser" }).waitFor({ state: "detached" });
  assert.equal((await whoami()).status, 401);
});
