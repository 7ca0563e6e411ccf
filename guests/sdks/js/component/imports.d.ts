// What the build supplies to entry.js.

declare function wasmfleetLineTable(): import("./trace.js").LineTable;

declare module "wasmfleet:main" {
  const guest: import("./handlers.js").Guest;
  export default guest;
}

declare module "wasmfleet:guest/*" {
  type Imports = import("../src/wit.js").Imports;
  export const attached: Imports["attached"];
  export const consult: Imports["consult"];
  export const discover: Imports["discover"];
  export const event: Imports["event"];
  export const get: Imports["get"];
  export const list: Imports["list"];
  export const log: Imports["log"];
  export const measure: Imports["measure"];
  export const probe: Imports["probe"];
  export const random: Imports["random"];
  export const resolve: Imports["resolve"];
  export const submit: Imports["submit"];
}

// wit/http/client.wit has the types of these, and only wasi-http.js uses them.
declare module "wasi:http/*";
