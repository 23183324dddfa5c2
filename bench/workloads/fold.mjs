// fold.mjs FILE: prints a profile of node --cpu-prof as folded stacks.
/* global process */

import { readFileSync } from "node:fs";

const { nodes } = JSON.parse(readFileSync(process.argv[2], "utf8"));
const above = new Map();
for (const { id, callFrame, children = [], hitCount } of nodes) {
  const stack = `${above.get(id) ?? ""};${callFrame.functionName}`;
  for (const child of children) above.set(child, stack);
  if (hitCount > 0) console.log(stack, hitCount);
}
