declare module "wasmfleet:guest/write@0.1.0" {
  export function submit(operations: object[]): { tag: "ok" | "err"; val: unknown }[];
}
