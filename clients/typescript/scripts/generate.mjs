// Writes src/generated.ts from docs/openapi.json: the types, the queries and the table of routes.
// With --print, it prints the text and writes nothing.
//
// It fails on a schema that it does not understand, so that no type is silently too wide.

import { readFileSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";

const PACKAGE = join(dirname(process.argv[1]), "..");
const api = JSON.parse(readFileSync(join(PACKAGE, "../../docs/openapi.json"), "utf8"));

/** These names belong to a class of the client, or to a global of JavaScript or Node. */
const RENAMED = {
  ApiError: "ErrorDetails",
  Event: "LiveEvent",
  Session: "SessionInfo",
  Stream: "OutputStream",
};
const SCALARS = { boolean: "boolean", integer: "number", null: "null", number: "number", string: "string" };

const typeName = (name) => RENAMED[name] || name;
const camelCase = (name) => name.replace(/_(.)/g, (_, letter) => letter.toUpperCase());
const capitalized = (name) => name[0].toUpperCase() + name.slice(1);
const indented = (text) => text.replace(/^(?=.)/gm, "  ");

function comment(description) {
  if (!description) return "";
  const lines = description.replaceAll("*/", "*\\/").split("\n");
  if (lines.length === 1) return `/** ${lines[0]} */\n`;
  const body = lines.map((line) => ` * ${line}`.trimEnd()).join("\n");
  return `/**\n${body}\n */\n`;
}

/** A reference that may be null has its description on the reference. */
function descriptionOf(schema) {
  const described = [schema, ...(schema.oneOf || [])].find((part) => part.description);
  return described && described.description;
}

function objectType(schema) {
  if (!schema.properties) return `Record<string, ${typeOf(schema.additionalProperties)}>`;
  const required = schema.required || [];
  const fields = Object.entries(schema.properties).map(([name, field]) => {
    const type = typeOf(field);
    const line = required.includes(name) ? `${name}: ${type};` : `${name}?: ${type} | undefined;`;
    return comment(descriptionOf(field)) + line;
  });
  return `{\n${indented(fields.join("\n"))}\n}`;
}

function typeOf(schema) {
  if (schema.$ref) return typeName(schema.$ref.split("/").pop());
  if (schema.oneOf) return schema.oneOf.map(typeOf).join(" | ");
  if (schema.enum) return schema.enum.map((value) => JSON.stringify(value)).join(" | ");
  if (Array.isArray(schema.type)) return schema.type.map((type) => typeOf({ ...schema, type })).join(" | ");
  if (schema.type === "array") return `Array<${typeOf(schema.items)}>`;
  if (schema.type === "object") return objectType(schema);
  if (schema.type in SCALARS) return SCALARS[schema.type];
  if (Object.keys(schema).every((key) => key === "description")) return "unknown";
  throw new Error(`teach the generator this schema: ${JSON.stringify(schema)}`);
}

function declaration(name, schema) {
  const head = comment(schema.description);
  if (schema.properties) return `${head}export interface ${name} ${typeOf(schema)}`;
  const choices = schema.oneOf || (schema.enum || []).map((value) => ({ enum: [value] }));
  if (choices.length === 0) return `${head}export type ${name} = ${typeOf(schema)};`;

  const lines = choices.map((choice) => `${comment(choice.description)}| ${typeOf(choice)}`);
  if (name === "ErrorCode") lines.push("| (string & {})");
  return `${head}export type ${name} =\n${indented(lines.join("\n"))};`;
}

/** An operation that takes several methods appears once, with the first. */
function operations() {
  const found = new Map();
  for (const [path, methods] of Object.entries(api.paths)) {
    for (const [method, operation] of Object.entries(methods)) {
      const name = camelCase(operation.operationId);
      if (!found.has(name)) found.set(name, { ...operation, name, path, method: method.toUpperCase() });
    }
  }
  return [...found.values()];
}

function queryDeclarations({ name, method, path, parameters = [] }) {
  const query = parameters.filter((parameter) => parameter.in === "query");
  if (query.length === 0) return [];
  const fields = query.map(({ name, schema, description }) => [name, { ...schema, description }]);
  const schema = {
    type: "object",
    description: `The query of \`${method} ${path}\`.`,
    properties: Object.fromEntries(fields),
    required: query.filter((parameter) => parameter.required).map((parameter) => parameter.name),
  };
  return [declaration(`${capitalized(name)}Query`, schema)];
}

function routeTable() {
  const rows = operations().map(({ name, method, path }) => `${name}: { method: "${method}", path: "${path}" },`);
  return `${comment("The runner's routes.")}export const ROUTES = {\n${indented(rows.join("\n"))}\n} as const;`;
}

function eventTypes() {
  const types = api.components.schemas.Event.oneOf.map((event) => `"${event.properties.type.enum[0]}",`);
  const head = comment("The `type` of each `LiveEvent`.");
  return `${head}export const EVENT_TYPES: readonly string[] = [\n${indented(types.join("\n"))}\n];`;
}

const parts = [
  "// Generated from docs/openapi.json. Do not edit it: run `node clients/typescript/scripts/generate.mjs`.",
  ...Object.entries(api.components.schemas).map(([name, schema]) => declaration(typeName(name), schema)),
  ...operations().flatMap(queryDeclarations),
  routeTable(),
  eventTypes(),
];
const text = `${parts.join("\n\n")}\n`;

if (process.argv.includes("--print")) {
  process.stdout.write(text);
} else {
  writeFileSync(join(PACKAGE, "src/generated.ts"), text);
}
