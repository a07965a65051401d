// Prints events, and says when it missed some. Needs only `npm install zeromq@6`.
// With a FILE it saves its position there, and after a restart first prints what happened meanwhile.
//
// node subscriber.mjs [tcp://HOST:PORT [FILE]]

import { existsSync, readFileSync, renameSync, writeFileSync } from "node:fs";
import { Request, Subscriber } from "zeromq";

const [endpoint = "tcp://127.0.0.1:5556", file] = process.argv.slice(2);
const topic = "event/"; // or "event/cough/", or "event/cough/kitchen/"
const place =
  file && existsSync(file)
    ? JSON.parse(readFileSync(file, "utf8"))
    : { since: new Date().toISOString(), after: null, lastSeq: {} };

function handle(event) {
  const topic = `event/${event.label}/${event.room}/`;
  const key = `${event.run} ${topic}`;
  const last = place.lastSeq[key];
  if (event.seq <= last) return; // it came both live and from the history
  if (event.seq > last + 1) console.log(`missed ${event.seq - last - 1} on ${topic}`);
  console.log(`${event.time} ${event.label} in ${event.room} (${event.score.toFixed(2)})`);
  place.lastSeq[key] = event.seq;
}

function save() {
  writeFileSync(`${file}.new`, JSON.stringify(place));
  renameSync(`${file}.new`, file);
}

// Handles what the history has gained since our bookmark. Requests use the next port.
async function catchUp() {
  const requests = new Request({ receiveTimeout: 5000, linger: 0 });
  requests.connect(endpoint.replace(/\d+$/, (port) => Number(port) + 1));
  try {
    for (let more = true; more; save()) {
      const { since, after } = place;
      await requests.send(JSON.stringify({ request: "catch_up", topics: [topic], since, after }));
      const [verdict, content] = (await requests.receive()).map(String);
      if (verdict !== "ok") throw new Error(content);
      const backlog = JSON.parse(content);
      for (const [, , , , event] of backlog.entries) handle(event);
      ({ bookmark: place.after, more } = backlog);
    }
  } catch (error) {
    console.error(`cannot catch up: ${error.message}`);
  } finally {
    requests.close();
  }
}

const live = new Subscriber({ receiveTimeout: 5000 });
live.connect(endpoint);
live.subscribe(topic);
for (let event; ; ) {
  // An event is stored before it is sent, so the history gives it after any that we missed.
  if (file) await catchUp();
  if (event) handle(event);
  event = await live.receive().then(([, body]) => JSON.parse(body), () => null);
}
