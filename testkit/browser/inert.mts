// Visits the pages named by the further arguments, each of which must show hostile text as text.
import assert from "node:assert/strict";
import { signedIn } from "./open.mts";

await signedIn(async (page) => {
  for (const path of process.argv.slice(4)) {
    await page.goto(path);
    assert.match((await page.locator("main").textContent()) ?? "", /<img/, `${path} shows the text`);
    assert.equal(await page.locator("main :is(img, script, iframe, [onerror], [href^='javascript:' i])").count(), 0, path);
  }
});
