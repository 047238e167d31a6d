// An HTTP/2 client that keeps to the connections it is told to: `client.js SCENARIO [NUMBER]...`.

const {once} = require("events"), http2 = require("http2");
const {measure, pattern} = require("./bodies.js");

const sessions = [];

async function connect(settings) {
  const session = http2.connect(`https://${process.env.SITE}`, {settings, maxSessionMemory: 999});
  sessions.push(session.on("error", error => console.log(`connection: ${error.code}`)));
  await once(session, "remoteSettings");
  return session;
}

// `done` gives the status, the body's size and digest, and the code that the stream ended with.
function ask(session, method, path, {rate, ...options} = {}) {
  const fields = {":method": method, ":path": path, authorization: `Bearer ${process.env.TOKEN}`};
  const stream = session.request(fields, options), body = measure(stream, rate);
  let status = "none";
  stream.on("response", fields => status = fields[":status"]).on("error", () => {});
  stream.done = new Promise(resolve => stream.on("close", () => resolve(`${status} ${body()} code ${stream.rstCode}`)));
  return stream;
}

async function tally(streams) {
  const counts = {};
  for (const stream of streams) counts[await stream.done] = (counts[await stream.done] ?? 0) + 1;
  for (const line of Object.keys(counts).sort()) console.log(counts[line], line);
}

const many = (count, make) => Array.from({length: count}, make);

const scenarios = {
  async downloads(connections, streams, rate, window) {
    const opened = await Promise.all(many(connections, () => connect({initialWindowSize: window})));
    for (const session of opened) session.setLocalWindowSize(streams * window);
    await tally(opened.flatMap(session => many(streams, () => ask(session, "GET", "/file", {rate}))));
  },
  async gather(count) {
    const session = await connect();
    await tally(many(count, () => ask(session, "GET", `/gather/${count}`)));
  },
  // Streams that nobody reads must not hold up the rest of their connection.
  async stalled(count, size) {
    const session = await connect();
    session.setLocalWindowSize(1 << 30);
    const stalled = many(count, () => ask(session, "GET", `/bytes/${size}`).pause());
    await Promise.all(stalled.map(stream => once(stream, "response")));
    await tally([ask(session, "GET", `/bytes/${size}`)]);
    await tally(stalled.map(stream => stream.resume()));
  },
  async early(size) {
    const stream = ask(await connect(), "POST", "/early");
    stream.write("");
    await once(stream, "end");
    await tally([stream.end(pattern(size))]);
  },
  async echo(size) {
    await tally([ask(await connect(), "POST", "/echo").end(pattern(size))]);
  },
  async trailers() {
    const stream = ask(await connect(), "POST", "/trailers", {waitForTrailers: true});
    stream.on("wantTrailers", () => stream.sendTrailers({"x-sum": "42"}));
    await tally([stream.on("trailers", fields => console.log("trailer", fields["x-sum"])).end(pattern(10))]);
  },
  async cancel() {
    const session = await connect(), stream = ask(session, "GET", "/events");
    await once(stream, "data");
    stream.close(http2.constants.NGHTTP2_CANCEL);
    await tally([stream]);
    await tally([ask(session, "GET", "/bytes/10")]);
  },
  async refused(code) {
    const session = await connect();
    await tally([ask(session, "GET", `/refuse/${code}`)]);
    await tally([ask(session, "GET", "/bytes/10")]);
  },
  async cut(code) {
    const session = await connect(), stream = ask(session, "GET", `/cut/${code}`);
    await once(stream, "data");
    await tally([ask(session, "GET", "/release")]);
    await tally([stream]);
  },
  async retired(seconds) {
    const session = await connect(), stream = ask(session, "GET", "/retire");
    let told = "no GOAWAY";
    session.on("goaway", code => told = `GOAWAY ${code}`);
    await new Promise(resolve => setTimeout(resolve, 1000 * seconds));
    console.log(told);
    await tally([ask(await connect(), "GET", "/release")]);
    await tally([stream]);
  },
};

const [name, ...numbers] = process.argv.slice(2);
setTimeout(() => {
  console.log("stuck");
  process.exit(1);
}, name === "downloads" ? 150_000 : 30_000).unref();
scenarios[name](...numbers.map(Number)).then(() => sessions.forEach(session => session.close()));
