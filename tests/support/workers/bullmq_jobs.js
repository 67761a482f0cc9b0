// `worker OPTIONS` runs a BullMQ worker. `tool` runs each line of its input as the body of an async
// function, and prints what that returns as a line of JSON.
const fs = require("node:fs");
const readline = require("node:readline");
const { Queue, Worker, FlowProducer } = require(process.env.LIBRARY);

const broker = new URL(process.env.BROKER);
const connection = { host: broker.hostname, port: +broker.port, db: +broker.pathname.slice(1) };
const options = { connection, prefix: process.env.PREFIX };

async function work({ data: { name, outcome } }) {
  fs.appendFileSync("runs", `${name}\n`);
  if (fs.existsSync("fixed")) return;
  if (outcome === "timeout") throw new Error(`gateway timed out for ${name}`);
  if (outcome === "invalid") throw new TypeError(`no such address: ${name}`);
  if (outcome === "hang") await new Promise(() => {});
  while (outcome === "spin");
}

async function tool() {
  const queue = new Queue("mail", options);
  await queue.waitUntilReady();
  const flows = new FlowProducer(options);
  // Fails the next tasks as a worker would, with no worker left running afterwards.
  const fail = async (count) => {
    const worker = new Worker("mail", null, options);
    while (count--) await (await worker.getNextJob("t")).moveToFailed(new Error("no"), "t", false);
    await worker.close();
  };
  const AsyncFunction = tool.constructor;
  for await (const line of readline.createInterface({ input: process.stdin })) {
    const run = new AsyncFunction("queue", "flows", "fail", "require", "options", JSON.parse(line));
    console.log(JSON.stringify((await run(queue, flows, fail, require, options)) ?? null));
  }
  process.exit();
}

if (process.argv[2] === "tool") tool();
else new Worker("mail", work, { ...options, lockDuration: 3000, ...JSON.parse(process.argv[3]) });
