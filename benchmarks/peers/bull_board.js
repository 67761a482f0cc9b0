// bull-board on the queues q0, q1, …: node bull_board.js REDIS_PORT PORT COUNT
const { createBullBoard } = require("@bull-board/api");
const { BullMQAdapter } = require("@bull-board/api/bullMQAdapter");
const { ExpressAdapter } = require("@bull-board/express");
const { Queue } = require("bullmq");
const express = require("express");
const Redis = require("ioredis");

const [redisPort, port, count] = process.argv.slice(2).map(Number);
const connection = new Redis(redisPort, "127.0.0.1").setMaxListeners(0);
const queues = Array.from({ length: count }, (_, n) => new Queue(`q${n}`, { connection }));
const serverAdapter = new ExpressAdapter();
createBullBoard({ queues: queues.map((queue) => new BullMQAdapter(queue)), serverAdapter });

Promise.all(queues.map((queue) => queue.add("work", { n: 1 }))).then(() =>
  express()
    .use(serverAdapter.getRouter())
    .listen(port, "127.0.0.1", () => console.log("Listening")),
);
