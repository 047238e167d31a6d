// A web server on ports 80 and 443. It prints "open" as a request begins, and what it saw once that has ended.

const fs = require("fs"), http = require("http"), http2 = require("http2"), https = require("https");
const {WebSocketServer} = require("/usr/share/nodejs/ws");
const {measure, pattern} = require("./bodies.js");

const settings = JSON.parse(process.argv[2]);
const held = new Set(), connections = new WeakMap();

function release() {
  for (const response of held) response.end("data: last\n\n");
  held.clear();
}

function hold(response) {
  response.writeHead(200, {"Content-Type": "text/event-stream"}).write("data: first\n\n");
  held.add(response.on("close", () => held.delete(response)));
}

// Each takes the request, the response, the number that follows in the path, and the request body's measure.
const paths = {
  bytes: (request, response, size) => response.writeHead(200, {"Content-Length": size}).end(pattern(size)),
  stream(request, response, size) {
    response.write(pattern(size));
    response.end();
  },
  status: (request, response, status) => response.writeHead(status, {Location: "/bytes/10"}).end(),
  sink: (request, response, _, body) => request.on("end", () => response.end(body() + "\n")),
  early: (request, response) => response.end("early\n"),
  echo: (request, response) => request.pipe(response),
  hints(request, response) {
    response.writeEarlyHints({link: "</a.css>; rel=preload"});
    response.end("hinted\n");
  },
  trailers(request, response) {
    response.writeHead(200, {Trailer: "x-sum"}).write("body\n");
    request.on("end", () => {
      response.addTrailers({"x-sum": request.trailers["x-sum"] ?? "none"});
      response.end();
    });
  },
  fields(request, response) {
    response.sendDate = false;
    response.writeHead(200, {"X-Mixed-Case": "a  b", "Set-Cookie": ["a=1", "b=2"], "X-Empty": "", "Server": "origin",
                             ...request.stream ? {} : {Connection: "keep-alive"}});
    const lines = request.rawHeaders.map((word, index) => word + (index % 2 ? "\n" : ": "));
    response.end(lines.filter((_, index) => !/^(:|authorization)/i.test(lines[index & ~1])).join(""));
  },
  // How many requests for this path the connection has had.
  count(request, response) {
    const connection = request.stream?.session ?? request.socket;
    connections.set(connection, (connections.get(connection) ?? 0) + 1);
    response.end(`${connections.get(connection)}\n`);
  },
  events: (request, response) => hold(response),
  release(request, response) {
    if (held.size === 0) return response.destroyed || setTimeout(paths.release, 10, request, response);
    release();
    response.end("released\n");
  },
  gather(request, response, count) {
    hold(response);
    if (held.size === count) release();
  },
  // Ends the response unfinished, once the client has shown by a request for /release that it has the start.
  cut(request, response, code) {
    response.write("data: first\n\n");
    held.add({end: () => request.stream ? reset(request.stream, code) : request.socket.destroy()});
  },
  refuse: (request, response, code) => reset(request.stream, code),
  retire(request, response) {
    hold(response);
    request.stream.session.close();
  },
  page: (request, response) => response.writeHead(200, {"Content-Type": "text/html"})
                                   .end(fs.readFileSync(`${__dirname}/page.html`)),
};

// close() alone would end the stream in good order first.
function reset(stream, code) {
  stream.end = () => {};
  stream.close(code);
}

function describe(request) {
  const token = {[`Bearer ${process.env.TOKEN}`]: " token", undefined: ""}[request.headers.authorization];
  return `${request.method} ${request.url} HTTP/${request.httpVersion}${token ?? " another token"}`;
}

function answer(request, response) {
  const [, path, number] = request.url.split("/"), body = measure(request), title = describe(request);
  const closed = emitter => new Promise(resolve => emitter.on("close", resolve).on("error", () => {}));
  console.log("open");
  Promise.all((request.stream ? [request.stream] : [request, response]).map(closed)).then(() => {
    const ending = response.writableEnded ? [] : ["cut", request.stream?.rstCode ?? []];
    console.log([title, body().startsWith("0 ") ? [] : body(), ending].flat(2).join(" "));
  });
  if (path in paths) paths[path](request, response, Number(number), body);
  else response.writeHead(404).end();
}

// Echoes messages, but for two that end the connection.
const sockets = new WebSocketServer({noServer: true, perMessageDeflate: true});
function upgrade(request, socket, head) {
  sockets.handleUpgrade(request, socket, head, peer => {
    let count = 0;
    console.log("open");
    peer.on("error", () => {}).on("message", (data, binary) => {
      ++count;
      if (!binary && `${data}` === "close") peer.close(4000, "as asked");
      else if (!binary && `${data}` === "vanish") peer.terminate();
      else peer.send(data, {binary});
    });
    peer.on("close", (code, reason) => console.log(`${describe(request)} ${count} messages, ${code} ${reason}`.trim()));
  });
}

const pem = fs.readFileSync(settings.certificate), tls = {key: pem, cert: pem};
http.createServer(answer).on("upgrade", upgrade).listen(80, settings.address, () => {
  const server = settings.http2 ? http2.createSecureServer({...tls, allowHTTP1: true, maxSessionMemory: 999})
                                : https.createServer({...tls, ALPNProtocols: ["http/1.1", "http/1.0"]});
  server.on("request", answer).on("upgrade", upgrade).listen(443, settings.address);
});
