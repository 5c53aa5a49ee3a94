// Checks recorded traffic against GitHub's published REST and GraphQL schemas.
// Reads a JSON array of exchanges on stdin, and prints a JSON array of faults.
import { readFileSync } from "node:fs";
import { Ajv } from "ajv";
import type { IntrospectionQuery } from "graphql";

type Schema = { [keyword: string]: unknown };
type Content = { content?: Record<string, { schema: Schema }> };
type Parameter = { name: string; in: string; schema: Schema };
type Operation = { parameters?: Parameter[]; requestBody?: Content; responses: Record<string, Content> };
type Exchange = { method: string; uri: string; request: Schema | null; status: number; reply: Schema | null };

const read = (file: string) => readFileSync(new URL(`node_modules/@octokit/${file}`, import.meta.url), "utf8");
const api = JSON.parse(read("openapi/generated/api.github.com.json"));
const [exact, fromText] = [false, true].map((coerceTypes) => new Ajv({ strict: false, validateFormats: false, coerceTypes }));
// Any endpoint may answer with these, though few say so.
const ANYWHERE = [304, 401, 403, 404, 429];

/** Follows a reference. */
function target<T>(item: T): T {
  const reference = (item as Schema).$ref;
  return typeof reference === "string" ? reference.split("/").slice(1).reduce((at, key) => at[key], api) : item;
}

/** An OpenAPI 3.0 schema as a JSON Schema. What it refers to goes into `defs`. */
function translate(node: unknown, defs: Schema): unknown {
  if (Array.isArray(node)) return node.map((item) => translate(item, defs));
  if (node === null || typeof node !== "object") return node;
  const { $ref, nullable, example: _example, examples: _examples, ...rest } = node as Schema;
  if (typeof $ref === "string") {
    const name = $ref.slice($ref.lastIndexOf("/") + 1);
    if (!(name in defs)) {
      defs[name] = true;
      defs[name] = translate(target(node), defs);
    }
    return { $ref: `#/definitions/${name}` };
  }
  const schema = Object.fromEntries(Object.entries(rest).map(([key, value]) => [key, translate(value, defs)]));
  return nullable === true ? { anyOf: [schema, { type: "null" }] } : schema;
}

const compiled = new Map<Schema, ReturnType<Ajv["compile"]>>();
function check(what: string, schema: Schema, value: unknown, ajv = exact): string[] {
  const definitions: Schema = {};
  const valid = compiled.get(schema) ?? ajv.compile({ allOf: [translate(schema, definitions)], definitions });
  compiled.set(schema, valid);
  return valid(value) ? [] : [`${what}: ${ajv.errorsText(valid.errors)}`];
}

function rest({ method, uri, request, status, reply }: Exchange): string[] {
  const url = new URL(uri.replace(/^\/api\/v3/, ""), "http://localhost");
  const fits = (route: string) => new RegExp(`^${route.replace(/\{[^}]+\}/g, "[^/]+")}$`).test(url.pathname);
  const routes = Object.keys(api.paths).filter(fits).sort((a, b) => a.split("{").length - b.split("{").length);
  const operation: Operation | undefined = api.paths[routes[0]]?.[method.toLowerCase()];
  if (!operation) return ["there is no such operation"];

  const faults = [...url.searchParams].flatMap(([name, value]) => {
    const parameter = operation.parameters?.map(target).find((known) => known.in === "query" && known.name === name);
    return parameter ? check(name, parameter.schema, value, fromText) : [`there is no parameter ${name}`];
  });
  const body = operation.requestBody?.content?.["application/json"].schema;
  if (body) faults.push(...check("request", body, request));
  const unknown = Object.keys(request ?? {}).filter((key) => !(key in ((body?.properties as Schema) ?? {})));
  faults.push(...unknown.map((key) => `the request has no field ${key}`));
  const response = operation.responses[status];
  const schema = response && target(response).content?.["application/json"]?.schema;
  if (schema) faults.push(...check("reply", schema, reply));
  if (!response && !ANYWHERE.includes(status)) faults.push(`it never answers ${status}`);
  return faults;
}

/** Running the query with the reply's own data as the source must give the reply again. */
async function graph({ request, reply }: Exchange): Promise<string[]> {
  const { buildClientSchema, graphql } = await import("graphql");
  const published: IntrospectionQuery = JSON.parse(read("graphql-schema/schema.json"));
  const result = await graphql({
    schema: buildClientSchema(published, { assumeValid: true }),
    source: String(request?.query),
    variableValues: request?.variables as Schema,
    rootValue: reply?.data,
  });
  const faults = result.errors?.map((error) => error.message) ?? [];
  return JSON.stringify(result.data) === JSON.stringify(reply?.data) ? faults : [...faults, "the reply has another shape"];
}

const exchanges: Exchange[] = JSON.parse(readFileSync(0, "utf8"));
const faults = await Promise.all(
  exchanges.map(async (exchange) => {
    const found = exchange.uri === "/api/graphql" ? await graph(exchange) : rest(exchange);
    return found.map((fault) => `${exchange.method} ${exchange.uri}: ${fault}`);
  }),
);
console.log(JSON.stringify([...new Set(faults.flat())]));
