// The public API. types.d.ts adds its types.

export { Api } from "./api.js";
export { Cluster } from "./cluster.js";
export * as conditions from "./conditions.js";
export { Failure, HostError } from "./errors.js";
export * as fleet from "./fleet.js";
export { allow, change, controller, defineModule, deny, policy } from "./module.js";
export * as owners from "./owners.js";
export * as points from "./points.js";
export { log, Metric } from "./report.js";
export * as setting from "./setting.js";
export { submit } from "./write.js";
