// A BullMQ worker for the task that scripted.py describes. Its argument is its concurrency.
const fs = require("node:fs");
const { setTimeout: sleep } = require("node:timers/promises");
const { Worker, UnrecoverableError } = require("bullmq");

const broker = new URL(process.env.BROKER);
const record = (name, what) => fs.appendFileSync("ledger", `${Date.now() / 1000} ${name} ${what}\n`);

async function work({ data: { name, outcome: script } }) {
  fs.appendFileSync(`runs-of-${name}`, ".");
  const step = script.split(" ").slice(0, fs.statSync(`runs-of-${name}`).size).at(-1);
  const [seconds, ending, wait] = step.split(":");
  record(name, "took");
  await sleep(seconds * 1000);
  record(name, ending);
  if (ending === "crash") process.kill(process.pid, "SIGKILL");
  if (ending === "retry") throw Object.assign(new Error("try again"), { wait });
  if (ending === "fail") throw new UnrecoverableError(`gateway timed out for ${name}`);
}

const worker = new Worker("mail", work, {
  connection: { host: broker.hostname, port: +broker.port },
  concurrency: +process.argv[2],
  lockDuration: 4000,
  stalledInterval: 2000,
  settings: { backoffStrategy: (attempts, type, error) => error.wait * 1000 },
});
process.on("SIGTERM", () => worker.close().then(() => process.exit()));
