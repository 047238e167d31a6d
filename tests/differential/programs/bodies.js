// The bodies that origin.js and client.js exchange. pattern() is that of wire.py.

const crypto = require("crypto");

const period = Buffer.from(Array.from({length: 251}, (_, index) => index));

exports.pattern = size => Buffer.alloc(Number(size), period);

// Returns a function that gives the size and digest of what the stream has brought so far.
exports.measure = (stream, rate) => {
  const hash = crypto.createHash("sha256"), began = Date.now();
  let size = 0;
  stream.on("data", data => {
    hash.update(data);
    size += data.length;
    const ahead = rate ? began + 1000 * size / rate - Date.now() : 0;
    if (ahead < 20) return;
    stream.pause();
    setTimeout(() => stream.resume(), ahead);
  });
  return () => `${size} ${hash.copy().digest("hex").slice(0, 16)}`;
};
