// Opens Chromium and signs in. Its scripts take the browser's path and a sign-in link as their first arguments.
import { chromium, type Page } from "playwright-core";

/** Runs `visit`, and fails if a page had a script error, broke its security policy or asked another host for anything. */
export async function signedIn(visit: (page: Page) => Promise<void>): Promise<void> {
  const [executablePath, link] = process.argv.slice(2);
  const origin = new URL(link).origin;
  const args = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"];
  const browser = await chromium.launch({ executablePath, args });
  const faults: string[] = [];
  try {
    const context = await browser.newContext({ baseURL: origin, permissions: ["notifications"] });
    context.setDefaultTimeout(60_000);
    await context.route(
      (url) => url.origin !== origin,
      (route) => (faults.push(`asked for ${route.request().url()}`), route.abort()),
    );
    context.on("weberror", (error) => faults.push(String(error.error())));
    context.on("console", (line) => line.text().includes("Content Security Policy") && faults.push(line.text()));
    context.on("dialog", (dialog) => {
      if (dialog.type() !== "confirm") faults.push(`a script showed ${dialog.message()}`);
      void dialog.accept();
    });
    const page = await context.newPage();
    await page.goto(link);
    await page.locator("button[autofocus]").press("Enter");
    await page.getByRole("heading", { name: "Tasks", exact: true }).waitFor();
    await visit(page);
  } finally {
    await browser.close();
  }
  if (faults.length > 0) throw new Error(faults.join("\n"));
}
